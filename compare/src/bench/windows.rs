//! A QP's two memory windows, and what is known of their keys.

use verbsim::{Access, Pd, RemoteAddr, Result, Rkey, Window, WindowType};

use crate::program::Span;

/// A bind that was posted.
#[derive(Clone, Copy)]
pub struct Binding {
    pub id: u64,
    pub start: RemoteAddr,
    pub span: Span,
    pub access: Access,
}

#[derive(Default)]
pub struct Windows {
    /// Types 1 and 2, if the device has windows.
    windows: Vec<Window>,
    latest: [Option<Binding>; 2],
    /// The type 2 window's key, from its bind's completion until an invalidation is posted.
    revocable: Option<Rkey>,
    revoked: Option<Rkey>,
}

fn index(kind: WindowType) -> usize {
    usize::from(kind == WindowType::TYPE_2)
}

impl Windows {
    pub fn new(pd: &Pd, has_windows: bool) -> Result<Self> {
        let kinds = [WindowType::TYPE_1, WindowType::TYPE_2].into_iter().filter(|_| has_windows);
        let windows = kinds.map(|kind| pd.alloc_window(kind)).collect::<Result<_>>()?;
        Ok(Self { windows, ..Self::default() })
    }

    /// Replaces those that were ever bound. Their latest keys stay known, and are now stale.
    pub fn renew(&mut self, pd: &Pd) -> Result<()> {
        if self.latest.iter().any(Option::is_some) {
            *self = Self { latest: self.latest, ..Self::new(pd, true)? };
        }
        Ok(())
    }

    pub fn window(&self, kind: WindowType) -> Option<&Window> {
        self.windows.get(index(kind))
    }

    pub fn latest(&self, kind: WindowType) -> Option<Binding> {
        self.latest[index(kind)]
    }

    pub fn note_bind(&mut self, kind: WindowType, binding: Binding) {
        self.latest[index(kind)] = Some(binding);
    }

    pub fn note_success(&mut self, id: u64) {
        if let Some(binding) = self.latest(WindowType::TYPE_2).filter(|binding| binding.id == id) {
            self.revocable = Some(binding.start.rkey);
        }
    }

    /// The key to invalidate, if that is certain to find the window bound.
    pub fn revoke(&mut self) -> Option<Rkey> {
        self.revocable.take().inspect(|&rkey| self.revoked = Some(rkey))
    }

    pub fn has_revoked(&self, rkey: Rkey) -> bool {
        self.revoked == Some(rkey)
    }
}
