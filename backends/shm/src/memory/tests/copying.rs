use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use rustix::process::{Resource, Rlimit, getpid, getrlimit, setrlimit};

use super::*;
use crate::memory::kernel::Kernel;

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// The words of an area that is never unmapped.
fn words(area: Area) -> &'static [AtomicU64] {
    // SAFETY: it is aligned, and only the kernel writes it otherwise.
    unsafe { std::slice::from_raw_parts(area.pointer().cast(), area.len / 8) }
}

alone! {
    fn every_length_lands_whole_at_every_alignment(memory) {
        let area = Area::untouched(66);
        let pinned = area.pin(memory);
        for len in (0..20).chain([127, 128, 129, 1024, 1040, 4095, 4096, 4097, 100_001, pages(64)]) {
            for offset in pages(1) - 9..=pages(1) {
                area.fill(0xff);
                let (bytes, mut back) = (pattern(len), vec![0; len]);
                let span = Span { start: area.start + offset, len, ..pinned.span };
                memory.write(&bytes, span).unwrap();
                memory.read(span, &mut back).unwrap();
                assert!(back == bytes);
                assert!(
                    area.part(offset - 1, len + 2).bytes() == [&[0xff], &*bytes, &[0xff]].concat()
                );
            }
        }
    }

    fn a_read_that_meets_a_hole_goes_on_behind_it(memory) {
        let area = Area::filled(3, 1);
        let pinned = area.pin(memory);
        area.page(1).unmap_unseen();
        assert_eq!(pinned.runs(memory), [1, 0, 1]);
    }

    fn a_short_write_across_the_edge_of_a_hole_lands_up_to_there(memory) {
        let area = Area::filled(2, 1);
        let pinned = area.pin(memory);
        area.page(1).unmap_unseen();
        let span = Span { start: area.start + pages(1) - 15, len: 30, ..pinned.span };
        memory.write(&pattern(30), span).unwrap();
        assert_eq!(area.part(pages(1) - 15, 15).bytes(), pattern(15));
    }

    fn a_long_list_is_copied_in_order_around_void_spans(memory) {
        let area = Area::filled(1, 0);
        let pinned = area.pin(memory);
        let span = |index: usize| match index % 50 {
            7 => Span { start: 0, len: 3, backing: Backing::Void },
            _ => Span { start: area.start + 4000 - index * 4, len: 3, ..pinned.span },
        };
        let spans: Vec<Span> = (0..1000).map(span).collect();
        let (mut expected, mut back) = (pattern(3000), vec![0xff; 3000]);
        memory.scatter(&expected, &spans).unwrap();
        assert_eq!(area.part(3996, 8).bytes(), [3, 4, 5, 0, 0, 1, 2, 0]);
        expected.chunks_mut(3).skip(7).step_by(50).for_each(|void| void.fill(0));
        memory.gather(&spans, &mut back).unwrap();
        assert_eq!(back, expected);
    }

    fn a_copy_may_overlap(memory) {
        let area = Area::untouched(3);
        let (pinned, len) = (area.pin(memory), pages(2));
        let at = |offset| Span { start: area.start + offset, len, ..pinned.span };
        memory.write(&pattern(len), at(0)).unwrap();
        memory.copy(at(0), at(100)).unwrap();
        assert!(area.part(100, len).bytes() == pattern(len));
    }

    fn pinned_pages_that_go_unseen_read_as_zeros_and_swallow_writes(memory) {
        let (area, other) = (Area::filled(3, 1), Area::filled(3, 9));
        let (pinned, target) = (area.pin(memory), other.pin(memory));
        area.page(1).unmap_unseen();
        pinned.fill(memory, 2);
        assert_eq!(pinned.runs(memory), [2, 0, 2]);
        memory.copy(pinned.span, target.span).unwrap();
        assert_eq!(other.runs(), [2, 0, 2]);

        area.page(1).map(ANONYMOUS | libc::MAP_FIXED_NOREPLACE, -1).unwrap().fill(5);
        pinned.fill(memory, 3);
        assert_eq!((pinned.runs(memory), area.runs()), (vec![3, 0, 3], vec![3, 5, 3]));
    }

    fn a_copy_that_has_no_way_through_the_kernel_fails(memory) {
        let area = Area::filled(1, 1);
        let pinned = area.pin(memory);
        let registry = crate::memory::Registry::of_this_process();
        registry.state.lock().unwrap().copier.kernel = Kernel::new(getpid());
        if std::env::var(KERNEL).unwrap() != "restricted" {
            restrict_kernel();
        }
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
        assert!(memory.write(&vec![2; area.len], area.paged()).is_err());
        let is_bypassed = std::env::var(KERNEL).unwrap() == "bypassed" && cfg!(target_arch = "x86_64");
        assert_eq!(memory.write(&vec![2; area.len], pinned.span).is_ok(), is_bypassed);
        assert!(open(false).err().unwrap().to_string().contains("socket pair"));
        setrlimit(Resource::Nofile, limit).unwrap();
        pinned.fill(memory, 3);
        assert_eq!(area.runs(), [3]);
    }

    fn a_file_may_shrink_under_a_pin(memory) {
        let file = file_of(2);
        let pinned = Area::shared(&file).pin(memory);
        file.set_len(pages(1) as u64).unwrap();
        pinned.fill(memory, 2);
        assert_eq!(pinned.runs(memory), [2, 0]);
    }

    fn whoever_sees_the_last_word_sees_the_rest_and_no_word_is_torn(memory) {
        let area = Area::untouched(4);
        let (pinned, words) = (area.pin(memory), words(area));
        let is_done = AtomicBool::new(false);
        let value = |round: u64| round * 0x0001_0001_0001_0001;
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    let last = words[words.len() - 1].load(Ordering::Acquire);
                    assert_eq!(last, value(last & 0xffff));
                    assert!(words.iter().rev().all(|word| word.load(Ordering::Relaxed) >= last));
                }
            });
            for round in 1..2000 {
                // Not aligned like its target.
                let bytes = [&[0; 3], &*value(round).to_ne_bytes().repeat(words.len())].concat();
                memory.write(&bytes[3..], pinned.span).unwrap();
            }
            is_done.store(true, Ordering::Relaxed);
        });
    }
}
