//! Messages between two contexts of the first device.

use ibverbs::{
    CompletionQueue, Context, ProtectionDomain, QueuePair, ibv_qp_type, ibv_wc, ibv_wc_opcode,
    ibv_wc_status,
};

const WORDS: usize = 64 << 10;
const DEPTH: u32 = 8;

struct Side<'a> {
    cq: CompletionQueue<'a>,
    pd: ProtectionDomain<'a>,
}

impl<'a> Side<'a> {
    fn of(context: &'a Context) -> Self {
        let cq = context.create_cq(DEPTH as i32, 0).unwrap();
        Self { cq, pd: context.alloc_pd().unwrap() }
    }

    fn completion(&self) -> ibv_wc {
        let mut found = [ibv_wc::default()];
        while self.cq.poll(&mut found).unwrap().is_empty() {}
        found[0]
    }
}

fn open() -> Context {
    ibverbs::devices().unwrap().iter().next().expect("there is no device").open().unwrap()
}

fn connect<'a>(sides: [&'a Side; 2], kind: ibv_qp_type::Type) -> [QueuePair<'a>; 2] {
    let [first, second] = sides.map(|side| {
        let mut builder = side.pd.create_qp(&side.cq, &side.cq, kind);
        builder.set_gid_index(0).set_max_send_wr(DEPTH).set_max_recv_wr(DEPTH).build().unwrap()
    });
    let endpoints = [first.endpoint(), second.endpoint()];
    [first.handshake(endpoints[1]).unwrap(), second.handshake(endpoints[0]).unwrap()]
}

/// Sends a region in pieces of the given lengths, each into a receive that has all of the rest.
fn messages_arrive_in_order(kind: ibv_qp_type::Type, lengths: &[usize]) {
    let contexts = [open(), open()];
    let [here, there] = contexts.each_ref().map(Side::of);
    let [mut sender, mut receiver] = connect([&here, &there], kind);
    let mut outbox = here.pd.allocate::<u64>(WORDS).unwrap();
    let mut inbox = there.pd.allocate::<u64>(WORDS).unwrap();
    for (word, index) in outbox.iter_mut().zip(1u64..) {
        *word = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    let mut start = 0;
    for (&length, id) in lengths.iter().zip(1..) {
        // SAFETY: neither region is touched until both completions have come.
        unsafe {
            receiver.post_receive(&mut inbox, start.., id).unwrap();
            sender.post_send(&mut outbox, start..start + length, id).unwrap();
        }
        let (sent, received) = (here.completion(), there.completion());
        assert_eq!((sent.error(), sent.wr_id()), (None, id));
        assert_eq!((received.error(), received.wr_id()), (None, id));
        assert_eq!((received.opcode(), received.len()), (ibv_wc_opcode::IBV_WC_RECV, 8 * length));
        start += length;
    }
    assert!(inbox[..start] == outbox[..start]);
    assert!(inbox[start..].iter().all(|&word| word == 0));
}

#[test]
fn reliable_messages_arrive() {
    messages_arrive_in_order(ibv_qp_type::IBV_QPT_RC, &[1, 128, 129, 60_000]);
}

#[test]
fn unreliable_messages_arrive() {
    messages_arrive_in_order(ibv_qp_type::IBV_QPT_UC, &[1, 128, 129, 2000]);
}

#[test]
fn a_message_that_does_not_fit_fails_both_sides() {
    let contexts = [open(), open()];
    let [here, there] = contexts.each_ref().map(Side::of);
    let [mut sender, mut receiver] = connect([&here, &there], ibv_qp_type::IBV_QPT_RC);
    let mut outbox = here.pd.allocate::<u8>(65).unwrap();
    let mut inbox = there.pd.allocate::<u8>(64).unwrap();
    // SAFETY: the regions outlast the requests, and are never touched.
    unsafe {
        receiver.post_receive(&mut inbox, .., 1).unwrap();
        sender.post_send(&mut outbox, .., 2).unwrap();
    }
    for side in [&here, &there] {
        let (status, _) = side.completion().error().expect("the request succeeded");
        assert_ne!(status, ibv_wc_status::IBV_WC_WR_FLUSH_ERR);
    }
}
