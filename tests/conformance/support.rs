//! What the tests share.

use std::fmt::Debug;
use std::time::Duration;

pub use verbsim::{
    Access, Errno, EventKind, Net, Payload, Peer, QpAttr, QpConfig, QpState, QpType, Recv, Result,
    SgList, Status, Subject, WcFlags, WcOpcode, Wr,
};
use verbsim::{Context, Cq, Lkey, Mtu, Pd, Qp, RemoteAddr, Rkey, Sge, Success};

/// How long a test listens before it takes silence for silence.
pub const QUIET: Duration = Duration::from_millis(10);
/// How long a loop that polls goes on before it fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Bytes that repeat at no power of two, so that a misplaced packet shows.
pub fn pattern(len: usize, salt: u8) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 ^ salt).collect()
}

pub fn rc() -> QpConfig {
    QpConfig::new(QpType::RC)
}

pub fn to(state: QpState) -> QpAttr {
    QpAttr::new().with_state(state)
}

pub fn empty_send(id: u64) -> Wr<'static> {
    Wr::send(SgList::empty()).id(id).signaled()
}

pub fn empty_write(id: u64) -> Wr<'static> {
    Wr::write(SgList::empty(), RemoteAddr::default()).id(id).signaled()
}

pub fn empty_recv(id: u64) -> Recv {
    Recv::new(SgList::empty()).id(id)
}

/// Keys that are a real one's but for many bits, so that they belong to no neighbour either.
pub fn bad_lkey(sge: Sge) -> Sge {
    Sge { lkey: Lkey(sge.lkey.0 ^ 0x5a5a_5a5a), ..sge }
}

/// Turns a good remote address into the one that a test tries.
pub type Misplace = fn(RemoteAddr) -> RemoteAddr;

pub fn bad_rkey(remote: RemoteAddr) -> RemoteAddr {
    RemoteAddr { rkey: Rkey(remote.rkey.0 ^ 0x5a5a_5a5a), ..remote }
}

/// A connected pair, with the client's and the server's attributes edited first.
pub fn pair_with(
    net: &Net,
    config: &QpConfig,
    edit: impl FnOnce(&mut QpAttr, &mut QpAttr),
) -> Result<(Peer, Peer)> {
    let (client, server) = (net.peer(0, config)?, net.peer(1, config)?);
    let mut client_attr = client.qp.connection_attr(&server.qp.endpoint()?)?;
    let mut server_attr = server.qp.connection_attr(&client.qp.endpoint()?)?;
    edit(&mut client_attr, &mut server_attr);
    client.qp.advance_to(QpState::RTS, &client_attr)?;
    server.qp.advance_to(QpState::RTS, &server_attr)?;
    Ok((client, server))
}

/// A client on `host`, and the QP in `pd` that serves its one-sided requests while it is kept.
pub fn client_of(net: &Net, host: usize, pd: &Pd) -> Result<(Peer, Qp)> {
    let (client, cq) = (net.peer(host, &rc())?, pd.context().create_cq(1)?);
    let served = pd.create_qp(&rc().cq(&cq))?;
    Qp::connect_pair(&client.qp, &served).map(|()| (client, served))
}

/// For `pair_with`: both sides cut messages at 256 bytes.
pub fn small_mtu(client: &mut QpAttr, server: &mut QpAttr) {
    (client.path_mtu, server.path_mtu) = (Mtu::MTU_256, Mtu::MTU_256);
}

/// Gives up on a silent peer after two attempts of 4 ms, or of the device's least timeout.
pub fn be_impatient(attr: &mut QpAttr) {
    (attr.timeout, attr.retry_cnt) = (10, 1);
}

pub async fn succeeds(cq: &Cq, wr_id: u64, opcode: WcOpcode) -> Result<Success> {
    let completion = cq.next().await?;
    let success = completion.success()?;
    assert_eq!((completion.wr_id(), success.opcode), (wr_id, opcode));
    Ok(success)
}

pub async fn fails(cq: &Cq, wr_id: u64, status: Status) -> Result<()> {
    fails_with_one_of(cq, wr_id, &[status]).await
}

pub async fn fails_with_one_of(cq: &Cq, wr_id: u64, statuses: &[Status]) -> Result<()> {
    let completion = cq.next().await?;
    assert!(
        completion.wr_id() == wr_id && statuses.contains(&completion.status()),
        "expected wr_id {wr_id} with {statuses:?}, got {completion}"
    );
    assert!(completion.success().is_err());
    Ok(())
}

