//! Choosing a local port and GID, and the way back to a datagram's sender.

use crate::{
    Ah, AhAttr, Context, Errno, Error, GidEntry, GidType, GlobalRoute, Grh, LinkLayer, Pd,
    PortAttr, PortState, Result, Success, WcFlags,
};

/// Which port and GID to use. What is left open is chosen each time, so it follows the device.
///
/// The first active port that has a fitting GID wins. Among GIDs, RoCE v2 goes before v1, and an
/// IPv4 address before a global IPv6 one before the link-local one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct PortSelector {
    pub(crate) port: Option<u8>,
    gid_index: Option<u8>,
    gid_type: Option<GidType>,
}

/// A port and one of its GIDs, as they were when selected.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LocalPort {
    /// The port's number.
    pub number: u8,
    /// Its state.
    pub attr: PortAttr,
    /// The source GID.
    pub gid: GidEntry,
    /// Whether paths from it get a global route: on Ethernet and EFA, or when a GID index was asked for.
    pub uses_grh: bool,
}

impl PortSelector {
    /// Leaves everything open.
    pub fn new() -> Self {
        Self::default()
    }

    /// This port, active or not.
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// This slot of the GID table. On InfiniBand it also turns the global route on.
    pub fn gid_index(self, gid_index: u8) -> Self {
        Self { gid_index: Some(gid_index), ..self }
    }

    /// A GID of this type.
    pub fn gid_type(self, gid_type: GidType) -> Self {
        Self { gid_type: Some(gid_type), ..self }
    }

    /// Makes the choice. `ENETDOWN` if no port is active, and `ENODATA` if no GID fits.
    pub fn select(&self, context: &Context) -> Result<LocalPort> {
        let mut error = None;
        for number in self.port.map_or(1..=context.attr().port_count, |port| port..=port) {
            let attr = context.query_port(number)?;
            if attr.state != PortState::ACTIVE && self.port.is_none() {
                continue;
            }
            let gids = context.query_gids(number)?;
            if let Some(&gid) =
                gids.iter().filter(|entry| self.fits(entry)).min_by_key(|entry| rank(entry))
            {
                let has_no_lids = attr.link_layer != LinkLayer::INFINIBAND;
                let uses_grh = has_no_lids || attr.grh_required || self.gid_index.is_some();
                return Ok(LocalPort { number, attr, gid, uses_grh });
            }
            error.get_or_insert_with(|| self.no_gid(context, number, &gids));
        }
        Err(error.unwrap_or_else(|| {
            Error::new(Errno::ENETDOWN, format!("{} has no active port", context.name()))
        }))
    }

    fn fits(&self, entry: &GidEntry) -> bool {
        // An address vector has eight bits for the index.
        u8::try_from(entry.index)
            .is_ok_and(|index| self.gid_index.is_none_or(|wanted| wanted == index))
            && self.gid_type.is_none_or(|wanted| wanted == entry.gid_type)
    }

    fn no_gid(&self, context: &Context, port: u8, gids: &[GidEntry]) -> Error {
        let of_type = self.gid_type.map(|gid_type| format!("{gid_type} ")).unwrap_or_default();
        let at_index = self.gid_index.map(|index| format!(" at index {index}")).unwrap_or_default();
        let held: Vec<String> =
            gids.iter().map(|e| format!("{}: {} {}", e.index, e.gid_type, e.gid)).collect();
        let (name, held) = (context.name(), held.join(", "));
        Error::new(
            Errno::ENODATA,
            format!("{name} port {port} has no {of_type}GID{at_index}; it has [{held}]"),
        )
    }
}

fn rank(entry: &GidEntry) -> (bool, bool, bool) {
    let is_roce = entry.gid_type != GidType::IB;
    (
        entry.gid_type == GidType::ROCE_V1,
        is_roce && entry.gid.is_link_local(),
        !entry.gid.ip().is_ipv4(),
    )
}

impl Context {
    /// The path back to a datagram's sender, from its completion on `port` and the first 40 bytes
    /// of its buffer. `EINVAL` if it was multicast, and `ENOENT` if its GID has left the port.
    pub fn path_to_sender(
        &self,
        port: u8,
        received: &Success,
        header: &[u8; Grh::LEN],
    ) -> Result<AhAttr> {
        let mut path = AhAttr::new(port, received.slid, None);
        (path.sl, path.src_path_bits) = (received.sl, received.dlid_path_bits);
        if !received.flags.contains(WcFlags::GRH) {
            return Ok(path);
        }
        let refuse =
            |errno: Errno, cause: String| Error::new(errno, cause).in_call("init_ah_from_wc");
        let grh = Grh::parse(header).filter(|grh| !grh.dgid.is_multicast()).ok_or_else(|| {
            refuse(Errno::EINVAL, "the 40 bytes are not the header of a unicast datagram".into())
        })?;
        let is_v2 = |gid_type: GidType| gid_type == GidType::ROCE_V2;
        let is_ours = |entry: &GidEntry| {
            entry.gid == grh.dgid && is_v2(entry.gid_type) == is_v2(grh.gid_type)
        };
        let index = self
            .query_gids(port)?
            .into_iter()
            .find(is_ours)
            .and_then(|entry| entry.index.try_into().ok());
        let index = index
            .ok_or_else(|| refuse(Errno::ENOENT, format!("port {port} has no GID {}", grh.dgid)))?;
        let mut route = GlobalRoute::new(grh.sgid, index);
        (route.flow_label, route.hop_limit, route.traffic_class) =
            (grh.flow_label, grh.hop_limit, grh.traffic_class);
        path.grh = Some(route);
        Ok(path)
    }
}

impl Pd {
    /// An address handle for answering a datagram; see [`Context::path_to_sender`].
    pub fn ah_from_completion(
        &self,
        port: u8,
        received: &Success,
        header: &[u8; Grh::LEN],
    ) -> Result<Ah> {
        self.create_ah(&self.context().path_to_sender(port, received, header)?)
    }
}
