//! Indirection tables, and how a hash QP picks from one.

use verbsim_api::{HashFields, QpFlags, QpInit, Result, Rss, TableHandle, WqHandle};

use super::hash::Hasher;
use super::{Headers, Refusal, check_offered};
use crate::model::{ContextId, Core, Nic, check_room, check_unused};

pub(super) struct IndirectionTable {
    pub context: ContextId,
    entries: Box<[WqHandle]>,
    qps: usize,
}

/// What makes a raw QP a hash QP. It keeps its table alive until it is released.
#[derive(Clone)]
pub(in crate::model) struct Spreader {
    table: TableHandle,
    hasher: Hasher,
}

impl Spreader {
    pub fn new(core: &mut Core, init: &QpInit, rss: &Rss) -> Result<Self> {
        let (table, caps) = (core.ethernet.tables.get_mut(rss.table)?, init.caps);
        let has_cq = init.send_cq.or(init.recv_cq).is_some();
        if has_cq || caps.max_send_wr > 0 || caps.max_recv_wr > 0 || caps.max_recv_sge > 0 {
            return Err(Refusal::HashQpWithQueues.into());
        }
        let loopback = QpFlags::SELF_LOOPBACK_UNICAST | QpFlags::SELF_LOOPBACK_MULTICAST;
        let flags = init.flags - loopback - QpFlags::TUNNEL_OFFLOADS;
        if !flags.is_empty() {
            return Err(Refusal::HashQpWithFlags { flags }.into());
        }
        if rss.fields.contains(HashFields::INNER) && !init.flags.contains(QpFlags::TUNNEL_OFFLOADS)
        {
            return Err(Refusal::InnerNeedsTunnels.into());
        }
        let (offered, keys) = (core.profile.hash_fields, &mut core.ethernet.hash_keys);
        let hasher = Hasher::new(rss, table.entries.len(), offered, keys)?;
        table.qps += 1;
        Ok(Self { table: rss.table, hasher })
    }

    pub fn release(&self, core: &mut Core) {
        core.ethernet.tables[self.table].qps -= 1;
    }

    #[inline]
    pub fn pick(&self, core: &Core, headers: &Headers) -> WqHandle {
        let entries = &core.ethernet.tables[self.table].entries;
        entries[self.hasher.hash(headers) as usize & (entries.len() - 1)]
    }
}

impl Nic {
    pub fn create_table(&mut self, context: ContextId, wqs: &[WqHandle]) -> Result<TableHandle> {
        let Core { ethernet, profile, .. } = &mut self.core;
        let (len, most) = (wqs.len(), profile.limits.max_ind_table_size);
        check_offered("indirection tables", profile.limits.max_ind_tables > 0)?;
        if !len.is_power_of_two() || len > most as usize {
            return Err(Refusal::TableLength { len, most }.into());
        }
        wqs.iter().try_for_each(|&wq| ethernet.wqs.get(wq).map(drop))?;
        check_room("indirection tables", ethernet.tables.len(), profile.limits.max_ind_tables)?;
        wqs.iter().for_each(|&wq| ethernet.wqs[wq].table_entries += 1);
        Ok(ethernet.tables.insert(IndirectionTable { context, entries: wqs.into(), qps: 0 }))
    }

    pub fn destroy_table(&mut self, handle: TableHandle) -> Result<()> {
        let ethernet = &mut self.core.ethernet;
        check_unused("indirection table", ethernet.tables.get(handle)?.qps, "QPs")?;
        for wq in ethernet.tables.remove(handle)?.entries {
            ethernet.wqs[wq].table_entries -= 1;
        }
        Ok(())
    }
}
