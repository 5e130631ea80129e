//! Programs as a report shows them.

use std::fmt::{self, Display, Formatter};

use verbsim::{QpMask, QpState, SendFlags};

use super::{
    Area, Data, End, Key, Link, Operand, Program, Queue, Receive, Remote, Request, Settings, Side,
    Span, Step,
};

fn lowercase(f: &mut Formatter<'_>, variant: impl fmt::Debug) -> fmt::Result {
    f.write_str(&format!("{variant:?}").to_lowercase())
}

impl Display for Side {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        lowercase(f, self)
    }
}

impl Display for Area {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        lowercase(f, self)
    }
}

impl Display for Queue {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        lowercase(f, self)
    }
}

impl Display for End {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.side, self.link)
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let key = if self.is_forged { " with a forged key" } else { "" };
        write!(f, "{}[{:?}]{key}", self.area, self.range())
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Region(area) => area.fmt(f),
            Self::Window(link, kind) => write!(f, "link {link}'s {kind} window"),
            Self::Forged => f.write_str("forged key"),
        }
    }
}

impl Display for Data {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entries(spans) if spans.is_empty() => f.write_str("no bytes"),
            Self::Entries(spans) => {
                f.write_str(&spans.iter().map(Span::to_string).collect::<Vec<_>>().join(" + "))
            }
            Self::Inline(len) => write!(f, "{len} bytes inline"),
            Self::TooManyEntries => f.write_str("one entry too many"),
            Self::TooMuchInline => f.write_str("one inline byte too many"),
        }
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "#{} {}", self.id, self.opcode)?;
        if !self.opcode.is_local() {
            write!(f, " {}", self.data)?;
        }
        if let Some(Remote { key, offset }) = self.remote {
            write!(f, ", at {offset} in the peer's {key}")?;
        }
        match self.operand {
            Operand::None => {}
            Operand::Qkey(qkey) => write!(f, ", Q_Key {qkey:#x}")?,
            Operand::Add(add) => write!(f, ", adding {add:#x}")?,
            Operand::Compare { hits } => f.write_str(if hits { ", equal" } else { ", unequal" })?,
            Operand::Bind(kind, span, access) => write!(f, " {kind} to {span} for {access}")?,
            Operand::Invalidate(key) => write!(f, ", invalidating {key}")?,
            Operand::Flush { len } => write!(f, ", flushing {len} bytes")?,
        }
        if self.flags == SendFlags::empty() { Ok(()) } else { write!(f, " ({})", self.flags) }
    }
}

impl Settings {
    /// The values that `mask` selects.
    fn show(&self, f: &mut Formatter<'_>, mask: QpMask) -> fmt::Result {
        let values = [
            (QpMask::ACCESS_FLAGS, format!("access {}", self.access)),
            (QpMask::PATH_MTU, format!("MTU {}", self.mtu.bytes())),
            (QpMask::SQ_PSN, format!("sq_psn {:#x}", self.sq_psn)),
            (QpMask::RQ_PSN, format!("rq_psn {:#x}", self.rq_psn)),
            (QpMask::MAX_QP_RD_ATOMIC, format!("max_rd_atomic {}", self.max_rd_atomic)),
            (QpMask::MAX_DEST_RD_ATOMIC, format!("max_dest_rd_atomic {}", self.max_dest_rd_atomic)),
            (QpMask::RNR_RETRY, format!("rnr_retry {}", self.rnr_retry)),
            (QpMask::QKEY, format!("Q_Key {:#x}", self.qkey)),
        ];
        let mut selected = values.iter().filter(|(bit, _)| mask.contains(*bit));
        selected.try_for_each(|(_, value)| write!(f, "; {value}"))
    }
}

impl Program {
    fn show_step(&self, f: &mut Formatter<'_>, step: &Step) -> fmt::Result {
        const MORE: &str = "\n       ";
        match step {
            &Step::Connect(end, to, settings) => {
                write!(f, "{end}: reset, then up to {to}")?;
                let way = [QpState::RESET, QpState::INIT, QpState::RTR, QpState::RTS];
                let taken = way.windows(2).filter(|pair| pair[1] <= to).filter_map(|pair| {
                    verbsim::raw::transition::rule(self.links[end.link].transport, pair[0], pair[1])
                });
                settings.show(f, taken.map(|rule| rule.required).collect())
            }
            &Step::Modify { end, to, mask, settings, excess } => {
                match mask.contains(QpMask::STATE) {
                    true => write!(f, "{end}: modify to {to}, with {}", mask - QpMask::STATE)?,
                    false => write!(f, "{end}: modify {mask}")?,
                }
                settings.show(f, mask - excess)?;
                if excess.is_empty() { Ok(()) } else { write!(f, "; {excess} beyond its limit") }
            }
            Step::Send { end, requests, is_batch } => {
                write!(f, "{end}: post a {}", if *is_batch { "batch" } else { "list" })?;
                requests.iter().try_for_each(|request| write!(f, "{MORE}{request}"))
            }
            Step::Receive(end, receives) => {
                let whose = if self.links[end.link].uses_srq { " to its SRQ" } else { "" };
                write!(f, "{end}: post receives{whose}")?;
                receives.iter().try_for_each(|Receive { id, data }| write!(f, "{MORE}#{id} {data}"))
            }
            Step::Arm(side, queue, arm) => write!(f, "{side}: arm the {queue} CQ for {arm:?}"),
            Step::LimitSrq(side, limit) => write!(f, "{side}: set the SRQ's limit to {limit}"),
            Step::Reregister(side, None) => write!(f, "{side}: deregister spare"),
            Step::Reregister(side, Some(access)) => {
                write!(f, "{side}: register spare anew, for {access}")
            }
        }
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_used = |link: usize| self.steps.iter().any(|step| step.link() == Some(link));
        for (number, link) in self.links.iter().enumerate().filter(|(number, _)| is_used(*number)) {
            let &Link { transport, uses_srq, signals_all } = link;
            let srq = if uses_srq { ", on SRQs" } else { "" };
            let signals = if signals_all { ", with sq_sig_all" } else { "" };
            writeln!(f, "  a{number} and b{number} are {transport} QPs{srq}{signals}")?;
        }
        for (number, step) in (1..).zip(&self.steps) {
            write!(f, "  {number:2} ")?;
            self.show_step(f, step)?;
            writeln!(f)?;
        }
        Ok(())
    }
}
