//! One device alone: a state, a packet in, and the packets that come out.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use verbsim_api::{
    Access, AhAttr, CqInit, Gid, Lid, MrInfo, MrInit, Mtu, Psn, QpAttr, QpCaps, QpInfo, QpInit,
    QpState, QpType, Recv, RemoteAddr, Sge, Status, Wr, transition,
};

use super::memory::{Data, Span};
use super::packet::{
    Atomic, Body, Nak, Operation, Origin, Position, RemoteRange, Request, Response, Route,
};
use super::*;
use crate::random::Purpose;

const MTU: usize = 256;
/// The region's address in `FakeMemory`. Payloads are copied to address 0 to be looked at.
const BASE: usize = 4096;

#[derive(Clone)]
struct FakeMemory(Arc<Mutex<Vec<u8>>>);

impl HostMemory for FakeMemory {
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), Unmapped> {
        into.copy_from_slice(self.0.lock().get(from.start..from.start + from.len).ok_or(Unmapped)?);
        Ok(())
    }

    fn write(&mut self, from: &[u8], to: Span) -> Result<(), Unmapped> {
        self.0.lock().get_mut(to.start..to.start + to.len).ok_or(Unmapped)?.copy_from_slice(from);
        Ok(())
    }

    fn copy(&mut self, from: Span, to: Span) -> Result<(), Unmapped> {
        let mut bytes = vec![0; from.len];
        self.read(from, &mut bytes).and_then(|()| self.write(&bytes, to))
    }

    fn expect_unpinned(&mut self) -> Result<()> {
        Ok(())
    }

    fn map_file(&mut self, _: i32, _: (u64, usize), _: bool) -> Result<Box<dyn Mapping>> {
        Err(Refusal::Unsupported { what: "files" }.into())
    }
}

struct NoNeighbours;

impl Neighbours for NoNeighbours {
    fn find(&self, _: Gid) -> Option<Mac> {
        None
    }
}

/// An RC QP in RTS, with both PSNs at 0, a read depth of 2 and one retry.
struct Bench {
    nic: Nic,
    io: Io,
    memory: FakeMemory,
    qp: QpInfo,
    cq: CqHandle,
    mr: MrInfo,
    /// While set, no time passes after a packet, so that the next finds its answer still pending.
    is_paused: bool,
}

