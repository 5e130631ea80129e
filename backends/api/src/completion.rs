//! Work completions.

mod packed;

use std::fmt;

use self::packed::Packed;
use crate::{Cause, Errno, Error, Gid, Lid, Opcode, Qpn, Result, Rkey};

open_enum! {
    /// How a request ended.
    Status(u32) {
        SUCCESS = 0 => "the request succeeded",
        LOC_LEN_ERR = 1 => "the message is too long for its buffer or its port",
        LOC_QP_OP_ERR = 2 => "the QP cannot run this request",
        LOC_EEC_OP_ERR = 3 => "the end-to-end context cannot run this request",
        LOC_PROT_ERR = 4 => "a local key does not allow this access",
        WR_FLUSH_ERR = 5 => "the QP was in an error state",
        MW_BIND_ERR = 6 => "the memory window could not be bound",
        BAD_RESP_ERR = 7 => "the peer's response does not fit the request",
        LOC_ACCESS_ERR = 8 => "the peer's write with immediate is not allowed here",
        REM_INV_REQ_ERR = 9 => "the peer found the request invalid",
        REM_ACCESS_ERR = 10 => "the peer's key does not allow this access",
        REM_OP_ERR = 11 => "the peer could not carry out the request",
        RETRY_EXC_ERR = 12 => "the peer did not answer",
        RNR_RETRY_EXC_ERR = 13 => "the peer had no receive posted",
        LOC_RDD_VIOL_ERR = 14 => "the reliable datagram domains differ",
        REM_INV_RD_REQ_ERR = 15 => "the peer found the reliable datagram invalid",
        REM_ABORT_ERR = 16 => "the peer gave the operation up",
        INV_EECN_ERR = 17 => "the end-to-end context does not exist",
        INV_EEC_STATE_ERR = 18 => "the end-to-end context is in the wrong state",
        FATAL_ERR = 19 => "the device failed",
        RESP_TIMEOUT_ERR = 20 => "no response came in time",
        GENERAL_ERR = 21 => "the device gives no reason",
        TM_ERR = 22 => "tag matching failed",
        TM_RNDV_INCOMPLETE = 23 => "software must finish the rendezvous",
    }
}

open_enum! {
    /// What a successful request did.
    WcOpcode(u32) {
        SEND = 0 => "A send, with or without immediate data.",
        RDMA_WRITE = 1 => "A write, with or without immediate data.",
        RDMA_READ = 2 => "A read.",
        COMP_SWAP = 3 => "A compare-and-swap, whether or not it swapped.",
        FETCH_ADD = 4 => "A fetch-and-add.",
        BIND_MW = 5 => "A memory window bind.",
        LOCAL_INV = 6 => "A local invalidate.",
        TSO = 7 => "A segmented TCP send.",
        FLUSH = 8 => "A flush of the peer's memory.",
        ATOMIC_WRITE = 9 => "An atomic write.",
        RECV = 128 => "A receive that a send filled.",
        RECV_RDMA_WITH_IMM = 129 => "A receive that a write with immediate used up, unfilled.",
        TM_ADD = 130 => "A tag was added.",
        TM_DEL = 131 => "A tag was removed.",
        TM_SYNC = 132 => "The tag list was synchronised.",
        TM_RECV = 133 => "A tagged receive.",
        TM_NO_TAG = 134 => "An untagged receive on a tag-matching queue.",
        DRIVER1 = 135 => "A vendor's operation.",
        DRIVER2 = 136 => "A vendor's operation.",
        DRIVER3 = 137 => "A vendor's operation.",
    }
}

impl WcOpcode {
    /// Whether the completion comes from a receive queue.
    pub const fn is_recv(self) -> bool {
        self.0 & Self::RECV.0 != 0
    }
}

flag_set! {
    /// What came with a received message.
    WcFlags(u32) {
        GRH = 0 => "The first 40 bytes of a UD receive hold a [`Grh`](crate::Grh).",
        WITH_IMM = 1 => "It carried immediate data.",
        IP_CSUM_OK = 2 => "The device checked its IP and TCP or UDP checksums.",
        WITH_INV = 3 => "It invalidated a key.",
        TM_SYNC_REQ = 4 => "The tag list needs synchronising.",
        TM_MATCH = 5 => "A tag matched.",
        TM_DATA_VALID = 6 => "The tagged data has arrived.",
    }
}

