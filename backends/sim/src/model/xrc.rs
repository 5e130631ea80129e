//! XRC domains: what lets a target QP and the SRQs of other contexts find each other.

use std::sync::{Arc, Weak};

use verbsim_api::{DeviceCaps, Result, XrcdHandle, XrcdInit};

use super::cause::Refusal;
use super::{ContextId, Nic, check_unused};

/// A file's identity. It keeps the file open, so that no other can take its place.
pub(crate) type FileId = same_file::Handle;

/// A domain. It is the same only as itself, and lives as long as anything holds it.
#[derive(Debug)]
pub(super) struct Domain {
    file: Option<FileId>,
}

/// One context's hold on a domain.
pub(super) struct Xrcd {
    pub context: ContextId,
    pub domain: Arc<Domain>,
    /// The SRQs and QP handles that were made through it.
    pub users: usize,
}

impl Nic {
    pub fn open_xrcd(
        &mut self,
        context: ContextId,
        init: &XrcdInit<'_>,
        file: Option<FileId>,
    ) -> Result<XrcdHandle> {
        let core = &mut self.core;
        if !core.profile.advertised_caps().contains(DeviceCaps::XRC) {
            return Err(Refusal::Unsupported { what: "XRC" }.into());
        }
        core.named_domains.retain(|domain| domain.strong_count() > 0);
        let mut named = core.named_domains.iter().filter_map(Weak::upgrade);
        let domain = match named.find(|domain| domain.file == file) {
            Some(_) if init.exclusive => return Err(Refusal::DomainExists.into()),
            Some(domain) => domain,
            None if file.is_some() && !init.create => return Err(Refusal::NoDomainYet.into()),
            None => {
                let domain = Arc::new(Domain { file });
                core.named_domains.extend(domain.file.is_some().then(|| Arc::downgrade(&domain)));
                domain
            }
        };
        core.contexts.get_mut(context)?.objects += 1;
        Ok(core.xrcds.insert(Xrcd { context, domain, users: 0 }))
    }

    pub fn close_xrcd(&mut self, xrcd: XrcdHandle) -> Result<()> {
        check_unused("XRC domain", self.core.xrcds.get(xrcd)?.users, "SRQs or QPs")?;
        let context = self.core.xrcds.remove(xrcd)?.context;
        self.core.contexts[context].objects -= 1;
        Ok(())
    }
}
