use std::borrow::Cow;

use verbsim_api::Lid;

use super::*;
use crate::fabric::remote::message::{Draft, Message};
use crate::model::{Link, Nak, PortId, Why};

const RANGE: RemoteRange =
    RemoteRange { start: RemoteAddr { addr: 0x1122_3344_5566_7788, rkey: Rkey(!1) }, len: !2 };

fn packet(body: Body, is_resent: bool) -> Packet {
    let link = Link::Infiniband { slid: Lid(1), dlid: Lid(2) };
    Packet {
        route: Route { from: PortId { nic: 3, port: 4 }, link, sl: 5, grh: None },
        transport: QpType::UC,
        connection: None,
        pkey: 0x8006,
        dest_qpn: Qpn(0xff_ff07),
        psn: Psn::new(0xff_ff08),
        msn: !9,
        is_resent,
        body,
        data: Data::EMPTY,
        origin: Origin { nic: 10, qpn: Qpn(0xff_ff0b), lane: 0 },
    }
}

fn request(operation: Operation, bits: u8) -> Request {
    let bit = |index: u8| bits >> index & 1 == 1;
    let (opcode, index) = (Opcode::SEND_WITH_IMM, if bit(0) { 0 } else { !12 });
    Request {
        operation,
        position: Position { first: bit(0), last: bit(1), coupled: bits.into() },
        ack_requested: bit(2),
        solicited: bit(3),
        imm: bit(4).then_some(!13),
        invalidate: None,
        srqn: Srqn(0),
        turn: None,
        terms: None,
        work: Work { wr_id: !14, opcode, index, refusal: None },
    }
}

#[test]
fn a_brief_packet_arrives_as_it_left_and_a_part_of_one_does_not() {
    let datagram = Operation::Datagram { qkey: !15, src_qpn: Qpn(0xff_ff10) };
    let operations =
        [Operation::Send, datagram, Operation::Write(Some(RANGE)), Operation::Write(None)];
    for bits in 0..64 {
        let requests = operations.map(|operation| request(operation, bits));
        let responses =
            [Response::Ack, Response::Acks { coupled: bits }, Response::Read(requests[0].position)];
        for body in requests.map(Body::Request).into_iter().chain(responses.map(Body::Response)) {
            let (sent, mut draft) = (packet(body, bits >= 32), Draft::default());
            assert!(draft.begin_brief(&sent) && starts(draft.bytes()));
            let head = draft.bytes().len();
            draft.extend(3).copy_from_slice(b"abc");

            let mut rest = draft.bytes();
            let arrived = read(&mut rest, &sent.route).unwrap();
            assert_eq!((format!("{arrived:?}"), rest), (format!("{sent:?}"), &b"abc"[..]));
            assert!((0..head).all(|len| read(&mut &draft.bytes()[..len], &sent.route).is_none()));
        }
    }
}

#[test]
fn a_packet_that_would_lose_something_goes_whole() {
    let send = request(Operation::Send, 1);
    let usual = packet(Body::Request(send), false);
    let requests = [
        Request { operation: Operation::Read(RANGE), ..send },
        Request { invalidate: Some(Rkey(1)), ..send },
        Request { srqn: Srqn(1), ..send },
        Request { work: Work { index: 1, ..send.work }, ..send },
        Request { work: Work { opcode: Opcode(256), ..send.work }, ..send },
        Request { work: Work { refusal: Some(Nak::RemoteAccess), ..send.work }, ..send },
    ];
    let why = Box::new(Why::Told { words: "long".repeat(1000) });
    let others = [
        packet(Body::Response(Response::Refused { code: Nak::RemoteAccess, why }), false),
        Packet { origin: Origin { lane: 1, ..usual.origin }, ..usual.clone() },
        Packet { origin: Origin { nic: 256, ..usual.origin }, ..usual.clone() },
        Packet { transport: QpType(256), ..usual.clone() },
        Packet { connection: Some(postcard::from_bytes(&[1, 0, 2, 3]).unwrap()), ..usual },
    ];
    for sent in requests.map(|it| packet(Body::Request(it), false)).into_iter().chain(others) {
        let mut draft = Draft::default();
        assert!(!draft.begin_brief(&sent), "{sent:?}");
        draft.begin(&Message::Packet(Cow::Borrowed(&sent)));
        assert!(!starts(draft.bytes()));
        let Ok(Message::Packet(arrived)) = postcard::from_bytes(draft.bytes()) else { panic!() };
        assert_eq!(format!("{arrived:?}"), format!("{sent:?}"));
    }
}
