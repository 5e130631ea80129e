//! XRC domains.

use std::fs::File;

/// An XRC domain to open.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct XrcdInit<'a> {
    /// The file that names it on its device. Without one, it is new and private.
    pub file: Option<&'a File>,
    /// `O_CREAT`: makes it if the file has none yet.
    pub create: bool,
    /// `O_EXCL`: fails if the file has one already.
    pub exclusive: bool,
}

impl<'a> XrcdInit<'a> {
    /// A new domain that nobody else can open.
    pub fn private() -> Self {
        Self { file: None, create: true, exclusive: false }
    }

    /// The domain of `file`, made if need be.
    pub fn of_file(file: &'a File) -> Self {
        Self { file: Some(file), ..Self::private() }
    }

    /// Sets [`create`](Self::create).
    #[must_use]
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Sets [`exclusive`](Self::exclusive).
    #[must_use]
    pub fn exclusive(self, exclusive: bool) -> Self {
        Self { exclusive, ..self }
    }
}
