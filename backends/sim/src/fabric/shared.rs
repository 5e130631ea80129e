//! The fabric's lock, and how its time passes in each mode.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use verbsim_api::{Errno, Error, Result, WatchId, park_until_done};

use super::FabricBuilder;
use super::pace::Pace;
use super::watchers::Awaited;
use super::world::World;
use crate::model::{LATENCY, Time};
use crate::random::{Purpose, Stream};

/// A poll that finds nothing moves virtual time by a step that doubles between these.
const FIRST_IDLE_STEP: Duration = Duration::from_nanos(100);
const LAST_IDLE_STEP: Duration = Duration::from_micros(10);
/// A task that only yields must not stop the clock for those that sleep.
const YIELDS_PER_IDLE_STEP: u32 = 16;
/// The most events that one call handles to catch up with the wall clock.
const CATCH_UP_EVENTS: usize = 256;
/// How often a thread that always has work gives up its core for those that wait for the lock.
const YIELDS_FOR_WAITERS: usize = 64;

pub(super) enum Clock {
    Virtual(VirtualClock),
    Wall(WallClock),
}

pub(super) struct VirtualClock {
    budget: Duration,
    /// The one thread that may move time.
    driver: Option<u64>,
    /// How many `block_on` calls are running.
    blocked: usize,
    idle_step: Duration,
    verb_durations: Stream,
}

/// Model time follows the wall clock, and each event is handled as of its own time. So a process
/// that was descheduled sees no spurious timeout.
pub(super) struct WallClock {
    pub pace: Pace,
    /// The wall clock when the lock was taken.
    pub last_reading: Time,
    /// When the background thread will wake by itself.
    pub wakes_at: Option<Time>,
    is_closed: bool,
}

impl WallClock {
    fn new(pace: Pace) -> Self {
        Self { pace, last_reading: pace.now(), wakes_at: None, is_closed: false }
    }
}

/// Takes a lock, whether or not a holder has panicked.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The locks are std's, which keep no table of their own that a `fork` could catch locked.
struct Locked {
    world: Mutex<World>,
    /// The threads that wait for `world`.
    waiters: AtomicUsize,
    has_earlier_event: Condvar,
}

/// Shared by everything that users hold. The background thread holds only what is inside, and so
/// ends with the last of those.
pub(super) struct Shared(Arc<Locked>);

impl Shared {
    fn new(world: World) -> Arc<Self> {
        Arc::new(Self(Arc::new(Locked {
            world: Mutex::new(world),
            waiters: AtomicUsize::new(0),
            has_earlier_event: Condvar::new(),
        })))
    }

    pub fn seeded(settings: &FabricBuilder) -> Arc<Self> {
        let clock = VirtualClock {
            budget: settings.time_budget,
            driver: None,
            blocked: 0,
            idle_step: FIRST_IDLE_STEP,
            verb_durations: Stream::new(settings.seed, Purpose::VerbDurations),
        };
        Self::new(World::new(settings, Clock::Virtual(clock)))
    }

    /// A fabric on the wall clock, whose thread is the caller's to provide.
    pub fn undriven(settings: &FabricBuilder, age: Duration) -> Arc<Self> {
        let clock = WallClock::new(Pace::new(age, settings.time_scale));
        Self::new(World::new(settings, Clock::Wall(clock)))
    }

