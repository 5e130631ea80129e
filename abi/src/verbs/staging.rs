//! Send requests on their way from C to the model.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use verbsim_api::{Payload, Result, SendFlags, SgList, Sge, Wr};

use crate::c::{self, ibv_sge};
use crate::entry::{given_slice, invalid};

#[inline]
pub fn flags_from_c(flags: u32) -> SendFlags {
    SendFlags::from_bits_retain(flags & !c::IBV_SEND_INLINE)
}

/// A count above `most` may be anything, so those entries are not read. The model gets a list that
/// is too long in their place, and refuses it in the device's way.
///
/// # Safety
///
/// The caller's promise, for the entries.
#[inline]
pub unsafe fn sges_from_c(sges: *const ibv_sge, count: usize, most: u32) -> Result<SgList> {
    if count > most as usize {
        return Ok((0..=most).map(|_| Sge::default()).collect());
    }
    // SAFETY: the caller's promise; an `Sge` is laid out as C's.
    unsafe { given_slice(sges.cast::<Sge>(), count) }.map(SgList::from)
}

/// A TSO request's copied header, and its segment size.
pub struct Header(Range<usize>, u16);

enum Copied {
    Payload(Range<usize>),
    Header(Header),
}

/// Its room is kept from one post to the next.
#[derive(Default)]
pub struct Sends {
    requests: Vec<Wr<'static>>,
    /// Inline data and headers. Requests point into it only during a post, as it may move.
    bytes: Vec<u8>,
    /// By the index of their requests.
    copies: Vec<(usize, Copied)>,
}

impl Sends {
    #[inline]
    pub fn push(&mut self, request: Wr<'static>, header: Option<Header>) {
        self.copies.extend(header.map(|header| (self.requests.len(), Copied::Header(header))));
        self.requests.push(request);
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn last(&mut self) -> Result<&mut Wr<'static>> {
        self.requests.last_mut().ok_or_else(|| invalid("a setter came before any operation"))
    }

    /// Copies pieces, each an address and a length. As in [`sges_from_c`], too much is not read.
    ///
    /// # Safety
    ///
    /// The caller's promise, for the pieces.
    #[inline]
    pub unsafe fn copy(
        &mut self,
        pieces: impl Iterator<Item = (usize, usize)> + Clone,
        most: u32,
    ) -> Result<Range<usize>> {
        let (start, most) = (self.bytes.len(), most as usize);
        if pieces.clone().fold(0, |sum: usize, (_, len)| sum.saturating_add(len)) > most {
            self.bytes.resize(start + most + 1, 0);
        } else {
            for (address, len) in pieces {
                // SAFETY: the caller's promise.
                let piece = unsafe { given_slice(ptr::with_exposed_provenance(address), len) }?;
                self.bytes.extend_from_slice(piece);
            }
        }
        Ok(start..self.bytes.len())
    }

    /// # Safety
    ///
    /// The caller's promise, for the header.
    pub unsafe fn copy_header(&mut self, start: *mut c_void, len: u16, mss: u16) -> Result<Header> {
        let pieces = [(start.expose_provenance(), len.into())].into_iter();
        // SAFETY: the caller's promise.
        Ok(Header(unsafe { self.copy(pieces, len.into()) }?, mss))
    }

    /// Makes copied bytes the last request's payload.
    #[inline]
    pub fn set_inline(&mut self, bytes: Range<usize>) -> Result<()> {
        self.last()?;
        self.copies.push((self.requests.len() - 1, Copied::Payload(bytes)));
        Ok(())
    }

    /// Hands the requests to `post`, and forgets them.
    #[inline]
    pub fn post<T>(&mut self, post: impl FnOnce(&[Wr<'_>]) -> T) -> T {
        // SAFETY: the bytes stay as they are until the requests have been drained.
        let bytes: &'static [u8] = unsafe { &*ptr::from_ref(self.bytes.as_slice()) };
        for (index, copied) in self.copies.drain(..) {
            let request = &mut self.requests[index];
            match copied {
                Copied::Payload(range) => request.payload = Payload::Inline(&bytes[range]),
                Copied::Header(Header(range, mss)) => {
                    request.operands = Wr::tso(&bytes[range], SgList::empty(), mss).operands;
                }
            }
        }
        let posted = post(self.requests.drain(..).as_slice());
        self.bytes.clear();
        posted
    }
}