/// The fields of a completion that mean something only on success.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Success {
    /// What was done.
    pub opcode: WcOpcode,
    /// Bytes received, read or fetched; a UD receive counts its first 40. For a send or a write,
    /// where devices leave it undefined, it is 0.
    pub byte_len: u32,
    /// What came with a received message.
    pub flags: WcFlags,
    /// The immediate data, in host byte order.
    pub imm: Option<u32>,
    /// The key that a send with invalidate has revoked.
    pub invalidated: Option<Rkey>,
    /// UD, DC and SRD receives only: the sender's QP.
    pub src_qp: Qpn,
    /// UD and DC receives on InfiniBand only: the sender's LID.
    pub slid: Lid,
    /// UD and DC receives only: the service level. On RoCE, a ConnectX gives a code for the headers.
    pub sl: u8,
    /// UD receives on InfiniBand only: the low bits of the LID that it was sent to.
    pub dlid_path_bits: u8,
    /// The device's clock when it completed, on a CQ created with timestamps.
    /// [`DeviceAttr::time_between`](crate::DeviceAttr::time_between) gives the time between two.
    pub timestamp: Option<u64>,
    /// With [`CqFields::FLOW_TAG`](crate::CqFields::FLOW_TAG): the tag of the rule that steered a
    /// frame, or 0.
    pub flow_tag: u32,
    /// With [`CqFields::CVLAN`](crate::CqFields::CVLAN): the VLAN tag that was stripped, or 0.
    pub cvlan: u16,
    /// With [`CqFields::SGID`](crate::CqFields::SGID): a sender to which this device has no address
    /// handle.
    pub sgid: Option<Gid>,
}

impl Success {
    /// A success whose other fields are empty.
    #[inline]
    pub fn new(opcode: WcOpcode, byte_len: u32) -> Self {
        Self { opcode, byte_len, ..Self::default() }
    }
}

/// The end of one request.
///
/// A device leaves most fields of a failed completion undefined, the opcode among them, so they
/// are reachable only through [`success`](Self::success). A failure prints its cause.
#[derive(Clone)]
#[repr(C)]
pub struct Completion {
    wr_id: u64,
    status: Status,
    usual: Packed,
    /// In place of the success in `usual`. Without it, a completion is one cache line that is copied as it is.
    unusual: Option<Box<Result<Success, Failure>>>,
}

const _: () = assert!(size_of::<Completion>() <= 64);

#[derive(Clone, Debug)]
struct Failure {
    vendor_err: u32,
    cause: Option<Cause>,
    opcode: Option<WcOpcode>,
    /// What was posted. Only the simulator knows, and only its words tell.
    request: Option<Request>,
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Send(Opcode),
    Receive,
}

#[cold]
fn boxed(success: Success) -> Box<Result<Success, Failure>> {
    Box::new(Ok(success))
}

impl Completion {
    /// A request that succeeded.
    #[inline(always)]
    pub fn succeeded(wr_id: u64, qpn: Qpn, success: Success) -> Self {
        let unusual = (!Packed::holds(&success)).then(|| boxed(success));
        Self { wr_id, status: Status::SUCCESS, usual: Packed::new(qpn, success), unusual }
    }

    /// A request that failed.
    pub fn failed(
        wr_id: u64,
        qpn: Qpn,
        status: Status,
        vendor_err: u32,
        cause: Option<Cause>,
    ) -> Self {
        let failure = Failure { vendor_err, cause, opcode: None, request: None };
        Self {
            wr_id,
            status,
            usual: Packed::new(qpn, Success::default()),
            unusual: Some(Box::new(Err(failure))),
        }
    }

    fn failure(&self) -> Option<&Failure> {
        self.unusual.as_deref()?.as_ref().err()
    }

    /// For a device that defines a failure's opcode too.
    #[doc(hidden)]
    pub fn with_failed_opcode(mut self, opcode: WcOpcode) -> Self {
        if let Some(Err(failure)) = self.unusual.as_deref_mut() {
            failure.opcode = Some(opcode);
        }
        self
    }

    /// Has a failure print the opcode that was posted, or with none, that it was a receive.
    #[doc(hidden)]
    pub fn of_request(mut self, opcode: Option<Opcode>) -> Self {
        if let Some(Err(failure)) = self.unusual.as_deref_mut() {
            failure.request = Some(opcode.map_or(Request::Receive, Request::Send));
        }
        self
    }

