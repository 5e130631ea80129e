//! Netlink messages, read and written.

use std::ffi::c_int;

use super::super::bytes;

pub const HEADER_LEN: usize = size_of::<libc::nlmsghdr>();
const ALIGNMENT: usize = 4;

/// A message in somebody's buffer.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub port: u32,
    /// With the header.
    pub bytes: &'a [u8],
}

/// Like the kernel, it stops at one whose length is wrong.
pub fn all(mut rest: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let bytes = rest.get(..bytes::u32_at(rest, 0)? as usize)?;
        rest = rest.get(bytes.len().next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        Message::starting(bytes)
    })
}

fn attributes(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let (len, kind) = (usize::from(bytes::u16_at(rest, 0)?), bytes::u16_at(rest, 2)?);
        let value = rest.get(4..len)?;
        rest = rest.get(len.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    })
}

/// The value of one of the attributes in `all`.
pub fn attribute(all: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(all).filter(|&(kind, _)| kind == wanted).map(|(_, value)| value).last()
}

pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) {
    buffer.extend(bytes);
    buffer.resize(buffer.len().next_multiple_of(ALIGNMENT), 0);
}

impl<'a> Message<'a> {
    /// By its header alone, whatever length that states.
    pub fn starting(bytes: &'a [u8]) -> Option<Self> {
        let (kind, flags) = (bytes::u16_at(bytes, 4)?, bytes::u16_at(bytes, 6)?);
        let (sequence, port) = (bytes::u32_at(bytes, 8)?, bytes::u32_at(bytes, 12)?);
        Some(Self { kind, flags, sequence, port, bytes })
    }

    pub fn has(&self, flags: c_int) -> bool {
        c_int::from(self.flags) & flags != 0
    }

    /// The kernel only acknowledges the others.
    pub fn is_request(&self) -> bool {
        self.has(libc::NLM_F_REQUEST) && c_int::from(self.kind) >= libc::NLMSG_MIN_TYPE
    }

    pub fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_LEN..]
    }

    /// Those that follow a struct of `start` bytes.
    pub fn attributes(&self, start: usize) -> impl Iterator<Item = (u16, &'a [u8])> + use<'a> {
        attributes(self.body().get(start..).unwrap_or_default())
    }

    pub fn attribute(&self, start: usize, wanted: u16) -> Option<&'a [u8]> {
        attribute(self.body().get(start..)?, wanted)
    }

    pub fn number(&self, start: usize, wanted: u16) -> Option<u32> {
        bytes::u32_at(self.attribute(start, wanted)?, 0)
    }
}

/// A message of ours, but for what its header takes from the request.
#[derive(Clone)]
pub struct Reply {
    pub kind: u16,
    body: Vec<u8>,
}

impl Reply {
    /// `start` has the fields of the struct that comes before any attribute.
    pub fn new(kind: u16, start: &[&[u8]]) -> Self {
        let mut body = Vec::new();
        append(&mut body, &start.concat());
        Self { kind, body }
    }

    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        let len = 4 + value.len() as u16;
        self.body.extend([len, kind].map(u16::to_ne_bytes).as_flattened());
        append(&mut self.body, value);
        self
    }

    pub fn with_u32(self, kind: u16, value: u32) -> Self {
        self.with(kind, &value.to_ne_bytes())
    }

    pub fn with_u64(self, kind: u16, value: u64) -> Self {
        self.with(kind, &value.to_ne_bytes())
    }

    pub fn with_text(self, kind: u16, text: &str) -> Self {
        self.with(kind, &[text.as_bytes(), &[0]].concat())
    }

    /// The value of an attribute that holds others.
    pub fn nest() -> Self {
        Self::new(0, &[])
    }

    pub fn with_nest(self, kind: u16, nest: &Self) -> Self {
        self.with(kind, &nest.body)
    }

    pub fn encode(&self, flags: c_int, sequence: u32, port: u32) -> Vec<u8> {
        let len = (HEADER_LEN + self.body.len()) as u32;
        let [kind, flags] = [self.kind, flags as u16].map(u16::to_ne_bytes);
        let [len, sequence, port] = [len, sequence, port].map(u32::to_ne_bytes);
        [&len[..], &kind, &flags, &sequence, &port, &self.body].concat()
    }
}
