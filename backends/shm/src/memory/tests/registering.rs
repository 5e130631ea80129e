use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

fn limit_locked_memory(bytes: usize) {
    let limit = Rlimit { current: Some(bytes as u64), ..getrlimit(Resource::Memlock) };
    setrlimit(Resource::Memlock, limit).unwrap();
}

alone! {
    fn only_pages_with_the_right_can_be_pinned(memory) {
        let area = Area::filled(3, 1);
        let mut refusals =
            |area: Area| [false, true].map(|writes| area.try_pin(memory, writes).err());
        assert_eq!(refusals(area), [None, None]);
        area.page(2).protect(PROT_READ);
        assert_eq!(refusals(area), [None, Some(Errno::EFAULT)]);
        area.page(2).protect(libc::PROT_NONE);
        assert_eq!(refusals(area), [Some(Errno::EFAULT); 2]);
        assert_eq!(refusals(area.part(1, pages(2) - 1)), [None, None]);
        assert_eq!(refusals(area.part(1, pages(2))), [Some(Errno::EFAULT); 2]);
        area.page(1).unmap();
        assert_eq!(refusals(area.part(0, pages(2))), [Some(Errno::EFAULT); 2]);
        assert_eq!(refusals(Area { start: 8, len: 8 }), [Some(Errno::EFAULT); 2]);
        assert_eq!(
            refusals(Area { start: usize::MAX - pages(8), len: 8 }),
            [Some(Errno::EFAULT); 2]
        );
        assert_eq!(refusals(Area { start: usize::MAX - 9, len: 8 }), [Some(Errno::EINVAL); 2]);
    }

    fn pages_past_the_end_of_their_file_cannot_be_pinned(memory) {
        let file = file_of(2);
        let area = Area::shared(&file);
        file.set_len(1).unwrap();
        assert_eq!(area.try_pin(memory, false).err(), Some(Errno::EFAULT));
    }

    fn pinning_faults_pages_in_and_keeps_their_bytes(memory) {
        let area = Area::untouched(3);
        area.page(1).fill(7);
        let _pinned = area.pin(memory);
        let mut resident = 0;
        memory.resident(area.paged(), &mut |part| resident += part.len).unwrap();
        assert_eq!((resident, area.runs()), (area.len, vec![0, 7, 0]));
    }

    fn the_limit_counts_whole_pages_for_each_registration(unlimited) {
        limit_locked_memory(pages(4) + 100);
        let (area, memory) = (Area::filled(5, 1), &mut *open(true).unwrap());
        let straddling = area.part(pages(1) - 1, 2);
        let (first, _second) = (straddling.pin(memory), straddling.pin(memory));
        assert_eq!(area.part(0, 1).try_pin(memory, true).err(), Some(Errno::ENOMEM));
        drop(first);
        assert_eq!(Area { start: 8, len: 8 }.try_pin(memory, true).err(), Some(Errno::EFAULT));
        let _on_demand = memory.watch(area.range());
        let _third = straddling.pin(memory);
        area.pin(unlimited);
        limit_locked_memory(0);
        assert_eq!(straddling.try_pin(memory, true).err(), Some(Errno::EPERM));
    }

    fn the_hooks_rest_once_nothing_is_registered(memory) {
        let area = Area::filled(1, 1);
        assert!(!calls::is_watching());
        let holds = (area.pin(memory), memory.watch(area.range()));
        assert!(calls::is_watching());
        drop(holds);
        assert!(!calls::is_watching());
    }

    fn a_child_starts_afresh_and_leaves_its_parent_alone(memory) {
        limit_locked_memory(pages(1));
        let area = Area::filled(1, 1);
        let pinned = area.pin(&mut *open(true).unwrap());
        let held = crate::memory::Registry::of_this_process().state.lock();
        // SAFETY: the only other thread waits for this one, and the child never returns.
        let status = unsafe {
            let child = libc::fork();
            if child == 0 {
                area.replace(2);
                let memory = &mut *open(true).unwrap();
                let filled = area.try_pin(memory, true).map(|pinned| pinned.fill(memory, 3));
                libc::_exit(c_int::from(filled.is_err() || area.runs() != [3]));
            }
            let mut status = -1;
            libc::waitpid(child, &mut status, 0);
            status
        };
        drop(held);
        assert_eq!((status, pinned.runs(memory)), (0, vec![1]));
        pinned.fill(memory, 4);
        assert_eq!(area.runs(), [4]);
    }

    fn a_dma_buf_is_its_file_while_that_lasts(memory) {
        assert_eq!(memory.map_file(-1, (0, 8), true).err().unwrap().errno(), Errno::EBADF);
        let file = file_of(1);
        let mapping = memory.map_file(file.as_raw_fd(), (0, pages(1)), true).unwrap();
        let span = Span { start: mapping.start(), len: 8, backing: Backing::File };
        memory.write(&[5; 8], span).unwrap();
        assert_eq!(Area::shared(&file).runs(), [5, 0]);
        file.set_len(0).unwrap();
        assert!(memory.write(&[5; 8], span).is_err());
    }
}