    #[doc(hidden)]
    pub fn failed_opcode(&self) -> Option<WcOpcode> {
        self.failure()?.opcode
    }

    /// The request's id.
    #[inline]
    pub fn wr_id(&self) -> u64 {
        self.wr_id
    }

    /// The local QP that ran the request.
    #[inline]
    pub fn qpn(&self) -> Qpn {
        self.usual.qpn
    }

    /// How it ended.
    #[inline]
    pub fn status(&self) -> Status {
        self.status
    }

    /// The details of a success. A failure becomes an `EIO` error that says what happened.
    #[inline]
    pub fn success(&self) -> Result<Success> {
        match self.unusual.as_deref() {
            None => Ok(self.usual.unpack()),
            Some(&Ok(success)) => Ok(success),
            Some(Err(_)) => Err(self.to_error()),
        }
    }

    #[cold]
    fn to_error(&self) -> Error {
        Error::new(Errno::EIO, self.clone())
    }

    /// What a success did. Unlike `success`, it makes no error of a failure.
    #[doc(hidden)]
    #[inline]
    pub fn succeeded_as(&self) -> Option<WcOpcode> {
        (self.status == Status::SUCCESS).then_some(self.usual.opcode)
    }

    /// The vendor's code for a failure; 0 on success.
    pub fn vendor_err(&self) -> u32 {
        self.failure().map_or(0, |failure| failure.vendor_err)
    }

    /// Why it failed. Only the simulator knows.
    pub fn cause(&self) -> Option<&Cause> {
        self.failure()?.cause.as_ref()
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = self.unusual.as_deref().cloned().unwrap_or(Ok(self.usual.unpack()));
        f.debug_struct("Completion")
            .field("wr_id", &self.wr_id)
            .field("qpn", &self.qpn())
            .field("status", &self.status)
            .field("outcome", &outcome)
            .finish()
    }
}

impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.failure().and_then(|failure| failure.request) {
            Some(Request::Send(opcode)) => write!(f, "{opcode} ")?,
            Some(Request::Receive) => f.write_str("RECV ")?,
            None => {}
        }
        write!(f, "wr_id {} on QP {}: ", self.wr_id, self.qpn())?;
        let Some(failure) = self.failure() else {
            return write!(f, "{} succeeded", { self.usual.opcode });
        };
        write!(f, "{}", self.status)?;
        if failure.vendor_err != 0 {
            write!(f, " (vendor_err {:#x})", failure.vendor_err)?;
        }
        match (&failure.cause, self.status.describe()) {
            (Some(cause), _) => write!(f, ": {cause}"),
            (None, Some((_, meaning))) => write!(f, ": {meaning}"),
            (None, None) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_without_a_cause_says_what_its_status_means() {
        let failed = Completion::failed(7, Qpn(0x12), Status::RETRY_EXC_ERR, 0x81, None);
        assert_eq!(
            failed.success().unwrap_err().to_string(),
            "wr_id 7 on QP 0x12: RETRY_EXC_ERR (vendor_err 0x81): the peer did not answer"
        );
    }

    #[test]
    fn any_success_comes_back_as_it_was_given() {
        for bits in 0..1 << 8 {
            let has = |bit: u32| bits >> bit & 1 == 1;
            let success = Success {
                opcode: WcOpcode::RECV,
                byte_len: 1,
                flags: WcFlags::from_bits_retain(bits % 16),
                imm: has(4).then_some(2),
                invalidated: has(5).then_some(Rkey(3)),
                src_qp: Qpn(4),
                slid: Lid(5),
                sl: 6,
                dlid_path_bits: 7,
                timestamp: has(6).then_some(u64::from(bits % 2)),
                flow_tag: 8,
                cvlan: 9,
                sgid: has(7).then_some(Gid([10; 16])),
            };
            let completion = Completion::succeeded(11, Qpn(12), success).clone();
            assert_eq!(completion.success().unwrap(), success);
            assert_eq!(completion.succeeded_as(), Some(WcOpcode::RECV));
        }
    }

    #[test]
    fn an_unknown_status_is_kept_and_shown() {
        let failed = Completion::failed(1, Qpn(2), Status(200), 0, None);
        assert_eq!(failed.status(), Status(200));
        assert_eq!(failed.to_string(), "wr_id 1 on QP 0x2: Status(200)");
    }
}
