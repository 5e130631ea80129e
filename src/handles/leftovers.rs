//! Dropped regions and QPs that a device will not destroy while a window is bound to them.

use parking_lot::Mutex;

use super::report_leak;
use crate::Result;

/// Tries to destroy an object, and owns what the device may reach until then. It is not called
/// again after a success.
type Destroy = Box<dyn Fn() -> Result<()> + Send>;

/// One context's.
#[derive(Default)]
pub(super) struct Leftovers(Mutex<State>);

#[derive(Default)]
struct State {
    windows: usize,
    windows_gone: u64,
    waiting: Vec<Destroy>,
}

impl Leftovers {
    pub fn note_new_window(&self) {
        self.0.lock().windows += 1;
    }

    pub fn note_window_gone(&self) {
        let mut state = self.0.lock();
        state.windows -= 1;
        state.windows_gone += 1;
        drop(state);
        self.retry(None);
    }

    /// Destroys an object, now or once the device allows it.
    pub fn destroy(&self, destroy: impl Fn() -> Result<()> + Send + 'static) {
        self.retry(destroy().is_err().then(|| Box::new(destroy) as Destroy));
    }

    /// Tries all that wait, and gives up on them once no window is left. The device is called
    /// outside the lock, since it may wake a task that drops more.
    fn retry(&self, newcomer: Option<Destroy>) {
        let mut state = self.0.lock();
        state.waiting.extend(newcomer);
        while !state.waiting.is_empty() {
            let (waiting, gone_before) = (std::mem::take(&mut state.waiting), state.windows_gone);
            drop(state);
            let refused: Vec<_> = waiting
                .into_iter()
                .filter_map(|destroy| Some((destroy().err()?, destroy)))
                .collect();
            state = self.0.lock();
            let has_changed = state.windows_gone != gone_before;
            if state.windows == 0 && !has_changed {
                drop(state);
                for (refusal, destroy) in refused {
                    std::mem::forget(destroy);
                    report_leak(Err(refusal));
                }
                return;
            }
            state.waiting.extend(refused.into_iter().map(|(_, destroy)| destroy));
            if !has_changed {
                return;
            }
        }
    }
}
