//! Waiting, on the context's clock: virtual on a seeded fabric, and real everywhere else.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::Context;
use crate::raw::{Source, WatchId};
use crate::{Errno, Error, Result};

/// What a [`Watch`] is registered with.
pub(super) trait Watcher {
    fn unwatch(&self, id: WatchId);
}

impl Watcher for Context {
    fn unwatch(&self, id: WatchId) {
        self.verbs().unwatch(id);
    }
}

/// Ends its watch when dropped, so that an abandoned wait leaves nothing behind.
pub(super) struct Watch<'a, W: Watcher> {
    watcher: &'a W,
    id: Option<WatchId>,
}

impl<'a, W: Watcher> Watch<'a, W> {
    pub fn new(watcher: &'a W) -> Self {
        Self { watcher, id: None }
    }

    /// Ends the last watch, and keeps the one that `start` makes.
    pub fn replace(&mut self, start: impl FnOnce(&W) -> Result<WatchId>) -> Result<()> {
        self.end();
        self.id = Some(start(self.watcher)?);
        Ok(())
    }

    pub fn end(&mut self) {
        if let Some(id) = self.id.take() {
            self.watcher.unwatch(id);
        }
    }
}

impl Watch<'_, Context> {
    /// # Safety
    ///
    /// A handle in `source` must be the context's, and live.
    unsafe fn renew(&mut self, source: Source, waker: &Waker) -> Result<()> {
        // SAFETY: the caller's promise.
        self.replace(|context| unsafe { context.verbs().watch(source, waker.clone()) })
    }

    fn poll_time(&mut self, at: Duration, waker: &Waker) -> Result<Poll<()>> {
        if self.watcher.now() >= at {
            return Ok(Poll::Ready(()));
        }
        // SAFETY: this source has no handle.
        unsafe { self.renew(Source::Time(at), waker) }.map(|()| Poll::Pending)
    }

    fn check_deadline(&mut self, waker: &Waker) -> Result<()> {
        match self.watcher.deadline().map(|at| self.poll_time(at, waker)).transpose()? {
            Some(Poll::Ready(())) => {
                Err(Error::new(Errno::ETIMEDOUT, "the wait outlasts the test's time budget"))
            }
            _ => Ok(()),
        }
    }
}

impl<W: Watcher> Drop for Watch<'_, W> {
    fn drop(&mut self) {
        self.end();
    }
}

impl Context {
    /// The time since some fixed moment. Measure timeouts with this, not with the wall clock: on
    /// a seeded fabric the two have nothing to do with each other.
    pub fn now(&self) -> Duration {
        self.verbs().now()
    }

    /// Lets `duration` pass.
    pub async fn sleep(&self, duration: Duration) -> Result<()> {
        self.timeout(duration, std::future::pending::<Result<()>>()).await.map(drop)
    }

    /// Waits for `future`, or gives `None` once `duration` has passed.
    pub async fn timeout<T>(
        &self,
        duration: Duration,
        future: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        let (at, mut future, mut timer) =
            (self.now().saturating_add(duration), pin!(future), Watch::new(self));
        poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(result) => Poll::Ready(result.map(Some)),
            Poll::Pending => timer.poll_time(at, cx.waker())?.map(|()| Ok(None)),
        })
        .await
    }

    /// Runs `future` on this thread, with no async runtime. Any other executor works too.
    ///
    /// On a seeded fabric, time jumps ahead while the future waits. A wait that nothing can end
    /// gives `EDEADLK`, and one that outlasts the time budget `ETIMEDOUT`; both say what each QP
    /// is waiting for.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let (mut future, mut deadline, mut output) = (pin!(future), Watch::new(self), None);
        let task = poll_fn(|cx| {
            output = match future.as_mut().poll(cx) {
                Poll::Ready(value) => Some(Ok(value)),
                Poll::Pending => deadline.check_deadline(cx.waker()).err().map(Err),
            };
            if output.is_some() { Poll::Ready(()) } else { Poll::Pending }
        });
        self.verbs().block_on(pin!(task))?;
        output.unwrap_or_else(|| Err(Error::new(Errno::EIO, "the backend ended a wait early")))
    }

    /// Tries `attempt` until it finds something, sleeping on `source` in between.
    ///
    /// # Safety
    ///
    /// A handle in `source` must be this context's, and outlive the future.
    pub(super) unsafe fn wait_for<T>(
        &self,
        source: Source,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> impl Future<Output = Result<T>> {
        let mut watch = Watch::new(self);
        poll_fn(move |cx| {
            if let Some(found) = attempt()? {
                return Poll::Ready(Ok(found));
            }
            // SAFETY: the caller's promise.
            unsafe { watch.renew(source, cx.waker()) }?;
            Poll::Pending
        })
    }
}
