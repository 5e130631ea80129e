//! The real backend's posts and polls that go round the trait. Without `hw`, nothing has them.

#[cfg(not(feature = "hw"))]
pub use absent::{DirectCq, DirectQp};
#[cfg(feature = "hw")]
pub use verbsim_ibverbs::{DirectCq, DirectQp};

#[cfg(not(feature = "hw"))]
mod absent {
    use crate::raw::{CqHandle, QpHandle, Verbs};
    use crate::{Completion, PostError, Recv, Result, Wr};

    #[derive(Clone, Copy, Debug)]
    pub struct DirectQp;

    impl DirectQp {
        pub unsafe fn of(_: &dyn Verbs, _: QpHandle) -> Self {
            Self
        }

        pub unsafe fn post(self, _: &Wr<'_>) -> Option<Result<(), PostError>> {
            None
        }

        pub unsafe fn post_list(self, _: &[Wr<'_>]) -> Option<Result<(), PostError>> {
            None
        }

        pub unsafe fn post_recv(self, _: &Recv) -> Option<Result<(), PostError>> {
            None
        }
    }

    #[derive(Clone, Copy, Debug)]
    pub enum DirectCq {}

    impl DirectCq {
        pub fn of(_: &dyn Verbs, _: CqHandle) -> Option<Self> {
            None
        }

        pub unsafe fn poll_one(self) -> Result<Option<Completion>> {
            match self {}
        }
    }
}
