//! Steps that connect and modify QPs.

use verbsim::raw::transition;
use verbsim::{Access, Mtu, Need, QpMask, QpState, QpType};

use super::{Guess, Writer};
use crate::hazard::Hazard;
use crate::program::{End, Settings, Side, Step};

pub const QKEY: u32 = 0x1234;
const ENDLESS: u8 = 7;
const LAST_PSN: u32 = 0xff_ffff;

/// Those of the table that a device need not have: path migration, resizing and rate limits.
const OPTIONAL: QpMask =
    QpMask::ALT_PATH.union(QpMask::PATH_MIG_STATE).union(QpMask::CAP).union(QpMask::RATE_LIMIT);
/// Those that have a limit.
const LIMITED: QpMask = QpMask::PORT
    .union(QpMask::PKEY_INDEX)
    .union(QpMask::TIMEOUT)
    .union(QpMask::MAX_QP_RD_ATOMIC)
    .union(QpMask::MAX_DEST_RD_ATOMIC);

impl Settings {
    fn match_with(&mut self, peer: &Self) {
        (self.sq_psn, self.rq_psn, self.mtu) = (peer.rq_psn, peer.sq_psn, peer.mtu);
        (self.max_rd_atomic, self.max_dest_rd_atomic) =
            (peer.max_dest_rd_atomic, peer.max_rd_atomic);
    }
}

impl Writer<'_> {
    pub(super) fn connect(&mut self, link: usize) {
        let (first, mut second) = (self.settings(link), self.settings(link));
        second.match_with(&first);
        let mut settings = [first, second];
        let spoilt = &mut settings[self.dice.within(0..=1) as usize];
        match self.dice.within(0..=39) {
            0 => spoilt.max_dest_rd_atomic = 0,
            1 if !self.features.avoids(Hazard::UnequalMtus) => spoilt.mtu = self.mtu(),
            2 => {
                let ahead = if self.features.avoids(Hazard::Duplicates) { 0 } else { 1 };
                let shift = self.dice.weighted(&[(1, LAST_PSN), (ahead, 1), (ahead, 100)]);
                spoilt.rq_psn = (spoilt.rq_psn + shift) & LAST_PSN;
            }
            6 => spoilt.max_rd_atomic = 0,
            3..=5 => spoilt.access = self.qp_rights(link),
            _ => {}
        }
        for (side, settings) in Side::BOTH.into_iter().zip(settings) {
            let end = End { link, side };
            let state =
                self.dice.weighted(&[(36, QpState::RTS), (3, QpState::RTR), (1, QpState::INIT)]);
            self.push(Step::Connect(end, state, settings));
            *self.guess(end) = Guess { state, settings: Some(settings), ..Guess::default() };
        }
    }

    /// Often one that is about to wrap.
    fn psn(&mut self) -> u32 {
        let least = if self.dice.percent(30) { LAST_PSN - 8 } else { 0 };
        self.dice.within(least..=LAST_PSN)
    }

    fn mtu(&mut self) -> Mtu {
        Mtu(self.dice.within(Mtu::MTU_256.0..=self.features.mtu.min(Mtu::MTU_1024).0))
    }

    fn all_qp_rights(&self, link: usize) -> Access {
        let rights = match self.program.links[link].transport {
            QpType::RC => (Access::FULL - Access::LOCAL_WRITE) | Access::FLUSH_GLOBAL,
            _ => Access::REMOTE_WRITE,
        };
        self.features.limit(rights)
    }

    fn qp_rights(&mut self, link: usize) -> Access {
        self.all_qp_rights(link).iter().filter(|_| self.dice.percent(50)).collect()
    }

    fn settings(&mut self, link: usize) -> Settings {
        // Two senders that wait for the same SRQ would race for its next receive.
        let links = &self.program.links;
        let may_wait = !links[link].uses_srq || links[..link].iter().all(|it| !it.uses_srq);
        let rnr_retry = self.dice.one_of(&[0, 1, 2, if may_wait { ENDLESS } else { 0 }]);
        Settings {
            access: self.all_qp_rights(link),
            mtu: self.mtu(),
            sq_psn: self.psn(),
            rq_psn: self.psn(),
            max_rd_atomic: self.dice.one_of(&[1, 2, 4]),
            max_dest_rd_atomic: self.dice.one_of(&[1, 2, 4]),
            rnr_retry,
            qkey: QKEY,
        }
    }

    pub(super) fn modify(&mut self, end: End) {
        let sqd = if self.features.has(Need::Sqd) { QpState::SQD } else { QpState::RTS };
        let onward = match self.guess(end).state {
            QpState::RESET => QpState::INIT,
            QpState::INIT => QpState::RTR,
            QpState::RTS => self.dice.one_of(&[QpState::RTS, sqd, sqd, QpState::ERR]),
            QpState::ERR => QpState::RESET,
            _ => QpState::RTS,
        };
        let any = QpState(self.dice.within(QpState::RESET.0..=QpState::ERR.0));
        let any = if any == QpState::SQD { sqd } else { any };
        let to = if self.dice.percent(65) { onward } else { any };
        self.modify_to(end, to);
        // A way up has several steps, and each has its own table cell.
        if self.guess(end).state < QpState::RTS && self.dice.percent(75) {
            self.modify(end);
        }
    }

    pub(super) fn modify_to(&mut self, end: End, to: QpState) {
        let (transport, from) = (self.transport(end), self.guess(end).state);
        let rule = transition::rule(transport, from, to);
        let (required, optional) = rule.map(|it| (it.required, it.optional)).unwrap_or_default();
        let chosen = (optional - OPTIONAL).iter().filter(|_| self.dice.percent(40));
        let mut mask = QpMask::STATE | required | chosen.collect();
        let mut excess = QpMask::empty();
        match self.dice.within(0..=9) {
            0 => mask -= self.bit_of(mask),
            1 => mask |= self.bit_of(QpMask::all() - OPTIONAL),
            2 if self.features.avoids(Hazard::UncheckedLimits) => {
                let unchecked = QpMask::PKEY_INDEX | QpMask::MAX_DEST_RD_ATOMIC;
                excess = self.bit_of(mask & (LIMITED - unchecked));
            }
            2 => excess = self.bit_of(mask & LIMITED),
            _ => {}
        }
        let mut fresh = self.settings(end.link);
        if let Some(peer) = self.guess(end.peer()).settings {
            fresh.match_with(&peer);
        }
        let mut settings = *self.guess(end).settings.get_or_insert(fresh);
        if self.dice.percent(25) {
            (settings.access, settings.qkey) = (self.qp_rights(end.link), QKEY + 1);
        }
        self.push(Step::Modify { end, to, mask, settings, excess });
        let to = if mask.contains(QpMask::STATE) { to } else { from };
        if excess.is_empty() && transition::check(transport, from, to, mask).is_ok() {
            self.guess(end).state = to;
            let has_traffic = self.guess(end).has_sent || self.guess(end.peer()).has_sent;
            let guess = self.guess(end);
            guess.is_out_of_step |= to == QpState::RESET && has_traffic;
            guess.is_doomed |= guess.is_out_of_step;
        }
    }

    fn bit_of(&mut self, mask: QpMask) -> QpMask {
        let bits: Vec<QpMask> = mask.iter().collect();
        if bits.is_empty() { mask } else { self.dice.one_of(&bits) }
    }
}
