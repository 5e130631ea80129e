//! Reading directories. One that has simulated paths directly in it, such as `/sys/class/net`, gives
//! those after its own.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

use libc::{AT_FDCWD, DIR, dirent};
use verbsim_shm::machine::{Kind, Machine};

use super::path::{self, Buffer};
use super::route::{locate, may_be_simulated, routed};
use super::whereabouts::is_near;
use crate::discovery::quietly;
use crate::entry::c_text;

/// The streams that have additions. It has no lock, which a `fork` could catch. Any more at once go
/// without theirs.
static STREAMS: [Slot; 256] = [const { Slot::new() }; _];
static STREAM_COUNT: AtomicUsize = AtomicUsize::new(0);

struct Slot {
    stream: AtomicPtr<DIR>,
    additions: AtomicPtr<Additions>,
}

struct Additions {
    entries: Vec<dirent>,
    /// How many of them have been given.
    given: AtomicUsize,
}

impl Slot {
    const fn new() -> Self {
        Self { stream: AtomicPtr::new(null_mut()), additions: AtomicPtr::new(null_mut()) }
    }

    #[inline]
    fn of(stream: *mut DIR) -> Option<&'static Self> {
        if STREAM_COUNT.load(SeqCst) == 0 || stream.is_null() {
            return None;
        }
        STREAMS.iter().find(|slot| slot.stream.load(SeqCst) == stream)
    }
}

/// # Safety
///
/// The stream must stay open while the result is used.
#[inline]
unsafe fn additions_of<'a>(stream: *mut DIR) -> Option<&'a Additions> {
    // SAFETY: they are freed only when it is closed.
    Slot::of(stream).and_then(|slot| unsafe { slot.additions.load(SeqCst).as_ref() })
}

fn entries_in(directory: &[u8]) -> Option<Vec<dirent>> {
    let mounts = Machine::current()?.mounts.iter().zip(1..);
    let entries = mounts.filter_map(|(mount, number)| {
        let (_, name) = mount.path.rsplit_once('/').filter(|it| it.0.as_bytes() == directory)?;
        let d_type = match mount.kind {
            Kind::Directory => libc::DT_DIR,
            Kind::Link => libc::DT_LNK,
            Kind::Node(..) => libc::DT_CHR,
        };
        let d_reclen = size_of::<dirent>() as u16;
        Some(dirent { d_ino: number, d_off: 0, d_reclen, d_type, d_name: c_text(name) })
    });
    Some(entries.collect())
}

/// Notes the additions of a stream that has just been opened.
#[cold]
#[inline(never)]
fn adopt(stream: *mut DIR) -> Option<()> {
    let mut buffer = Buffer::new();
    // SAFETY: it is open.
    locate(&mut buffer, unsafe { libc::dirfd(stream) })?;
    let directory = Some(buffer.as_bytes()).filter(|it| path::is_near_a_place(it))?;
    let entries = entries_in(directory).filter(|entries| !entries.is_empty())?;
    let takes =
        |slot: &&Slot| slot.stream.compare_exchange(null_mut(), stream, SeqCst, SeqCst).is_ok();
    let additions = Box::new(Additions { entries, given: AtomicUsize::new(0) });
    STREAMS.iter().find(takes)?.additions.store(Box::into_raw(additions), SeqCst);
    STREAM_COUNT.fetch_add(1, SeqCst);
    Some(())
}

fn opened(stream: *mut DIR, may_have_additions: bool) -> *mut DIR {
    if may_have_additions && !stream.is_null() {
        quietly(|| adopt(stream));
    }
    stream
}

/// # Safety
///
/// The stream must be open, and `next` must read it.
#[inline]
unsafe fn read(stream: *mut DIR, next: impl Fn() -> *mut dirent) -> *mut dirent {
    // SAFETY: the caller's promise. An entry's name ends with a zero, and may be shorter than its type.
    unsafe {
        let Some(Additions { entries, given }) = additions_of(stream) else { return next() };
        let name = |entry: *const dirent| CStr::from_ptr((&raw const (*entry).d_name).cast());
        loop {
            let real = next();
            if real.is_null() {
                let added = entries.get(given.fetch_add(1, SeqCst));
                return added.map_or(null_mut(), |entry| std::ptr::from_ref(entry).cast_mut());
            }
            if entries.iter().all(|entry| name(entry) != name(real)) {
                return real;
            }
        }
    }
}

/// # Safety
///
/// The stream must be open.
unsafe fn start_again(stream: *mut DIR) {
    // SAFETY: the caller's promise.
    unsafe { additions_of(stream) }.inspect(|additions| additions.given.store(0, SeqCst));
}

/// # Safety
///
/// The stream must not be used again.
unsafe fn forget(stream: *mut DIR) {
    if let Some(slot) = Slot::of(stream) {
        // SAFETY: the slot has owned them since `adopt`.
        drop(unsafe { Box::from_raw(slot.additions.swap(null_mut(), SeqCst)) });
        slot.stream.store(null_mut(), SeqCst);
        STREAM_COUNT.fetch_sub(1, SeqCst);
    }
}

interpose! {
    fn opendir(path: *const c_char) -> *mut DIR,
    |next| opened(routed(AT_FDCWD, path, |route| next(route.path)), may_be_simulated(path));

    fn fdopendir(directory: c_int) -> *mut DIR,
    |next| opened(next(directory), is_near());

    fn readdir(stream: *mut DIR) -> *mut dirent,
    |next| read(stream, || next(stream));

    fn readdir64(stream: *mut DIR) -> *mut dirent,
    |next| read(stream, || next(stream));

    fn rewinddir(stream: *mut DIR) -> (),
    |next| {
        start_again(stream);
        next(stream)
    };

    fn seekdir(stream: *mut DIR, place: c_long) -> (),
    |next| {
        start_again(stream);
        next(stream, place)
    };

    fn closedir(stream: *mut DIR) -> c_int,
    |next| {
        forget(stream);
        next(stream)
    };
}
