//! Protection, parent and thread domains.

use std::sync::Arc;

use super::{Context, report_leak};
use crate::Result;
use crate::raw::{PdHandle, TdHandle};

/// A protection domain: a QP can use only the regions of its own. Clones are the same domain.
#[derive(Clone, Debug)]
pub struct Pd(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    context: Context,
    handle: PdHandle,
    /// What a parent domain is made of.
    _parts: Option<(Pd, Option<ThreadDomain>)>,
}

/// Doorbells and locks that the QPs of a parent domain share. Clones are the same domain.
///
/// A C program promises to use those QPs from one thread. Here the backend takes turns for them.
#[derive(Clone, Debug)]
pub struct ThreadDomain(Arc<ThreadDomainInner>);

#[derive(Debug)]
struct ThreadDomainInner {
    context: Context,
    handle: TdHandle,
}

impl Context {
    /// Creates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        let handle = self.verbs().alloc_pd()?;
        Ok(Pd(Arc::new(Inner { handle, context: self.clone(), _parts: None })))
    }

    /// Creates a thread domain.
    pub fn alloc_thread_domain(&self) -> Result<ThreadDomain> {
        let handle = self.verbs().alloc_td()?;
        Ok(ThreadDomain(Arc::new(ThreadDomainInner { handle, context: self.clone() })))
    }
}

impl Pd {
    /// Creates a parent domain: another name for this one, whose keys it shares.
    pub fn parent_domain(&self, threads: Option<&ThreadDomain>) -> Result<Self> {
        let context = self.context().clone();
        if let Some(threads) = threads {
            context.check_owns(threads.0.context.id(), "alloc_parent_domain", "thread domain")?;
        }
        let td = threads.map(ThreadDomain::handle);
        // SAFETY: both handles are this context's, and the parent keeps them alive.
        let handle = unsafe { context.verbs().alloc_parent_domain(self.handle(), td) }?;
        Ok(Self(Arc::new(Inner {
            context,
            handle,
            _parts: Some((self.clone(), threads.cloned())),
        })))
    }

    /// The context that it is on.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> PdHandle {
        self.0.handle
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().dealloc_pd(self.handle) });
    }
}

impl ThreadDomain {
    /// Its name for [`Context::verbs`].
    pub fn handle(&self) -> TdHandle {
        self.0.handle
    }
}

impl Drop for ThreadDomainInner {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this was its last holder.
        report_leak(unsafe { self.context.verbs().dealloc_td(self.handle) });
    }
}
