use std::sync::atomic::{AtomicBool, Ordering};

use libc::{MREMAP_FIXED, MREMAP_MAYMOVE};

use super::*;
use crate::memory::Registry;

fn shelters() -> usize {
    Registry::of_this_process().state.lock().unwrap().pins.shelters.values().count()
}

/// Each leaves a page of 9s in the place of its argument.
const REPLACEMENTS: [fn(Area); 4] = [
    |page| page.replace(9),
    |page| {
        page.unmap();
        page.map(ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1).unwrap().fill(9);
    },
    |page| _ = Area::filled(1, 9).remap(page, MREMAP_MAYMOVE | MREMAP_FIXED).unwrap(),
    |page| {
        page.protect(libc::PROT_NONE);
        page.replace(9);
    },
];

fn discard(page: Area) {
    page.advise(libc::MADV_DONTNEED);
    assert_eq!(page.runs(), [0]);
    page.fill(9);
}

/// A block with a mapping of its own.
fn big_block(byte: u8) -> Area {
    let len = 1 << 20;
    // SAFETY: neither call has conditions.
    let block = unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 64 << 10);
        Area { start: libc::malloc(len).expose_provenance(), len }
    };
    block.fill(byte);
    block
}

alone! {
    fn the_device_keeps_private_pages_that_the_program_replaces(memory) {
        for replace in REPLACEMENTS.into_iter().chain([discard as fn(Area)]) {
            let area = Area::filled(3, 1);
            let (whole, middle) = (area.pin(memory), area.page(1).part(8, 8).pin(memory));
            replace(area.page(1));
            assert_eq!(whole.runs(memory), [1]);
            whole.fill(memory, 2);
            assert_eq!((area.runs(), middle.runs(memory)), (vec![2, 9, 2], vec![2]));
            assert_eq!(area.pin(memory).runs(memory), [2, 9, 2]);
            drop(whole);
            assert_eq!((middle.runs(memory), shelters()), (vec![2], 1));
            drop(middle);
            assert_eq!(shelters(), 0);
        }
    }

    fn shared_pages_stay_shared(memory) {
        for replace in REPLACEMENTS {
            let file = file_of(3);
            let (area, view) = (Area::shared(&file), Area::shared(&file));
            let pinned = area.pin(memory);
            replace(area.page(1));
            pinned.fill(memory, 2);
            assert_eq!((area.runs(), view.runs()), (vec![2, 9, 2], vec![2]));
            view.page(1).fill(3);
            assert_eq!(pinned.runs(memory), [2, 3, 2]);
        }
    }

    fn one_call_may_take_mappings_of_several_kinds(memory) {
        let (area, file) = (Area::filled(4, 1), file_of(1));
        area.page(1).map(MAP_SHARED | MAP_FIXED, file.as_raw_fd()).unwrap().fill(2);
        area.page(2).map(MAP_PRIVATE | MAP_FIXED, file.as_raw_fd()).unwrap().fill(3);
        let pinned = area.pin(memory);
        area.unmap();
        assert_eq!(pinned.runs(memory), [1, 2, 3, 1]);
        Area::shared(&file).fill(4);
        assert_eq!(pinned.runs(memory), [1, 4, 3, 1]);
    }

    fn shared_pages_go_only_when_their_file_drops_them(memory) {
        let area = Area::shared(&file_of(1));
        let pinned = area.pin(memory);
        area.advise(libc::MADV_DONTNEED);
        pinned.fill(memory, 2);
        assert_eq!(area.runs(), [2]);
        area.advise(libc::MADV_REMOVE);
        assert_eq!((area.runs(), pinned.runs(memory)), (vec![0], vec![2]));
    }

    fn a_call_that_fails_changes_nothing_and_keeps_its_errno(memory) {
        let area = Area::filled(2, 1);
        let pinned = area.pin(memory);
        assert!(area.map(MAP_PRIVATE | MAP_FIXED, -1).is_none());
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EBADF));
        assert!(area.remap(area.page(1), MREMAP_MAYMOVE | MREMAP_FIXED).is_none());
        assert_eq!((area.runs(), shelters()), (vec![1], 0));
        pinned.fill(memory, 2);
        assert_eq!(area.runs(), [2]);
    }

    fn the_device_follows_pages_that_move(memory) {
        for area in [Area::untouched(3), Area::shared(&file_of(3))] {
            let (pinned, target) = (area.pin(memory), Area::untouched(2));
            pinned.fill(memory, 1);
            let moved = area.remap(target, MREMAP_MAYMOVE | MREMAP_FIXED).unwrap();
            area.replace(9);
            moved.fill(2);
            assert_eq!(pinned.runs(memory), [2, 1]);
            moved.remap(moved.page(0), 0).unwrap();
            moved.page(1).replace(8);
            assert_eq!(pinned.runs(memory), [2, 1]);
            pinned.fill(memory, 3);
            assert_eq!((area.runs(), moved.runs()), (vec![9], vec![3, 8]));
        }
    }

    fn a_write_during_a_move_is_not_lost(memory) {
        let (area, target) = (Area::filled(2, 1), Area::untouched(2));
        let (pinned, flags) = (area.pin(memory), MREMAP_MAYMOVE | MREMAP_FIXED);
        let (old, new) = ((area.pointer(), area.len), (target.pointer(), target.len));
        // SAFETY: the addresses are the test's own.
        unsafe {
            calls::mremap(old, new, flags, || {
                let moved = libc::mremap(old.0, old.1, new.1, flags, new.0);
                pinned.fill(memory, 2);
                moved
            });
        }
        assert_eq!(target.runs(), [2]);
    }

    fn protection_does_not_stop_the_device(memory) {
        for area in [Area::untouched(3), Area::shared(&file_of(3))] {
            let pinned = area.pin(memory);
            area.page(1).protect(PROT_READ);
            pinned.fill(memory, 2);
            assert_eq!(area.runs(), [2]);
            area.protect(libc::PROT_NONE);
            assert_eq!(pinned.runs(memory), [2]);
            pinned.fill(memory, 3);
            area.protect(READ_WRITE);
            assert_eq!(area.runs(), [3]);
        }
    }

    fn a_detached_segment_stays_shared(memory) {
        let len = pages(2);
        // SAFETY: the segment is the test's own.
        let (pinned, view) = unsafe {
            let id = libc::shmget(libc::IPC_PRIVATE, len, 0o600);
            let attach = || Area { start: libc::shmat(id, pointer(0), 0).expose_provenance(), len };
            let (area, view) = (attach(), attach());
            assert_eq!(libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()), 0);
            let pinned = area.pin(memory);
            assert_eq!(calls::shmdt(area.pointer(), || libc::shmdt(area.pointer())), 0);
            (pinned, view)
        };
        pinned.fill(memory, 2);
        assert_eq!(view.runs(), [2]);
    }

    fn the_device_keeps_a_big_block_that_is_freed(memory) {
        let block = big_block(1);
        let pinned = block.pin(memory);
        // SAFETY: the block is glibc's.
        unsafe { calls::free(block.pointer(), || libc::free(block.pointer())) };
        assert_eq!(block.try_pin(memory, false).err(), Some(Errno::EFAULT));
        let next = big_block(9);
        assert_eq!(pinned.runs(memory), [1]);
        pinned.fill(memory, 2);
        assert_eq!(next.runs(), [9]);
    }

    fn the_device_follows_a_big_block_that_grows(memory) {
        let (block, size) = (big_block(1), 64 << 20);
        let pinned = block.pin(memory);
        // SAFETY: the block is glibc's.
        let grown = unsafe {
            let grown = calls::realloc(block.pointer(), size, || {
                pinned.fill(memory, 2);
                libc::realloc(block.pointer(), size)
            });
            assert!(libc::malloc_usable_size(grown) >= size);
            Area { start: grown.expose_provenance(), ..block }
        };
        assert_eq!(grown.runs(), [2]);
        pinned.fill(memory, 3);
        assert_eq!(grown.runs(), [3]);
    }

    fn a_busy_device_never_touches_a_new_mapping(memory) {
        for replace in REPLACEMENTS.repeat(25) {
            let (page, is_done) = (Area::filled(1, 1), AtomicBool::new(false));
            let pinned = page.pin(memory);
            std::thread::scope(|scope| {
                let (span, is_done, memory) = (pinned.span, &is_done, &mut *memory);
                scope.spawn(move || {
                    while !is_done.load(Ordering::Relaxed) {
                        memory.write(&[2; 64], Span { len: 64, ..span }).unwrap();
                    }
                });
                while page.part(0, 1).runs() != [2] {
                    std::thread::yield_now();
                }
                replace(page);
                is_done.store(true, Ordering::Relaxed);
            });
            assert_eq!((page.runs(), pinned.runs(memory)), (vec![9], vec![2, 1]));
        }
    }

    fn a_handler_that_interrupts_a_copy_does_not_hang(memory) {
        let area = Area::filled(1, 1);
        let pinned = area.pin(memory);
        let copy = Registry::of_this_process().state.lock();
        area.unmap();
        drop(copy);
        assert_eq!(pinned.runs(memory), [0]);
    }
}
