//! Polling a CQ.

use verbsim_api::{Completion, CqHandle, Error, Result};

use super::SimContext;
use crate::fabric::world::World;
use crate::model::Queue;

/// Hands completions to a function.
pub(super) struct Each<'a>(pub &'a mut dyn FnMut(Completion));

impl Extend<Completion> for Each<'_> {
    fn extend<I: IntoIterator<Item = Completion>>(&mut self, completions: I) {
        completions.into_iter().for_each(&mut *self.0);
    }
}

impl SimContext {
    #[inline]
    pub(super) fn poll(
        &self,
        cq: CqHandle,
        max: usize,
        into: &mut impl Extend<Completion>,
    ) -> Result<usize> {
        let mut has_yielded = false;
        loop {
            let (count, is_in_vain) = match self.poll_once(cq, max, into) {
                Ok(found) => found,
                Err(error) => return self.poll_remains(error, (cq, max), into),
            };
            if !is_in_vain || std::mem::replace(&mut has_yielded, true) {
                return Ok(count);
            }
            // Meanwhile a peer may answer and then disconnect. A program that heard of the end
            // first would take its request for lost, so it looks once more.
            std::thread::yield_now();
        }
    }

    /// Says how many it found, and whether its thread should give up its core.
    #[inline]
    fn poll_once(
        &self,
        cq: CqHandle,
        max: usize,
        into: &mut impl Extend<Completion>,
    ) -> Result<(usize, bool)> {
        self.call("poll_cq", |world| {
            let count = self.take(world, cq, max, into)?;
            Ok((count, world.remote.is_some() && world.is_polling_in_vain(count > 0)))
        })
    }

    #[inline]
    fn take(
        &self,
        world: &mut World,
        cq: CqHandle,
        max: usize,
        into: &mut impl Extend<Completion>,
    ) -> Result<usize> {
        world.check_driver()?;
        let nic = self.nic as usize;
        let mut count = world.nics[nic].poll_cq(&mut world.io, cq, max, into)?;
        if count == 0 && world.remote.is_some() && world.help_poll() {
            count = world.nics[nic].poll_cq(&mut world.io, cq, max, into)?;
        }
        world.io.finish_poll(&world.nics);
        if count > 0 { world.note_activity() } else { world.idle() }.map(|()| count)
    }

    /// Does under one lock what a task would: polls, lets time pass until the CQ is ready, and polls
    /// again. Anything else that happens, and any failure, is left to a task.
    pub(super) fn try_wait(&self, cq: CqHandle) -> Result<Option<Completion>> {
        let is_ready =
            |world: &World| world.nics[self.nic as usize].is_ready(Queue::Cq(cq)).unwrap_or(true);
        self.shared.try_with(|world| {
            let mut next = None;
            let mut finds_none = |world: &mut World| {
                let into = &mut Each(&mut |completion| next = Some(completion));
                world.lost(self.nic, self.id).is_none()
                    && matches!(self.take(world, cq, 1, into), Ok(0))
            };
            if world.wakes_at_once() && finds_none(world) && world.run_until_it(is_ready) {
                finds_none(world);
            }
            next
        })
    }

    #[cold]
    fn poll_remains(
        &self,
        error: Error,
        (cq, max): (CqHandle, usize),
        into: &mut impl Extend<Completion>,
    ) -> Result<usize> {
        self.without_device(error, |lost| Some(lost.remains.poll(cq, max, into)))
    }
}