    pub fn threaded(settings: &FabricBuilder) -> Result<Arc<Self>> {
        let shared = Self::undriven(settings, Duration::ZERO);
        let locked = Arc::clone(&shared.0);
        thread::Builder::new().name("verbsim-fabric".into()).spawn(move || locked.keep_time())?;
        Ok(shared)
    }

    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut World) -> R) -> R {
        let inside = Inside::enter();
        let mut world = self.0.lock();
        let is_timed = matches!(world.clock, Clock::Wall(_));
        if is_timed {
            world.catch_up();
        }
        let result = work(&mut world);
        world.settle();
        if is_timed {
            self.0.hand_over(&mut world);
        }
        if !world.watchers.woken.is_empty() {
            unlock_and_wake(world, inside);
        }
        result
    }

    /// The same for a call that a C program's signal handler may make in the middle of another.
    #[inline]
    pub fn try_with<R>(&self, work: impl FnOnce(&mut World) -> R) -> Result<R> {
        match IS_INSIDE.get() {
            true => {
                Err(Error::new(Errno::EDEADLK, "it has interrupted another verb on its thread"))
            }
            false => Ok(self.with(work)),
        }
    }

    pub fn let_others_in(&self) {
        self.0.let_others_in();
    }

    /// Starts a watch. `left` says what is left to wait for, if anything is.
    pub fn watch(
        &self,
        waker: Waker,
        left: impl FnOnce(&mut World) -> Result<Option<Awaited>>,
    ) -> Result<WatchId> {
        // A refused waker comes back out, to be dropped after the lock is released.
        let watched = self.try_with(|world| {
            let awaited = match world.runs_while_tasks_sleep() {
                true => world.check_driver().and_then(|()| left(world)),
                false => world.idle().map(|()| None),
            };
            match awaited {
                Ok(awaited) => Ok(world.watchers.add(awaited, waker)),
                Err(error) => Err((error, waker)),
            }
        })?;
        watched.map_err(|(error, _)| error.in_call("wait"))
    }

    pub fn block_on(&self, mut task: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        let Some(_blocked) = Blocked::enter(self)? else {
            park_until_done(task);
            return Ok(());
        };
        let (flag, waker) =
            SPARE_FLAG.try_with(Cell::take).ok().flatten().unwrap_or_else(WakeFlag::with_waker);
        flag.0.store(false, Ordering::Relaxed);
        let mut yields = 0;
        while task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
            yields += 1;
            if yields == YIELDS_PER_IDLE_STEP {
                yields = 0;
                self.with(World::idle)?;
            }
            while !flag.0.swap(false, Ordering::Acquire) {
                yields = 0;
                self.with(World::run_until_a_wake)?;
            }
        }
        // A clone that is left somewhere must not wake a later task.
        if Arc::strong_count(&flag) == 2 {
            _ = SPARE_FLAG.try_with(|spare| spare.set(Some((flag, waker))));
        }
        Ok(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Clock::Wall(clock) = &mut self.0.lock().clock {
            clock.is_closed = true;
        }
        self.0.has_earlier_event.notify_one();
    }
}

fn unlock_and_wake(mut world: MutexGuard<'_, World>, inside: Inside) {
    let woken = std::mem::take(&mut world.watchers.woken);
    drop((world, inside));
    woken.into_iter().for_each(Waker::wake);
}

impl Locked {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, World> {
        match self.world.try_lock() {
            Ok(world) => world,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => self.wait_for_lock(),
        }
    }

