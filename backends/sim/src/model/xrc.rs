//! XRC domains: what lets a target QP and the SRQs of other contexts find each other.

use serde::{Deserialize, Serialize};
use verbsim_api::{DeviceCaps, Result, XrcdHandle, XrcdInit};

use super::cause::Refusal;
use super::sharing::Announcement;
use super::{ContextId, Core, Nic, check_unused};

/// A file's identity. It keeps the file open, so that no other can take its place.
pub(crate) type FileId = same_file::Handle;

/// No two domains of a device ever have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DomainName(pub u64);

/// One context's hold on a domain, which lives as long as any does.
pub(super) struct Xrcd {
    pub context: ContextId,
    pub domain: DomainName,
    file: Option<FileId>,
    /// The SRQs and QP handles that were made through it.
    pub users: usize,
}

/// Whether a file's domain, or its lack of one, is what the caller asks for.
pub(crate) fn check_opening(exists: bool, create: bool, exclusive: bool) -> Result<()> {
    match exists {
        true if exclusive => Err(Refusal::DomainExists.into()),
        false if !create => Err(Refusal::NoDomainYet.into()),
        _ => Ok(()),
    }
}

impl Core {
    pub(super) fn remove_xrcd(&mut self, xrcd: XrcdHandle) -> Result<()> {
        let Xrcd { context, domain, .. } = self.xrcds.remove(xrcd)?;
        self.contexts[context].objects -= 1;
        self.announce(|| Announcement::DomainClosed(domain));
        Ok(())
    }
}

impl Nic {
    pub fn check_xrc(&self) -> Result<()> {
        match self.core.profile.advertised_caps().contains(DeviceCaps::XRC) {
            true => Ok(()),
            false => Err(Refusal::Unsupported { what: "XRC" }.into()),
        }
    }

    /// The domain to open, on a device that no other process shares.
    pub fn find_domain(
        &mut self,
        init: &XrcdInit<'_>,
        file: Option<&FileId>,
    ) -> Result<DomainName> {
        let core = &mut self.core;
        if file.is_some() {
            let found = core.xrcds.values().find(|xrcd| xrcd.file.as_ref() == file);
            check_opening(found.is_some(), init.create, init.exclusive)?;
            if let Some(xrcd) = found {
                return Ok(xrcd.domain);
            }
        }
        core.last_domain += 1;
        Ok(DomainName(core.last_domain))
    }

    pub fn open_xrcd(
        &mut self,
        context: ContextId,
        domain: DomainName,
        file: Option<FileId>,
    ) -> Result<XrcdHandle> {
        self.core.contexts.get_mut(context)?.objects += 1;
        Ok(self.core.xrcds.insert(Xrcd { context, domain, file, users: 0 }))
    }

    pub fn close_xrcd(&mut self, xrcd: XrcdHandle) -> Result<()> {
        check_unused("XRC domain", self.core.xrcds.get(xrcd)?.users, "SRQs or QPs")?;
        self.core.remove_xrcd(xrcd)
    }
}
