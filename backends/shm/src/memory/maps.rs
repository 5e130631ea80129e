//! This process's mappings, read without allocating.

use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Area {
    pub range: Range<usize>,
    pub is_shared: bool,
    /// Where it starts in its file.
    pub offset: usize,
    pub inode: u64,
}

/// The mappings, in ascending order.
pub(super) struct Maps {
    file: OwnedFd,
    /// Small, since a hook may run on a signal's stack.
    buffer: [u8; 1024],
    unread: Range<usize>,
}

impl Maps {
    pub fn open() -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(c"/proc/thread-self/maps", flags, Mode::empty()).ok()?;
        Some(Self { file, buffer: [0; _], unread: 0..0 })
    }

    fn next_byte(&mut self) -> Option<u8> {
        if self.unread.is_empty() {
            self.unread = 0..rustix::io::read(&self.file, &mut self.buffer[..]).ok()?;
        }
        self.unread.next().map(|index| self.buffer[index])
    }
}

impl Iterator for Maps {
    type Item = Area;

    fn next(&mut self) -> Option<Area> {
        // Spaces end the inode, and the name after it is not needed.
        let (mut line, mut len) = ([b' '; 96], 0);
        loop {
            match (self.next_byte()?, line.get_mut(len)) {
                (b'\n', _) => return parse(&line),
                (byte, Some(slot)) => *slot = byte,
                (_, None) => {}
            }
            len += 1;
        }
    }
}

fn parse(line: &[u8]) -> Option<Area> {
    let mut fields = line.split(|&byte| byte == b' ').map_while(|field| str::from_utf8(field).ok());
    let hex = |digits| usize::from_str_radix(digits, 16).ok();
    let (start, end) = fields.next()?.split_once('-')?;
    let is_shared = fields.next()?.ends_with('s');
    let offset = hex(fields.next()?)?;
    let inode = fields.nth(1)?.parse().ok()?;
    Some(Area { range: hex(start)?..hex(end)?, is_shared, offset, inode })
}

/// What `shmdt` would unmap.
pub(super) fn segment_at(start: usize) -> Option<Range<usize>> {
    let mut parts = Maps::open()?
        .filter(|area| area.is_shared && area.range.start.checked_sub(start) == Some(area.offset));
    let first = parts.next()?;
    let last = parts.filter(|area| area.inode == first.inode).last();
    Some(first.range.start..last.unwrap_or(first).range.end)
}
