//! Every reason that raw Ethernet gives, each declared once.

use verbsim_api::{FlowFlags, FlowKind, HashFields};

use crate::model::cause::refusals;

refusals! {
    EOPNOTSUPP NotToeplitz => "the only hash function is Toeplitz",
    EINVAL KeyLength { len: usize } => "a Toeplitz key has 40 bytes, not {len}",
    EINVAL MixedHashFields { fields: HashFields }
        => "a hash takes one IP version and one protocol above it, not {fields}",
    EINVAL NoHashFields { entries: usize } => "a table of {entries} entries needs fields to hash",
    EOPNOTSUPP UnsupportedHashFields { fields: HashFields } => "this device cannot hash {fields}",

    EOPNOTSUPP UnknownFlowKind { kind: FlowKind } => "{kind} is no kind of rule",
    EINVAL BadFlowFlags { kind: FlowKind, flags: FlowFlags }
        => "a rule of kind {kind} cannot have the flags {flags}",
    EINVAL TooManySpecs { count: usize, most: usize }
        => "{count} headers and actions, where a rule takes {most}",
    ENOMEM NoSuchPriority { priority: u16, last: u16 }
        => "the priority is {priority}; the device has tables for 0 to {last}",
    EOPNOTSUPP Unmatchable { what: &'static str } => "this device cannot match {what}",
    EINVAL MaskTooWide { field: &'static str, bits: u32 }
        => "the {field} has {bits} bits, and its mask has more",
    EINVAL ValueOutsideMask { field: &'static str } => "the {field} has bits set outside its mask",
    EINVAL TwoProtocols => "the rule's headers ask for two different IP protocols",
    EINVAL WrongEtherType { version: u8, needed: u16 }
        => "beside an IPv{version} header, the Ethernet type must be left open or be {needed:#06x}",
    EINVAL InnerVxlan => "a VXLAN header cannot be matched inside a tunnel",
    EINVAL TagTooWide { tag: u32 } => "tag {tag:#x} has more than 24 bits",
    EEXIST ClashingRule => "a rule for the same frames has another tag, or differs in dropping them",
}
