//! What a program sees, with nothing in it that depends on the device's numbers, keys or addresses.

use std::fmt::{self, Display, Formatter};

use verbsim::{Errno, EventKind, QpState, Status, WcOpcode};

use crate::program::{Area, End, Queue, Side};

/// What follows from one step. Only the completions of one queue have an order among each other.
pub type Outcome = Vec<Fact>;

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// The step's call failed, for a list at this request.
    Refused(Errno, Option<u64>),
    Completed(Completed),
    Event(Side, EventKind, Subject),
    Notified(Side, Queue),
    Entered(End, QpState),
    /// A run of bytes that the step has changed.
    Wrote(Side, Area, usize, Vec<u8>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Completed {
    pub side: Side,
    pub queue: Queue,
    /// `None` if its QP number is none of the program's.
    pub link: Option<usize>,
    pub id: u64,
    pub outcome: Result<Details, Status>,
}

/// Those fields of a success that are defined for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Details {
    pub opcode: WcOpcode,
    pub byte_len: u32,
    pub imm: Option<u32>,
    /// Whether the key that it invalidated is that of its QP's type 2 window.
    pub invalidated: Option<bool>,
    /// For a datagram: whether it names its sender's QP.
    pub names_sender: Option<bool>,
    /// For a datagram with a GRH: whether that has the port's GID twice.
    pub header: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Qp(usize),
    Cq(Queue),
    Srq,
    Other,
}

impl Fact {
    /// What is left without ids, places and lengths. Two disagreements are alike if these are.
    pub fn gist(&self) -> String {
        match self {
            Self::Refused(errno, _) => format!("refusal with {errno}"),
            Self::Completed(Completed { queue, outcome, .. }) => {
                format!(
                    "{queue} completion with {}",
                    outcome.as_ref().err().unwrap_or(&Status::SUCCESS)
                )
            }
            Self::Event(_, kind, _) => format!("event {kind}"),
            Self::Notified(..) => "notification".to_owned(),
            Self::Entered(_, state) => format!("change to {state}"),
            Self::Wrote(..) => "run of changed bytes".to_owned(),
        }
    }
}

/// The facts of `these` that `those` lack, counting repeats.
pub fn surplus<'a>(these: &'a [Fact], those: &[Fact]) -> Vec<&'a Fact> {
    let mut unmatched: Vec<&Fact> = those.iter().collect();
    let is_surplus = |fact: &&Fact| {
        unmatched.iter().position(|other| other == fact).map(|at| unmatched.remove(at)).is_none()
    };
    these.iter().filter(is_surplus).collect()
}

impl Display for Fact {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(errno, None) => write!(f, "the call fails with {errno}"),
            Self::Refused(errno, Some(id)) => write!(f, "the call fails at #{id} with {errno}"),
            Self::Completed(completed) => completed.fmt(f),
            Self::Event(side, kind, subject) => match subject {
                Subject::Qp(link) => write!(f, "{side}{link}: event {kind}"),
                Subject::Cq(queue) => write!(f, "{side}: event {kind} on the {queue} CQ"),
                Subject::Srq => write!(f, "{side}: event {kind} on the SRQ"),
                Subject::Other => write!(f, "{side}: event {kind}"),
            },
            Self::Notified(side, queue) => write!(f, "{side}: the {queue} CQ notifies"),
            Self::Entered(end, state) => write!(f, "{end}: now in {state}"),
            Self::Wrote(side, area, offset, bytes) => {
                write!(f, "{side}: {area}[{offset}..{}] becomes ", offset + bytes.len())?;
                bytes.iter().take(8).try_for_each(|byte| write!(f, "{byte:02x}"))?;
                if bytes.len() <= 8 {
                    return Ok(());
                }
                let sum = |sum: u32, &byte: &u8| sum.wrapping_mul(31).wrapping_add(byte.into());
                write!(f, "… (checksum {:08x})", bytes.iter().fold(0, sum))
            }
        }
    }
}

impl Display for Completed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { side, queue, link, id, outcome } = self;
        let link = link.map_or("?".to_owned(), |link| link.to_string());
        write!(f, "{side}{link}: {queue} #{id} ")?;
        let details = match outcome {
            Ok(details) => details,
            Err(status) => return write!(f, "fails with {status}"),
        };
        write!(f, "succeeds as {}, byte_len {}", details.opcode, details.byte_len)?;
        if let Some(imm) = details.imm {
            write!(f, ", imm {imm}")?;
        }
        let checks = [
            (details.invalidated, "invalidated key"),
            (details.names_sender, "src_qp"),
            (details.header, "GRH"),
        ];
        for (is_right, what) in checks.into_iter().filter_map(|(it, what)| Some((it?, what))) {
            write!(f, ", with {} {what}", if is_right { "the right" } else { "a wrong" })?;
        }
        Ok(())
    }
}
