//! Two QPs that rdma_cm connects at `RDMA_ADDRESS`, used through the basic and the extended calls.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::completion::{
    GenericCompletionQueue, PollCompletionQueueError, WorkCompletionStatus as Status,
};
use sideway::ibverbs::memory_region::MemoryRegion;
use sideway::ibverbs::queue_pair::{
    GenericQueuePair, PostSendGuard, QueuePair, QueuePairState, SendOperationFlags, SetInlineData,
    SetScatterGatherEntry, WorkRequestFlags,
};
use sideway::rdmacm::communication_manager::{
    ConnectionParameter, EventChannel, EventType, Identifier, PortSpace,
};

const WORDS: usize = 16 << 10;
const BYTES: u32 = 8 * WORDS as u32;
const SIGNALED: WorkRequestFlags = WorkRequestFlags::Signaled;
const PATIENCE: Duration = Duration::from_secs(10);

struct Side {
    qp: GenericQueuePair,
    cq: GenericCompletionQueue,
    mr: Arc<MemoryRegion>,
    id: Arc<Identifier>,
    /// The device has it too, so it is only reached through the region's address.
    _memory: Vec<u64>,
}

fn pattern(seed: u64) -> Vec<u64> {
    (seed << 32..).take(WORDS).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

impl Side {
    fn new(id: Arc<Identifier>, is_extended: bool, mut memory: Vec<u64>) -> Self {
        let context = id.get_device_context().unwrap();
        let (pd, mut cq) = (context.alloc_pd().unwrap(), context.create_cq_builder());
        cq.setup_cqe(16);
        let cq: GenericCompletionQueue =
            if is_extended { cq.build_ex().unwrap().into() } else { cq.build().unwrap().into() };
        let mut qp = pd.create_qp_builder();
        qp.setup_send_cq(cq.clone()).setup_recv_cq(cq.clone()).setup_max_inline_data(64);
        qp.setup_send_ops_flags(
            SendOperationFlags::Send
                | SendOperationFlags::Write
                | SendOperationFlags::WriteWithImmediate
                | SendOperationFlags::Read
                | SendOperationFlags::AtomicFetchAndAdd,
        );
        let qp =
            if is_extended { qp.build_ex().unwrap().into() } else { qp.build().unwrap().into() };
        let access = AccessFlags::LocalWrite
            | AccessFlags::RemoteWrite
            | AccessFlags::RemoteRead
            | AccessFlags::RemoteAtomic;
        // SAFETY: the memory is dropped after the region.
        let mr = unsafe { pd.reg_mr(memory.as_mut_ptr() as usize, BYTES as usize, access) };
        Self { qp, cq, mr: mr.unwrap(), id, _memory: memory }
    }

    fn start(&mut self) {
        use QueuePairState::{Init, ReadyToReceive, ReadyToSend};
        for state in [Init, ReadyToReceive, ReadyToSend] {
            self.qp.modify(&self.id.get_qp_attr(state).unwrap()).unwrap();
        }
    }

    fn parameter(&self) -> ConnectionParameter {
        let mut parameter = ConnectionParameter::default();
        parameter.setup_qp_number(self.qp.qp_number());
        parameter
    }

    fn address(&self) -> u64 {
        self.mr.get_ptr() as u64
    }

    fn words(&self) -> Vec<u64> {
        // SAFETY: it is the region's memory, and no request is under way.
        unsafe { std::slice::from_raw_parts(self.mr.get_ptr() as *const u64, WORDS) }.to_vec()
    }

    fn post_receive(&mut self) {
        let (lkey, address) = (self.mr.lkey(), self.address());
        let mut list = self.qp.start_post_recv();
        // SAFETY: the entry is the region.
        unsafe { list.construct_wr(0).setup_sge(lkey, address, BYTES) };
        list.post().unwrap();
    }

    /// Waits for a completion, and gives its length, or the status of its failure.
    fn completion(&self) -> Result<u32, Status> {
        loop {
            match self.cq.start_poll() {
                Ok(mut poller) => {
                    let completion = poller.next().unwrap();
                    return match Status::from(completion.status()) {
                        Status::Success => Ok(completion.byte_len()),
                        failure => Err(failure),
                    };
                }
                Err(PollCompletionQueueError::CompletionQueueEmpty) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }
}

/// The id of the next event, which must be of this type.
fn expect(channel: &Arc<EventChannel>, wanted: EventType) -> Arc<Identifier> {
    let event = channel.get_cm_event().unwrap();
    assert_eq!((event.event_type(), event.status()), (wanted, 0));
    event.cm_id().unwrap()
}

fn connect(port: u16, is_extended: bool) -> (Side, Side) {
    let host = std::env::var("RDMA_ADDRESS").expect("RDMA_ADDRESS is not set");
    let address = SocketAddr::new(host.parse().unwrap(), port);
    let [active, passive] = [(); 2].map(|()| EventChannel::new().unwrap());
    let listener = passive.create_id(PortSpace::Tcp).unwrap();
    listener.bind_addr(address).unwrap();
    listener.listen(1).unwrap();

    let id = active.create_id(PortSpace::Tcp).unwrap();
    id.resolve_addr(None, address, PATIENCE).unwrap();
    expect(&active, EventType::AddressResolved).resolve_route(PATIENCE).unwrap();
    let mut client = Side::new(expect(&active, EventType::RouteResolved), is_extended, pattern(1));
    client.id.connect(client.parameter()).unwrap();

    let request = expect(&passive, EventType::ConnectRequest);
    let mut server = Side::new(request, is_extended, pattern(2));
    server.start();
    server.id.accept(server.parameter()).unwrap();
    expect(&active, EventType::ConnectResponse);
    client.start();
    client.id.establish().unwrap();
    expect(&passive, EventType::Established);
    (client, server)
}

fn every_operation_moves_its_data(port: u16, is_extended: bool) {
    let (mut client, mut server) = connect(port, is_extended);
    let (lkey, local) = (client.mr.lkey(), client.address());
    let (rkey, remote) = (server.mr.rkey(), server.address());
    let (mut ours, mut theirs) = (pattern(1), pattern(2));
    let half = WORDS / 2;
    macro_rules! run {
        ($flags:expr, |$request:ident| $setup:expr) => {{
            let mut batch = client.qp.start_post_send();
            let $request = batch.construct_wr(1, $flags);
            $setup;
            batch.post().unwrap();
            client.completion()
        }};
    }

    // SAFETY: each entry lies in the client's region, and each request ends before the next step.
    unsafe {
        run!(SIGNALED, |it| it.setup_read(rkey, remote).setup_sge(lkey, local, BYTES / 2)).unwrap();
        ours[..half].copy_from_slice(&theirs[..half]);

        server.post_receive();
        let back = local + u64::from(BYTES / 2);
        run!(SIGNALED, |it| it.setup_write_imm(rkey, remote, 7).setup_sge(lkey, back, BYTES / 2))
            .unwrap();
        assert_eq!(server.completion(), Ok(BYTES / 2));
        theirs[..half].copy_from_slice(&ours[half..]);

        run!(SIGNALED, |it| it
            .setup_atomic_fetch_add(rkey, remote + 8, 5)
            .setup_sge(lkey, local, 8))
        .unwrap();
        (ours[0], theirs[1]) = (theirs[1], theirs[1].wrapping_add(5));
    }

    server.post_receive();
    let inline = SIGNALED | WorkRequestFlags::Inline;
    run!(inline, |it| it.setup_send().setup_inline_data(b"sideways")).unwrap();
    assert_eq!(server.completion(), Ok(8));
    theirs[0] = u64::from_ne_bytes(*b"sideways");

    let beyond = remote + u64::from(BYTES) - 7;
    let refused = run!(inline, |it| it.setup_write(rkey, beyond).setup_inline_data(b"too long"));
    assert_eq!(refused, Err(Status::RemoteAccessError));
    assert!(client.words() == ours);
    assert!(server.words() == theirs);
}

#[test]
fn through_the_basic_calls() {
    every_operation_moves_its_data(18_515, false);
}

#[test]
fn through_the_extended_calls() {
    every_operation_moves_its_data(18_516, true);
}
