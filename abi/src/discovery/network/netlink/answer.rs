//! Our answers, as the datagrams that the program gets in place of one of the kernel's.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{NLM_F_ACK, NLM_F_CAPPED, NLM_F_DUMP_FILTERED, NLM_F_MULTI, NLM_F_REQUEST};

use super::super::bytes;
use super::message::{self, HEADER_LEN, Message, Reply};

const DONE: u16 = libc::NLMSG_DONE as u16;
pub const ERROR: u16 = libc::NLMSG_ERROR as u16;
/// Less than the page to which the kernel fills a dump's datagrams, by more than an address or a route.
const DATAGRAM_LEN: usize = 3072;
/// No interface has it, in practice.
const ABSENT_INDEX: i32 = i32::MAX;

#[derive(Clone)]
pub enum Answer {
    One(Reply),
    /// A whole dump.
    All(Vec<Reply>),
    Refusal(c_int),
    /// Entries for the kernel's dump. There is at least one.
    More(Vec<Reply>),
}

impl Answer {
    pub fn more(entries: Vec<Reply>) -> Option<Self> {
        (!entries.is_empty()).then_some(Self::More(entries))
    }
}

/// A request whose answer has yet to be read.
#[derive(Clone)]
pub struct Exchange {
    request: Vec<u8>,
    sequence: u32,
    answer: Answer,
    /// The placeholder's `nlmsg_pid`, which the kernel only echoes.
    ticket: u32,
}

impl Exchange {
    pub fn new(request: &Message<'_>, answer: Answer) -> Self {
        static TICKETS: AtomicU32 = AtomicU32::new(u32::MAX / 2);
        let ticket = TICKETS.fetch_sub(1, Ordering::Relaxed);
        Self { request: request.bytes.to_vec(), sequence: request.sequence, answer, ticket }
    }

    /// What the kernel is to get, unless it is the request. It always answers this with one `ENODEV`,
    /// or `ENOENT` on a generic socket, which is also what a program gets that reads past the hooks.
    pub fn placeholder(&self) -> Option<Vec<u8>> {
        let question =
            Reply::new(libc::RTM_GETLINK, &[&[0; 4], &ABSENT_INDEX.to_ne_bytes(), &[0; 8]]);
        let is_ours_alone = !matches!(self.answer, Answer::More(_));
        is_ours_alone.then(|| question.encode(NLM_F_REQUEST, self.sequence, self.ticket))
    }

    /// What goes in place of the kernel's datagram, if that is the one that this waits behind.
    pub fn in_place_of(&self, datagram: &[u8]) -> Option<Vec<Vec<u8>>> {
        let request = Message::starting(&self.request)?;
        let first = message::all(datagram).next().filter(|it| it.sequence == self.sequence)?;
        let refused =
            first.body().get(4..).and_then(Message::starting).filter(|_| first.kind == ERROR);
        let encode = |reply: &Reply, flags| reply.encode(flags, self.sequence, first.port);
        let status = |errno: c_int| {
            let is_capped = errno == 0 || first.has(NLM_F_CAPPED);
            let echo = if is_capped { &request.bytes[..HEADER_LEN] } else { request.bytes };
            let status = Reply::new(ERROR, &[&(-errno).to_ne_bytes(), echo]);
            encode(&status, if is_capped { NLM_F_CAPPED } else { 0 })
        };
        Some(match &self.answer {
            Answer::More(entries) => match refused {
                Some(refused) => (refused.kind == request.kind).then(|| vec![datagram.to_vec()])?,
                None => with_more(datagram, entries)?,
            },
            _ if refused?.port != self.ticket => return None,
            Answer::One(reply) => {
                let acknowledgement = request.has(NLM_F_ACK).then(|| status(0));
                [encode(reply, 0)].into_iter().chain(acknowledgement).collect()
            }
            Answer::All(entries) => {
                let done = Reply::new(DONE, &[&[0; 4]]);
                pack(entries.iter().chain([&done]).map(|it| encode(it, NLM_F_MULTI)), DATAGRAM_LEN)
            }
            Answer::Refusal(errno) => vec![status(*errno)],
        })
    }
}

/// Adds our entries to a datagram of the kernel's dump, if they belong there.
fn with_more(datagram: &[u8], entries: &[Reply]) -> Option<Vec<Vec<u8>>> {
    let (kind, mut real) = (entries.first()?.kind, message::all(datagram).collect::<Vec<_>>());
    let first =
        *real.first().filter(|it| it.has(NLM_F_MULTI) && [kind, DONE].contains(&it.kind))?;
    let flags = c_int::from(first.flags) & (NLM_F_MULTI | NLM_F_DUMP_FILTERED);
    let mut ours: Vec<_> =
        entries.iter().map(|it| it.encode(flags, first.sequence, first.port)).collect();
    match real.pop_if(|last| last.kind == DONE) {
        Some(done) => match bytes::u32_at(done.body(), 0).map(|status| -(status as c_int)) {
            None | Some(0) => ours.push(done.bytes.to_vec()),
            // The routing table is empty but for ours.
            Some(libc::ENOENT) => {
                ours.push(Reply::new(DONE, &[&[0; 4]]).encode(flags, done.sequence, done.port));
            }
            Some(_) => return Some(vec![datagram.to_vec()]),
        },
        // Some programs read only one datagram. One with room left ends a family's addresses or routes,
        // but may only be short of room for the next link.
        None if kind != libc::RTM_NEWLINK && datagram.len() < DATAGRAM_LEN => {}
        None => return None,
    }
    let real = real.iter().map(|it| it.bytes.to_vec());
    Some(pack(real.chain(ours), DATAGRAM_LEN.max(datagram.len())))
}

fn pack(messages: impl Iterator<Item = Vec<u8>>, longest: usize) -> Vec<Vec<u8>> {
    let mut datagrams: Vec<Vec<u8>> = Vec::new();
    for bytes in messages {
        match datagrams.last_mut().filter(|last| last.len() + bytes.len() <= longest) {
            Some(last) => message::append(last, &bytes),
            None => message::append(datagrams.push_mut(Vec::new()), &bytes),
        }
    }
    datagrams
}