    #[cold]
    fn wait_for_lock(&self) -> MutexGuard<'_, World> {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let world = lock(&self.world);
        self.waiters.fetch_sub(1, Ordering::Relaxed);
        world
    }

    /// Ends a call on the wall clock: what is not due yet is left to the background thread.
    fn hand_over(&self, world: &mut World) {
        world.hurry();
        if world.has_event_before_wake_up() {
            match &mut world.remote {
                Some(remote) => remote.wake_thread(),
                None => self.has_earlier_event.notify_one(),
            }
        }
    }

    /// The lock is not fair, so a thread that always has more to do would keep it.
    fn let_others_in(&self) {
        let is_wanted = |_: &usize| self.waiters.load(Ordering::Relaxed) > 0;
        (0..YIELDS_FOR_WAITERS).take_while(is_wanted).for_each(|_| thread::yield_now());
    }

    /// The background thread of a threaded fabric.
    fn keep_time(&self) {
        let mut world = self.lock();
        loop {
            world.catch_up();
            let woken = std::mem::take(&mut world.watchers.woken);
            drop(world);
            woken.into_iter().for_each(Waker::wake);
            self.let_others_in();
            world = self.lock();
            let next = world.next_event();
            let Clock::Wall(clock @ WallClock { is_closed: false, .. }) = &mut world.clock else {
                return;
            };
            clock.wakes_at = next;
            let rest =
                next.map_or(Duration::MAX, |next| clock.pace.wall_span(clock.pace.now(), next));
            let waited = self.has_earlier_event.wait_timeout(world, rest);
            world = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

/// Marks a thread that holds a fabric's lock, or is about to.
struct Inside;

impl Inside {
    fn enter() -> Self {
        IS_INSIDE.set(true);
        Self
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        IS_INSIDE.set(false);
    }
}

struct WakeFlag(AtomicBool);

thread_local! {
    /// That of the thread's last wait, so that the next allocates none.
    static SPARE_FLAG: Cell<Option<(Arc<WakeFlag>, Waker)>> = const { Cell::new(None) };
}

impl WakeFlag {
    fn with_waker() -> (Arc<Self>, Waker) {
        let flag = Arc::new(Self(AtomicBool::new(false)));
        (Arc::clone(&flag), flag.into())
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

/// Marks a seeded fabric as driven by `block_on`, even if the task panics.
struct Blocked<'a>(&'a Shared);

impl<'a> Blocked<'a> {
    fn enter(shared: &'a Shared) -> Result<Option<Self>> {
        let is_seeded =
            shared.with(|world| Ok::<_, Error>(world.driven()?.map(|clock| clock.blocked += 1)))?;
        Ok(is_seeded.map(|()| Self(shared)))
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        if let Clock::Virtual(clock) = &mut self.0.0.lock().clock {
            clock.blocked -= 1;
        }
    }
}

fn this_thread() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    thread_local!(static ID: u64 = LAST.fetch_add(1, Ordering::Relaxed));
    ID.with(|id| *id)
}

impl World {
    fn catch_up(&mut self) {
        let Clock::Wall(clock) = &mut self.clock else { return };
        let now = clock.pace.now();
        clock.last_reading = now;
        let nics = &mut self.nics;
        self.io.memory.drain_invalidations(&mut |range| {
            nics.iter_mut().for_each(|nic| nic.invalidate(range));
        });
        if self.remote.is_some() {
            self.catch_up_node(now);
        } else if !(0..CATCH_UP_EVENTS).all(|_| self.step(now)) {
            self.io.now = self.io.now.max(now);
        } else if let Clock::Wall(clock) = &mut self.clock {
            // The model is slower than the traffic. Its clock slips, or the debt would only grow.
            clock.pace.slip_to(self.io.now);
        }
    }

    /// For a span that is about processes and not about the model, and so ignores the time scale.
    pub fn unscaled(&self, span: Duration) -> Duration {
        match &self.clock {
            Clock::Wall(clock) => clock.pace.model_span(span),
            Clock::Virtual(_) => span,
        }
    }

    fn has_event_before_wake_up(&mut self) -> bool {
        let Clock::Wall(WallClock { wakes_at, .. }) = self.clock else { return false };
        let deadline = |at: Time| self.remote.as_ref().map_or(at, |node| node.thread_deadline(at));
        let earlier =
            self.next_event().map(deadline).filter(|next| wakes_at.is_none_or(|at| *next < at));
        if let (Clock::Wall(clock), Some(_)) = (&mut self.clock, earlier) {
            clock.wakes_at = earlier;
        }
        earlier.is_some()
    }

    /// The virtual clock, if there is one. The first thread to ask becomes its driver.
    #[inline]
    fn driven(&mut self) -> Result<Option<&mut VirtualClock>> {
        let Clock::Virtual(clock) = &mut self.clock else { return Ok(None) };
        let thread = this_thread();
        if *clock.driver.get_or_insert(thread) != thread {
            return Err(Error::new(
                Errno::EPERM,
                "another thread drives this seeded fabric; use tasks on that thread, or Mode::Threaded",
            ));
        }
        Ok(Some(clock))
    }

    /// The program posts, or a poll has found something.
    #[inline]
    pub fn note_activity(&mut self) -> Result<()> {
        if let Some(clock) = self.driven()? {
            clock.idle_step = FIRST_IDLE_STEP;
        }
        Ok(())
    }

    #[inline]
    pub fn check_driver(&mut self) -> Result<()> {
        self.driven().map(drop)
    }

    /// The program has looked and may look again, so virtual time moves a little.
    pub fn idle(&mut self) -> Result<()> {
        let now = self.io.now;
        let Some(clock) = self.driven()? else { return Ok(()) };
        let (until, budget) = (now + clock.idle_step, clock.budget);
        clock.idle_step = LAST_IDLE_STEP.min(clock.idle_step * 2);
        self.check_budget(now, budget)?;
        self.run_until(self.next_event().map_or(until, |next| next.min(until)));
        Ok(())
    }

    /// A verb that goes through the kernel takes a while, in which posted work may or may not run.
    pub fn pass_through_kernel(&mut self) {
        self.drain();
        if let Clock::Virtual(clock) = &mut self.clock {
            let nanos = clock.verb_durations.below(4 * LATENCY.as_nanos() as u64);
            self.spend(Duration::from_nanos(nanos));
        }
    }

    /// A verb takes this long. On the wall clock, it has taken what it took.
    pub fn spend(&mut self, duration: Duration) {
        if matches!(self.clock, Clock::Virtual(_)) {
            self.run_until(self.io.now + duration);
        }
    }

    /// Whether time passes while a task sleeps. Under another executor, a seeded fabric's does not.
    pub fn runs_while_tasks_sleep(&self) -> bool {
        !matches!(self.clock, Clock::Virtual(VirtualClock { blocked: 0, .. }))
    }

    /// Whether a wait is only the passing of virtual time, and no fault counts its polls.
    pub fn wakes_at_once(&self) -> bool {
        matches!(self.clock, Clock::Virtual(_)) && !self.is_unkind() && !self.io.faults.hit_calls
    }

    /// Handles events until `is_over`, and says whether it got there with no task woken on the way.
    pub fn run_until_it(&mut self, is_over: impl Fn(&Self) -> bool) -> bool {
        let Clock::Virtual(VirtualClock { budget, .. }) = self.clock else { return false };
        while !is_over(self) {
            let is_alone = self.watchers.woken.is_empty();
            match is_alone.then(|| self.next_real_event()).flatten() {
                Some(next) if next.elapsed() <= budget => self.handle_event(next, true),
                _ => return false,
            }
        }
        true
    }

    fn run_until_a_wake(&mut self) -> Result<()> {
        let Some(budget) = self.driven()?.map(|clock| clock.budget) else { return Ok(()) };
        while self.watchers.woken.is_empty() {
            let Some(next) = self.next_real_event() else {
                let headline = format!(
                    "nothing is left to happen at {:?}, so the wait cannot end",
                    self.io.now.elapsed()
                );
                return Err(self.stalled(Errno::EDEADLK, headline));
            };
            self.check_budget(next, budget)?;
            self.handle_event(next, true);
        }
        Ok(())
    }

    fn check_budget(&self, at: Time, budget: Duration) -> Result<()> {
        if at.elapsed() <= budget {
            return Ok(());
        }
        let headline = format!("the wait outlasts the budget of {budget:?} of virtual time");
        Err(self.stalled(Errno::ETIMEDOUT, headline))
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    /// The handles that the unwinding drops take the lock again.
    #[test]
    fn a_panic_under_the_lock_does_not_hang_the_next_call() {
        let shared = Shared::seeded(&FabricBuilder::default());
        assert!(catch_unwind(AssertUnwindSafe(|| shared.with(|_| panic!("a bug")))).is_err());
        assert_eq!(shared.with(|world| world.nics.len()), 0);
    }
}
