//! The kinds of verb: how each takes the fabric's lock, meets faults, and lets time pass.

use verbsim_api::{PostError, QpHandle, Result};

use super::SimContext;
use crate::fabric::faults::Posted;
use crate::fabric::network::Network;
use crate::fabric::world::World;
use crate::model::{Io, Late, Nic};

impl SimContext {
    #[inline]
    pub(super) fn call<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        self.call_on(call, None, work)
    }

    /// The same, with the QP that a fault may be aimed at.
    #[inline]
    pub(super) fn call_on<T>(
        &self,
        call: &'static str,
        qp: Option<QpHandle>,
        work: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        let work = |world: &mut World| {
            let done = world.admit_call(self.nic, call, qp).and_then(|()| work(world));
            done.inspect_err(|error| world.record_failed_call(self.nic, call, error))
        };
        self.shared
            .try_with(|world| self.unless_lost(world, call, work))
            .flatten()
            .map_err(|error| error.in_call(call))
    }

    #[inline]
    pub(super) fn may_stall(&self, before: Late) {
        if self.is_unkind {
            self.shared.stall(before);
        }
    }

    pub(super) fn nic<'a>(&self, world: &'a mut World) -> &'a mut Nic {
        &mut world.nics[self.nic as usize]
    }

    /// A verb that takes no time.
    pub(super) fn instant<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| work(self.nic(world)))
    }

    /// The same, for one that needs the model's surroundings.
    pub(super) fn instant_with_io<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic, &mut Io) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| work(&mut world.nics[self.nic as usize], &mut world.io))
    }

    /// A verb that takes a QP or SRQ number.
    pub(super) fn numbered<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| world.provide_number(self.nic).and_then(|()| work(self.nic(world))))
    }

    /// A verb that can race with posted work. Any thread may call one, so that handles drop anywhere.
    pub(super) fn slow<T>(
        &self,
        call: &'static str,
        work: impl FnOnce(&mut Nic, &mut Io, &Network) -> Result<T>,
    ) -> Result<T> {
        self.slow_on(call, None, work)
    }

    pub(super) fn slow_on<T>(
        &self,
        call: &'static str,
        qp: Option<QpHandle>,
        work: impl FnOnce(&mut Nic, &mut Io, &Network) -> Result<T>,
    ) -> Result<T> {
        self.may_stall(Late::Kernel);
        self.call_on(call, qp, |world| {
            world.pass_through_kernel();
            work(&mut world.nics[self.nic as usize], &mut world.io, &world.network)
        })
    }

    /// A verb that a program may spin on. Time moves unless `is_news` says that it found something.
    pub(super) fn look<T>(
        &self,
        call: &'static str,
        is_news: fn(&T) -> bool,
        work: impl FnOnce(&mut Nic) -> Result<T>,
    ) -> Result<T> {
        self.call(call, |world| {
            world.check_driver()?;
            world.drain();
            let found = work(self.nic(world))?;
            if is_news(&found) { world.note_activity() } else { world.idle() }.map(|()| found)
        })
    }

    /// What has reached a queue that `is_starved` of receives must not find those that come later.
    pub(super) fn post<R: Posted>(
        &self,
        (call, qp): (&'static str, Option<QpHandle>),
        requests: &[R],
        is_starved: impl FnOnce(&Nic) -> bool,
        work: impl FnOnce(&mut Nic, &mut Io, &[R]) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        self.may_stall(Late::Post);
        let posted = self.shared.try_with(|world| {
            world.note_activity().map_err(|error| PostError::new(0, error))?;
            if world.remote.is_some() && is_starved(self.nic(world)) {
                world.drain();
            }
            world.check_not_lost(self.nic, self.id).map_err(|error| PostError::new(0, error))?;
            let admitted = world.admit_post((self.nic, call, qp), requests);
            let (nic, io) = (&mut world.nics[self.nic as usize], &mut world.io);
            let posted = match admitted {
                Ok(()) => work(nic, io, requests),
                // A batch is posted whole or not at all.
                Err(failed) if failed.index() == 0 || call == "post_batch" => Err(failed),
                Err(failed) => work(nic, io, &requests[..failed.index()]).and(Err(failed)),
            };
            posted.inspect_err(|failed| world.record_failed_call(self.nic, call, failed.error()))
        });
        let posted = posted.map_err(|error| PostError::new(0, error)).flatten();
        posted.map_err(|failed| failed.map_error(|error| error.in_call(call)))
    }
}
