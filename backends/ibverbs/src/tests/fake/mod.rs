//! A context on a provider that takes notes.

mod library;
mod posting;
mod vendors;

use std::cell::RefCell;
use std::ops::Deref;

pub use self::posting::{REFUSED, entries, post_recv};
pub use self::vendors::{fake_efa, fake_mlx5};
use super::*;
use crate::context::HwContext;
use crate::nic::Nic;
use crate::qp::Qp;

pub const QPN: Qpn = Qpn(0x12);
pub const SLOTS: u32 = 64;
pub const FIRST_KEY: Rkey = Rkey(0x700);

thread_local! {
    static NOTES: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    /// What the last QP was created from.
    pub static CREATED: RefCell<Option<ibv_qp_init_attr_ex>> = const { RefCell::new(None) };
}

pub fn add_note(text: String) {
    NOTES.with_borrow_mut(|notes| notes.push(text));
}

/// What the provider has seen since the last call.
pub fn notes() -> Vec<String> {
    NOTES.take()
}

/// A zeroed C struct that lives for ever.
pub fn leak<T>() -> *mut T {
    Box::into_raw(Box::new(unsafe { mem::zeroed() }))
}

pub struct Rig {
    verbs: HwContext,
    /// For a test to add calls to.
    pub ops: *mut verbs_context,
    pub pd: PdHandle,
    pub cq: CqHandle,
}

impl Deref for Rig {
    type Target = HwContext;

    fn deref(&self) -> &HwContext {
        &self.verbs
    }
}

impl Rig {
    pub fn new(provider: Provider) -> Self {
        Self::with_caps(provider, DeviceCaps::RAW_IP_CSUM)
    }

    pub fn with_caps(provider: Provider, caps: DeviceCaps) -> Self {
        let ops = leak::<verbs_context>();
        unsafe {
            let context = &raw mut (*ops).context;
            (*ops).sz = size_of::<verbs_context>();
            (*context).abi_compat = ptr::without_provenance_mut(usize::MAX);
            (*context).ops.post_send = Some(posting::post_send);
            (*context).ops.post_recv = Some(post_recv);
            (*context).ops.poll_cq =
                c_fn!(|_: *mut ibv_cq, _: c_int, _: *mut ibv_wc| -> c_int { 0 });
            (*context).ops.alloc_mw = c_fn!(|pd: *mut ibv_pd, kind: u32| -> *mut ibv_mw {
                let mw = leak::<ibv_mw>();
                ((*mw).pd, (*mw).type_, (*mw).rkey) = (pd, kind, FIRST_KEY.0);
                mw
            });
            (*ops).create_qp_ex = Some(posting::create_qp);
            let mut nic = Nic::new(context);
            (nic.provider, nic.port_count, nic.caps) = (provider, 2, caps);
            let verbs = HwContext::new(nic);
            let (pd, cq) =
                (verbs.alloc_pd().unwrap(), verbs.create_cq(&CqInit::default()).unwrap());
            Self { verbs, ops, pd, cq }
        }
    }

    /// What a QP of the type needs, and more.
    pub fn init(&self, qp_type: QpType, send_ops: SendOps) -> QpInit {
        let mut init = QpInit::default();
        (init.qp_type, init.send_ops, init.caps.max_send_wr) = (qp_type, send_ops, SLOTS);
        (init.pd, init.xrcd) = (Some(self.pd), Some(XrcdHandle(0xd0)));
        (init.send_cq, init.recv_cq) = (Some(self.cq), Some(self.cq));
        init.max_tso_header = if qp_type == QpType::RAW_PACKET { 20 } else { 0 };
        init
    }

    /// Forgets the notes up to here.
    pub fn qp_from(&self, init: &QpInit) -> QpHandle {
        let qp = unsafe { self.create_qp(init) }.unwrap().handle;
        notes();
        qp
    }

    pub fn qp(&self, qp_type: QpType, send_ops: SendOps) -> QpHandle {
        self.qp_from(&self.init(qp_type, send_ops))
    }

    pub fn poll(&self, cq: CqHandle, max: usize) -> Vec<Completion> {
        let mut all = Vec::new();
        let count = unsafe { self.poll_cq(cq, max, &mut |completion| all.push(completion)) };
        assert_eq!(count.unwrap(), all.len());
        all
    }

    /// Its local key is the low bits of its address.
    pub fn region(&self, init: &MrInit) -> MrInfo {
        let region = unsafe { self.reg_mr(self.pd, init) }.unwrap();
        notes();
        region
    }

    /// A new window, to be bound to 16 bytes at 0x30 of a region with the local key 0x50.
    pub fn bind(&self, kind: WindowType, rkey: u32) -> Bind<'static> {
        let region = self.region(&MrInit::new(object_of(0x50), 1, Access::MW_BIND)).handle;
        let (window, first_key) = unsafe { self.alloc_mw(self.pd, kind) }.unwrap();
        assert_eq!(first_key, FIRST_KEY);
        let mut bind = unsafe { Bind::new((window, Tag(0)), (region, Tag(0))) };
        (bind.rkey, bind.addr, bind.len, bind.access) = (Rkey(rkey), 0x30, 16, Access::REMOTE_READ);
        bind
    }
}

pub fn inside(qp: QpHandle) -> &'static Qp {
    unsafe { sys::unboxed(qp.0) }
}

pub unsafe fn show_bind(mw: *mut ibv_mw, info: &ibv_mw_bind_info) -> String {
    let (window, region) = unsafe { ((*mw).rkey, (*info.mr).lkey) };
    let ibv_mw_bind_info { addr, length, mw_access_flags: access, .. } = info;
    format!("window {window:#x} onto {addr:#x}+{length} of {region:#x} access {access}")
}