pub async fn stays_empty(cq: &Cq) -> Result<()> {
    let completion = cq.context().timeout(QUIET, cq.next()).await?;
    assert!(completion.is_none(), "{completion:?}");
    Ok(())
}

/// A real port's own events can come at any time, and are passed over.
async fn next_object_event(context: &Context) -> Result<(EventKind, Subject)> {
    loop {
        let event = context.next_event().await?;
        if !matches!(event.subject, Subject::Port(_)) {
            return Ok((event.kind, event.subject));
        }
    }
}

pub async fn raises(context: &Context, kind: EventKind, subject: Subject) -> Result<()> {
    assert_eq!(next_object_event(context).await?, (kind, subject));
    Ok(())
}

pub async fn raises_nothing(context: &Context) -> Result<()> {
    assert_eq!(context.timeout(QUIET, next_object_event(context)).await?, None);
    Ok(())
}

/// Waits until the QP has left RTS, which a device may show a moment after the completion.
pub async fn ends_up_in(qp: &Qp, state: QpState) -> Result<()> {
    for _ in 0..1000 {
        if qp.state()? != QpState::RTS {
            break;
        }
        qp.context().sleep(Duration::from_millis(1)).await?;
    }
    assert_eq!(qp.state()?, state);
    Ok(())
}

#[track_caller]
pub fn errno<T: Debug>(result: Result<T>) -> Errno {
    result.unwrap_err().errno()
}

/// mlx5 says `ENOMEM` where other drivers say `EINVAL`, for a list with a misshapen send.
#[track_caller]
pub fn assert_bad_send(errno: Errno) {
    assert!(matches!(errno, Errno::EINVAL | Errno::ENOMEM), "{errno}");
}

/// Soft-RoCE, which departs from the rules in the ways that `docs/fidelity.md` names.
pub fn is_rxe(context: &Context) -> bool {
    context.attr().vendor_id == 0xff_ffff
}

/// Amazon's EFA, which has only what datagrams need.
pub fn is_efa(context: &Context) -> bool {
    context.attr().vendor_id == 0x1d0f
}

/// What rxe gives on rxe, and the usual anywhere else.
pub fn unless_rxe<T>(context: &Context, usual: T, on_rxe: T) -> T {
    if is_rxe(context) { on_rxe } else { usual }
}

/// What a receive with a bad key completes with.
pub fn bad_receive_key(context: &Context) -> Status {
    unless_rxe(context, Status::LOC_PROT_ERR, Status::LOC_QP_OP_ERR)
}

/// What a request that fails before it leaves completes with (`local-error-flushed`).
pub fn local_error(context: &Context, status: Status) -> Status {
    unless_rxe(context, status, Status::WR_FLUSH_ERR)
}

/// Where a failed send leaves a UC or UD QP.
pub fn after_send_error(context: &Context) -> QpState {
    unless_rxe(context, QpState::SQE, QpState::ERR)
}

/// What a responder reports of its own, of which rxe reports nothing.
pub async fn responder_reports(qp: &Qp, kind: EventKind) -> Result<()> {
    match is_rxe(qp.context()) {
        true => Ok(()),
        false => raises(qp.context(), kind, Subject::Qp(qp.tag())).await,
    }
}

/// EFA's ports take more than their MTU says.
pub fn longest_datagram(context: &Context) -> Result<usize> {
    let port = context.local_port()?.attr;
    Ok(if is_efa(context) { port.max_msg_sz } else { port.active_mtu.bytes() } as usize)
}

/// Checks one of a host's counters. Only the simulator has them.
#[cfg(feature = "sim")]
macro_rules! assert_counts {
    ($net:expr, $host:expr, $($counter:ident: $expected:expr),+) => {
        if let Some(counters) = $net.device($host).map(|device| device.counters()) {
            $(assert_eq!(counters.$counter, $expected, "{} of host {}", stringify!($counter), $host);)+
        }
    };
}

#[cfg(not(feature = "sim"))]
macro_rules! assert_counts {
    ($net:expr, $host:expr, $($counter:ident: $expected:expr),+) => {
        let _ = (&$net, $host, $($expected),+);
    };
}
pub(crate) use assert_counts;
