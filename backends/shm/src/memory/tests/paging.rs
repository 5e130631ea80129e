use super::*;
use crate::memory::invalidations::CAPACITY;

fn invalidations(memory: &mut dyn HostMemory) -> Vec<(usize, usize)> {
    let mut ranges = Vec::new();
    memory.drain_invalidations(&mut |range| ranges.push((range.start, range.len)));
    ranges
}

alone! {
    fn every_way_to_lose_a_page_is_reported_once(memory) {
        let area = Area::filled(8, 1);
        let watch = memory.watch(area.range());
        area.page(0).advise(libc::MADV_DONTNEED);
        area.page(1).protect(PROT_READ);
        area.page(2).replace(2);
        area.page(3).unmap();
        area.page(5).remap(area.page(4), libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED).unwrap();
        area.page(6).advise(libc::MADV_FREE);
        area.page(7).advise(libc::MADV_WILLNEED);
        let expected: Vec<_> = (0..7).map(|index| (area.page(index).start, pages(1))).collect();
        assert_eq!(invalidations(memory), expected);
        drop(watch);
        area.page(7).unmap();
        assert_eq!(invalidations(memory), []);
    }

    fn a_full_queue_gives_up_every_page(memory) {
        let area = Area::filled(1, 1);
        let _watch = memory.watch(Span::pinned(0, usize::MAX));
        let mut after = |calls| {
            (0..calls).for_each(|_| area.advise(libc::MADV_DONTNEED));
            invalidations(memory)
        };
        assert_eq!(after(CAPACITY).len() as u64, CAPACITY);
        assert_eq!(after(CAPACITY + 1), [(0, usize::MAX)]);
        assert_eq!(after(1), [(area.start, area.len)]);
    }

    fn a_fault_gets_what_the_page_allows(memory) {
        let area = Area::untouched(1);
        let byte = area.part(9, 1).paged();
        let mut faults = || {
            let faults = [false, true].map(|writes| memory.fault(byte, writes).ok());
            (faults, memory.read(byte, &mut [0]).is_ok(), memory.write(&[1], byte).is_ok())
        };
        assert_eq!(faults(), ([Some(false), Some(true)], true, true));
        area.protect(PROT_READ);
        assert_eq!(faults(), ([Some(false), Some(false)], true, false));
        area.protect(libc::PROT_NONE);
        assert_eq!(faults(), ([None, None], false, false));
        area.unmap();
        assert_eq!(faults(), ([None, None], false, false));
    }

    fn the_cpu_has_the_pages_that_it_touched(memory) {
        let area = Area::untouched(2000);
        area.advise(libc::MADV_NOHUGEPAGE);
        [0, 2, 1500].into_iter().for_each(|index| area.page(index).fill(1));
        area.page(2).advise(libc::MADV_DONTNEED);
        let (range, mut parts) = (area.part(10, area.len - 10).paged(), Vec::new());
        memory
            .resident(range, &mut |part| parts.push((part.start - area.start, part.len)))
            .unwrap();
        assert_eq!(parts, [(10, pages(1) - 10), (pages(1500), pages(1))]);
        area.page(3).unmap();
        assert!(memory.resident(range, &mut |_| {}).is_err());
    }
}
