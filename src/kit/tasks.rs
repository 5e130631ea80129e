//! The tasks of one test, run on one thread. Of those that are ready, the seed picks the next.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;

use crate::{Errno, Error, Result};

type Boxed = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// A running task. Awaiting it gives its value; dropping it lets it run on.
pub struct Task<T>(Arc<Mutex<(Option<T>, Option<Waker>)>>);

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let (value, joiner) = &mut *self.0.lock();
        *joiner = Some(cx.waker().clone());
        value.take().map_or(Poll::Pending, Poll::Ready)
    }
}

#[derive(Default)]
struct ReadyList {
    tasks: Vec<Arc<TaskWaker>>,
    /// Wakes whoever runs them.
    runner: Option<Waker>,
}

struct TaskWaker {
    /// `None` for the main future.
    slot: Option<usize>,
    is_listed: AtomicBool,
    ready: std::sync::Weak<Mutex<ReadyList>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let Some(ready) =
            self.ready.upgrade().filter(|_| !self.is_listed.swap(true, Ordering::AcqRel))
        else {
            return;
        };
        let mut ready = ready.lock();
        ready.tasks.push(self);
        let runner = ready.runner.take();
        drop(ready);
        if let Some(runner) = runner {
            runner.wake();
        }
    }
}

#[derive(Default)]
pub(super) struct Tasks {
    /// A slot is empty while its task is polled, and once it has ended.
    slots: Mutex<Vec<Option<Boxed>>>,
    ready: Arc<Mutex<ReadyList>>,
    is_running: AtomicBool,
}

/// Ends a run, even on a panic. Tasks may hold the `Net`, so nothing else would drop them.
struct Running<'a>(&'a Tasks);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let unfinished = std::mem::take(&mut *self.0.slots.lock());
        drop(unfinished);
        *self.0.ready.lock() = ReadyList::default();
        self.0.is_running.store(false, Ordering::Release);
    }
}

impl Tasks {
    fn list(&self, slot: Option<usize>) {
        Arc::new(TaskWaker {
            slot,
            is_listed: AtomicBool::new(false),
            ready: Arc::downgrade(&self.ready),
        })
        .wake();
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        let task = Task(Arc::new(Mutex::new((None, None))));
        let shared = Arc::clone(&task.0);
        let mut slots = self.slots.lock();
        slots.push(Some(Box::pin(async move {
            let value = future.await?;
            if let (_, Some(joiner)) = std::mem::replace(&mut *shared.lock(), (Some(value), None)) {
                joiner.wake();
            }
            Ok(())
        })));
        self.list(Some(slots.len() - 1));
        task
    }

    /// Runs every task until `main` ends or one fails. `choose(n)` picks among `n` ready ones.
    pub async fn run<T>(
        &self,
        main: impl Future<Output = Result<T>>,
        choose: impl Fn(usize) -> usize,
    ) -> Result<T> {
        if self.is_running.swap(true, Ordering::AcqRel) {
            return Err(Error::new(
                Errno::EDEADLK,
                "this Net is running already; await the future instead",
            ));
        }
        let (_running, mut main) = (Running(self), pin!(main));
        self.list(None);
        poll_fn(|cx| {
            let Some(next) = self.take_ready(cx.waker(), &choose) else { return Poll::Pending };
            // One task at a time, so that the caller can check its deadline between them.
            cx.waker().wake_by_ref();
            next.is_listed.store(false, Ordering::Release);
            let (slot, waker) = (next.slot, Waker::from(next));
            let cx = &mut Context::from_waker(&waker);
            let Some(slot) = slot else { return main.as_mut().poll(cx) };
            let task = self.slots.lock().get_mut(slot).and_then(Option::take);
            if let Some(mut task) = task
                && task.as_mut().poll(cx)?.is_pending()
            {
                self.slots.lock()[slot] = Some(task);
            }
            Poll::Pending
        })
        .await
    }

    fn take_ready(
        &self,
        runner: &Waker,
        choose: impl Fn(usize) -> usize,
    ) -> Option<Arc<TaskWaker>> {
        let mut ready = self.ready.lock();
        let count = ready.tasks.len();
        if count == 0 {
            ready.runner = Some(runner.clone());
            return None;
        }
        // Choosing takes the fabric's lock, which may wake tasks. The list only grows meanwhile.
        drop(ready);
        let chosen = if count == 1 { 0 } else { choose(count) };
        Some(self.ready.lock().tasks.remove(chosen))
    }
}