impl Bench {
    fn new() -> Self {
        let memory = FakeMemory(Arc::new(Mutex::new(vec![0; 2 * BASE])));
        let mut io = Io::new(Box::new(memory.clone()));
        let port = Port::new(
            PortId { nic: 0, port: 1 },
            PortKind::Infiniband(Lid(1)),
            Mtu::MTU_4096,
            false,
            &[],
        );
        let mut nic =
            Nic::new(0, Profile::ib(), vec![port], false, Stream::new(0, Purpose::Nic(0)));
        let context = nic.open();
        let (mut cq_init, mut qp_init) = (CqInit::default(), QpInit::default());
        cq_init.entries = 16;
        let (pd, cq) = (nic.alloc_pd(context).unwrap(), nic.create_cq(context, &cq_init).unwrap());
        (qp_init.qp_type, qp_init.send_cq, qp_init.recv_cq) = (QpType::RC, Some(cq), Some(cq));
        qp_init.caps = QpCaps {
            max_send_wr: 8,
            max_recv_wr: 8,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        qp_init.signal_all = true;
        qp_init.pd = Some(pd);
        let qp = nic.create_qp(context, &qp_init).unwrap();
        let attr = QpAttr::new()
            .with_port(1)
            .with_access(Access::FULL)
            .with_av(AhAttr::new(1, Lid(2), None))
            .with_path_mtu(Mtu::MTU_256)
            .with_max_rd_atomic(2)
            .with_max_dest_rd_atomic(2)
            .with_min_rnr_timer(5)
            .with_timeout(14)
            .with_retry_cnt(1);
        for step in [QpState::RESET, QpState::INIT, QpState::RTR, QpState::RTS].windows(2) {
            let mask = transition::rule(QpType::RC, step[0], step[1]).unwrap().required;
            nic.modify_qp(
                &mut io,
                qp.handle,
                &attr.with_mask(mask).with_state(step[1]),
                &NoNeighbours,
            )
            .unwrap();
        }
        // Only the first half is mapped.
        let mut init = MrInit::new(std::ptr::without_provenance_mut(BASE), 2 * BASE, Access::FULL);
        init.iova = Some(0);
        let mr = nic.reg_mr(&mut io, pd, &init).unwrap();
        Self { nic, io, memory, qp, cq, mr, is_paused: false }
    }

    fn at(&self, addr: u64) -> RemoteAddr {
        RemoteAddr { addr, rkey: self.mr.rkey }
    }

    fn sge(&self, len: usize) -> Sge {
        Sge { addr: 0, len: len as u32, lkey: self.mr.lkey }
    }

    fn bytes(&self, len: usize) -> Vec<u8> {
        self.memory.0.lock()[BASE..BASE + len].to_vec()
    }

    fn inject(&mut self, psn: u32, body: Body, data: &[u8]) -> Vec<String> {
        let link = Link::Infiniband { slid: Lid(2), dlid: Lid(1) };
        let packet = Packet {
            connection: None,
            route: Route { from: PortId { nic: 1, port: 1 }, link, sl: 0, grh: None },
            transport: QpType::RC,
            pkey: 0xffff,
            dest_qpn: self.qp.qpn,
            psn: Psn::new(psn),
            msn: 0,
            is_resent: false,
            body,
            data: Data::Owned(Bytes::copy_from_slice(data)),
            origin: Origin::default(),
        };
        _ = self.nic.handle_packet(&mut self.io, 1, &packet);
        self.output()
    }

    fn part(
        &mut self,
        psn: u32,
        operation: Operation,
        (first, last): (bool, bool),
        data: &[u8],
    ) -> Vec<String> {
        let position = Position::new(first, last);
        self.inject(
            psn,
            Body::Request(Request {
                turn: None,
                terms: None,
                invalidate: None,
                srqn: Default::default(),
                operation,
                position,
                ack_requested: last,
                work: Default::default(),
                solicited: false,
                imm: None,
            }),
            data,
        )
    }

    fn request(&mut self, psn: u32, operation: Operation, data: &[u8]) -> Vec<String> {
        self.part(psn, operation, (true, true), data)
    }

    fn respond(&mut self, psn: u32, response: Response, data: &[u8]) -> Vec<String> {
        self.inject(psn, Body::Response(response), data)
    }

    fn post(&mut self, requests: &[Wr<'_>]) -> Vec<String> {
        self.nic.post_send(&mut self.io, self.qp.handle, requests).unwrap();
        self.output()
    }

    fn output(&mut self) -> Vec<String> {
        self.output_within((!self.is_paused).into())
    }

    /// What the device sends in the next `millis`.
    fn output_within(&mut self, millis: u64) -> Vec<String> {
        let limit = self.io.now + std::time::Duration::from_millis(millis);
        loop {
            self.io.timers.sort_by_key(|&alarm| std::cmp::Reverse(alarm));
            let Some(alarm) = self.io.timers.pop_if(|alarm| alarm.at <= limit) else { break };
            self.io.now = alarm.at;
            self.nic.handle_timer(&mut self.io, alarm);
            self.io.convoy.disband(0, &mut self.io.packets);
        }
        std::mem::take(&mut self.io.packets).iter().map(|packet| self.describe(packet)).collect()
    }

    fn describe(&mut self, packet: &Packet) -> String {
        let len = packet.data.len() as usize;
        packet.data.place(&[Span::pinned(0, len)], &mut self.memory).unwrap();
        let what = match &packet.body {
            Body::Request(Request { operation: Operation::Read(range), .. }) => {
                format!("read {}+{}", range.start.addr, range.len)
            }
            Body::Request(Request { operation: Operation::Atomic(..), .. }) => "atomic".into(),
            Body::Request(_) => format!("{len} bytes"),
            Body::Response(Response::Read(_)) => {
                format!("{len} bytes of {}", self.memory.0.lock()[0])
            }
            Body::Response(Response::Refused { code, .. }) => format!("{code:?}"),
            Body::Response(response) => format!("{response:?}"),
        };
        format!("{}: {what}", packet.psn.get())
    }

    fn completions(&mut self) -> Vec<(u64, Status)> {
        let mut all = Vec::new();
        self.nic.poll_cq(&mut self.io, self.cq, 16, &mut all).unwrap();
        all.iter().map(|completion| (completion.wr_id(), completion.status())).collect()
    }

    fn write_of(&self, len: usize) -> Operation {
        Operation::Write(Some(RemoteRange { start: self.at(0), len: len as u32 }))
    }

    fn read_of(&self, addr: usize, len: usize) -> Operation {
        Operation::Read(RemoteRange { start: self.at(addr as u64), len: len as u32 })
    }
}

const SILENCE: [&str; 0] = [];

#[test]
fn a_gap_gets_one_nak_and_then_silence_until_it_is_filled() {
    let mut bench = Bench::new();
    assert_eq!(bench.request(2, bench.write_of(1), &[2]), ["0: SequenceError"]);
    assert_eq!(bench.request(1, bench.write_of(1), &[1]), SILENCE);
    assert_eq!(bench.bytes(1), [0]);
    assert_eq!(bench.request(0, bench.write_of(1), &[7]), ["0: Ack"]);
    assert_eq!(bench.request(2, bench.write_of(1), &[2]), ["1: SequenceError"]);
}

#[test]
fn a_duplicate_send_or_write_is_acknowledged_and_not_redone() {
    let mut bench = Bench::new();
    let receives = [1, 2].map(|id| Recv::new(bench.sge(1)).id(id));
    bench.nic.post_recv(&mut bench.io, bench.qp.handle, &receives).unwrap();
    assert_eq!(bench.request(0, Operation::Send, &[1]), ["0: Ack"]);
    assert_eq!(bench.request(1, bench.write_of(1), &[2]), ["1: Ack"]);
    assert_eq!(bench.request(0, Operation::Send, &[3]), ["1: Ack"]);
    assert_eq!(bench.request(1, bench.write_of(1), &[4]), ["1: Ack"]);
    assert_eq!((bench.bytes(1), bench.completions()), (vec![2], vec![(1, Status::SUCCESS)]));
}

#[test]
fn a_duplicate_read_runs_again_on_current_memory() {
    let mut bench = Bench::new();
    assert_eq!(
        bench.request(0, bench.read_of(0, 600), &[]),
        ["0: 256 bytes of 0", "1: 256 bytes of 0", "2: 88 bytes of 0"]
    );
    bench.memory.write(&[9; 600], Span::pinned(BASE, 600)).unwrap();
    assert_eq!(
        bench.request(1, bench.read_of(MTU, 344), &[]),
        ["1: 256 bytes of 9", "2: 88 bytes of 9"]
    );
    assert_eq!(
        bench.request(2, bench.read_of(0, 600), &[]),
        SILENCE,
        "more than was asked for at first"
    );
    assert_eq!(bench.request(3, bench.write_of(0), &[]), ["3: Ack"]);
}

#[test]
fn a_duplicate_atomic_gets_its_saved_answer_while_that_is_kept() {
    let mut bench = Bench::new();
    let add = Operation::Atomic(bench.at(0), Atomic::FetchAdd(5));
    for (psn, old) in [(0, 0), (1, 5), (0, 0), (2, 10), (1, 5)] {
        assert_eq!(bench.request(psn, add, &[]), [format!("{psn}: AtomicAck {{ old: {old} }}")]);
    }
    assert_eq!(bench.request(0, add, &[]), SILENCE, "only the last two are kept");
    assert_eq!(bench.bytes(8), 15_u64.to_ne_bytes());
}

#[test]
fn the_ack_of_a_duplicate_stops_short_of_a_later_read() {
    let mut bench = Bench::new();
    bench.request(0, bench.write_of(0), &[]);
    bench.request(1, bench.read_of(0, 1), &[]);
    assert_eq!(bench.request(0, bench.write_of(0), &[]), ["0: Ack"]);
}

#[test]
fn an_rnr_nak_carries_the_timer_and_silences_what_follows() {
    let mut bench = Bench::new();
    for _ in 0..2 {
        assert_eq!(
            bench.request(0, Operation::Send, &[]),
            ["0: NotReady { wait_code: 5, is_paging: false }"]
        );
        assert_eq!(bench.request(1, bench.write_of(0), &[]), SILENCE);
    }
}

#[test]
fn a_broken_opcode_sequence_or_length_is_an_invalid_request() {
    let cases: [fn(&mut Bench) -> Vec<String>; 6] = [
        |bench| bench.part(1, Operation::Send, (false, true), &[0]),
        |bench| bench.request(1, bench.read_of(0, 1), &[]),
        |bench| bench.request(1, bench.write_of(1), &[0]),
        |bench| bench.part(1, Operation::Write(None), (false, false), &[0; MTU - 1]),
        |bench| bench.part(1, Operation::Write(None), (false, true), &[0; MTU]),
        |bench| bench.part(1, Operation::Write(None), (false, true), &[]),
    ];
    for case in cases {
        let mut bench = Bench::new();
        assert_eq!(bench.part(0, bench.write_of(600), (true, false), &[0; MTU]), SILENCE);
        assert_eq!(case(&mut bench), ["1: InvalidRequest"]);
        assert_eq!(bench.nic.query_qp(bench.qp.handle).unwrap().state, QpState::ERR);
    }
}

#[test]
fn memory_that_is_not_there_is_an_error_and_no_crash() {
    let mut bench = Bench::new();
    let beyond = Operation::Write(Some(RemoteRange { start: bench.at(BASE as u64), len: 1 }));
    assert_eq!(bench.request(0, beyond, &[1]), ["0: RemoteAccess"]);
}

#[test]
fn an_ack_covers_everything_before_it() {
    let mut bench = Bench::new();
    let sends = [1, 2, 3].map(|id| Wr::send(bench.sge(300)).id(id));
    assert_eq!(bench.post(&sends).len(), 6);
    bench.respond(6, Response::Ack, &[]);
    assert_eq!(bench.completions(), [], "that PSN was never sent");
    bench.respond(4, Response::Ack, &[]);
    assert_eq!(bench.completions(), [(1, Status::SUCCESS), (2, Status::SUCCESS)]);
}

#[test]
fn a_sequence_nak_resends_from_its_psn_and_spends_a_retry() {
    let mut bench = Bench::new();
    bench.post(&[Wr::send(bench.sge(600)).id(1)]);
    assert_eq!(bench.respond(1, Response::SequenceError, &[]), ["1: 256 bytes", "2: 88 bytes"]);
    assert_eq!(bench.respond(2, Response::SequenceError, &[]), ["2: 88 bytes"], "progress refills");
    assert_eq!(bench.respond(2, Response::SequenceError, &[]), SILENCE);
    assert_eq!(bench.completions(), [(1, Status::RETRY_EXC_ERR)]);
}

#[test]
fn a_timeout_asks_only_for_the_missing_tail_of_a_read() {
    let mut bench = Bench::new();
    assert_eq!(bench.post(&[Wr::read(bench.sge(600), bench.at(1000))]), ["0: read 1000+600"]);
    bench.respond(0, Response::Read(Position::new(true, false)), &[1; MTU]);
    assert_eq!(bench.output_within(68), ["1: read 1256+344"]);
    bench.respond(1, Response::Read(Position::new(true, false)), &[2; MTU]);
    bench.respond(2, Response::Read(Position::new(false, true)), &[3; 88]);
    assert_eq!(bench.completions(), [(0, Status::SUCCESS)]);
    assert_eq!(bench.bytes(600), [&[1; MTU][..], &[2; MTU], &[3; 88]].concat());
    assert_eq!(bench.output_within(1000), SILENCE);
    assert!(bench.io.timers.is_empty(), "an idle QP has no timer");
}

#[test]
fn an_ack_that_passes_an_unanswered_read_forces_one_retry() {
    let mut bench = Bench::new();
    let send = |id| Wr::send(bench.sge(1)).id(id);
    let requests = [send(1), Wr::read(bench.sge(1), bench.at(0)).id(2), send(3), send(4)];
    bench.post(&requests);
    assert_eq!(bench.respond(2, Response::Ack, &[]), ["1: read 0+1", "2: 1 bytes", "3: 1 bytes"]);
    assert_eq!(bench.respond(3, Response::Ack, &[]), SILENCE);
    assert_eq!(bench.completions(), [(1, Status::SUCCESS)]);
}

#[test]
fn the_read_depth_stalls_the_whole_queue() {
    let mut bench = Bench::new();
    let add = Wr::fetch_add(bench.sge(8), bench.at(0), 1);
    let requests = [add.clone(), add.clone(), add, Wr::send(bench.sge(1))];
    assert_eq!(bench.post(&requests), ["0: atomic", "1: atomic"]);
    assert_eq!(bench.respond(0, Response::AtomicAck { old: 0 }, &[]), ["2: atomic", "3: 1 bytes"]);
}

#[test]
fn a_response_of_the_wrong_kind_is_a_bad_response() {
    let mut bench = Bench::new();
    bench.post(&[Wr::send(bench.sge(1)).id(1)]);
    bench.respond(0, Response::AtomicAck { old: 0 }, &[]);
    assert_eq!(bench.completions(), [(1, Status::BAD_RESP_ERR)]);
}

#[test]
fn a_nak_completes_what_came_before_it() {
    let mut bench = Bench::new();
    let sends = [1, 2, 3].map(|id| Wr::send(bench.sge(1)).id(id));
    bench.post(&sends);
    bench.respond(
        1,
        Response::Refused { code: Nak::RemoteOperation, why: Box::new(Why::Unmapped) },
        &[],
    );
    assert_eq!(
        bench.completions(),
        [(1, Status::SUCCESS), (2, Status::REM_OP_ERR), (3, Status::WR_FLUSH_ERR)]
    );
}

#[test]
fn an_atomic_from_half_the_psn_space_ago_is_forgotten() {
    let mut bench = Bench::new();
    bench.request(0, Operation::Atomic(bench.at(0), Atomic::FetchAdd(1)), &[]);
    bench.nic.skip_to_psn(bench.qp.qpn, Psn::new(Psn::WINDOW + 5));
    for _ in 0..2 {
        assert_eq!(bench.request(Psn::WINDOW + 5, bench.write_of(0), &[]), ["8388613: Ack"]);
    }
    bench.nic.skip_to_psn(bench.qp.qpn, Psn::new(0));
    bench.request(0, bench.write_of(0), &[]);
    assert_eq!(bench.request(0, Operation::Atomic(bench.at(0), Atomic::FetchAdd(1)), &[]), SILENCE);
}

#[test]
fn repeats_that_wait_behind_a_read_take_no_slot_and_replace_its_responses() {
    let mut bench = Bench::new();
    let (read, add) = (bench.read_of(0, 1), Operation::Atomic(bench.at(8), Atomic::FetchAdd(1)));
    bench.request(0, add, &[]);
    bench.is_paused = true;
    for (psn, operation) in [(1, read), (1, read), (0, add), (0, add), (2, add)] {
        assert_eq!(bench.request(psn, operation, &[]), SILENCE);
    }
    let first = "0: AtomicAck { old: 0 }";
    assert_eq!(
        bench.output_within(1),
        ["1: 1 bytes of 0", first, first, "2: AtomicAck { old: 1 }"]
    );
}

#[test]
fn nothing_runs_while_a_refusal_waits_its_turn() {
    let mut bench = Bench::new();
    bench.is_paused = true;
    bench.request(0, bench.read_of(0, 1), &[]);
    bench.request(1, Operation::Atomic(bench.at(3), Atomic::FetchAdd(1)), &[]);
    bench.request(1, bench.write_of(1), &[7]);
    assert_eq!(bench.output_within(1), ["0: 1 bytes of 0", "1: InvalidRequest"]);
}

#[test]
fn a_qp_that_is_moved_to_err_sends_no_more_read_data() {
    let mut bench = Bench::new();
    bench.is_paused = true;
    bench.request(0, bench.read_of(0, 1), &[]);
    let to_err = QpAttr::new().with_state(QpState::ERR);
    bench.nic.modify_qp(&mut bench.io, bench.qp.handle, &to_err, &NoNeighbours).unwrap();
    assert_eq!(bench.output_within(1), SILENCE);
}

#[test]
fn a_read_longer_than_any_message_is_an_invalid_request() {
    let mut bench = Bench::new();
    assert_eq!(bench.request(0, bench.read_of(0, (1 << 30) + 1), &[]), ["0: InvalidRequest"]);
}

#[test]
fn at_most_half_the_psn_space_is_outstanding() {
    let mut bench = Bench::new();
    let read = Wr::read(bench.sge(1 << 30), bench.at(0));
    let sent = bench.post(&[read.clone(), read, Wr::send(bench.sge(1))]);
    assert_eq!(sent, ["0: read 0+1073741824", "4194304: read 0+1073741824"]);
}

#[test]
fn a_late_ack_spares_a_retry_what_it_covers() {
    let mut bench = Bench::new();
    bench.post(&[Wr::send(bench.sge(600))]);
    bench.is_paused = true;
    assert_eq!(bench.respond(0, Response::SequenceError, &[]), SILENCE);
    assert_eq!(bench.respond(1, Response::Ack, &[]), SILENCE);
    assert_eq!(bench.output_within(1), ["2: 88 bytes"]);
}

#[test]
fn a_read_response_of_the_wrong_length_is_a_length_error() {
    let mut bench = Bench::new();
    bench.post(&[Wr::read(bench.sge(4), bench.at(0))]);
    bench.respond(0, Response::Read(Position::ONLY), &[7; 3]);
    assert_eq!((bench.completions(), bench.bytes(4)), (vec![(0, Status::LOC_LEN_ERR)], vec![0; 4]));
}

#[test]
fn the_middle_of_a_message_leaves_as_one_train_unless_it_is_recorded() {
    let mut bench = Bench::new();
    let sent = bench.post(&[Wr::send(bench.sge(1100))]);
    assert_eq!(sent, ["0: 256 bytes", "1: 768 bytes", "4: 76 bytes"]);
    assert_eq!(bench.request(0, bench.read_of(0, 1100), &[])[1], "1: 768 bytes of 0");
    assert_eq!(bench.nic.counters().packets, 10);
    bench.io.is_recorded = true;
    assert_eq!(bench.post(&[Wr::send(bench.sge(1100))]).len(), 5);
}
