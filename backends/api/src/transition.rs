//! The QP transition table. The model enforces it; on hardware it explains a refusal afterwards.

use std::fmt;

use crate::{QpMask, QpState, QpType};

/// The attributes of one legal transition. `STATE` is always allowed, and is in neither set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Must be given.
    pub required: QpMask,
    /// May be given.
    pub optional: QpMask,
}

macro_rules! rule {
    ($($required:ident)* $([$($optional:ident)*])?) => {
        Rule {
            required: QpMask::empty()$(.union(QpMask::$required))*,
            optional: QpMask::empty()$($(.union(QpMask::$optional))*)?,
        }
    };
}

/// The rule for moving a QP of `qp_type` between two states; `None` if that is illegal.
pub const fn rule(qp_type: QpType, from: QpState, to: QpState) -> Option<Rule> {
    match qp_type {
        _ if !(qp_type.is_known() && from.is_known()) => None,
        QpType::DCT => dct_rule(from, to),
        _ => match (from, to) {
            (QpState::RESET, QpState::ERR) => None,
            (_, QpState::RESET | QpState::ERR) => Some(rule!()),
            _ if matches!(qp_type, QpType::DCI) => dci_rule(from, to),
            _ => standard_rule(qp_type, from, to),
        },
    }
}

const fn standard_rule(qp_type: QpType, from: QpState, to: QpState) -> Option<Rule> {
    use {QpState as S, QpType as T};

    Some(match (from, to, qp_type) {
        (S::RESET, S::INIT, T::UD | T::SRD) => rule!(PKEY_INDEX PORT QKEY),
        (S::RESET, S::INIT, T::RAW_PACKET) => rule!(PORT),
        (S::RESET, S::INIT, _) => rule!(PKEY_INDEX PORT ACCESS_FLAGS),

        (S::INIT, S::INIT | S::RTR, T::RAW_PACKET) => rule!(),
        (S::INIT, S::INIT, T::UD | T::SRD) => rule!([PKEY_INDEX PORT QKEY]),
        (S::INIT, S::INIT, _) => rule!([PKEY_INDEX PORT ACCESS_FLAGS]),

        (S::INIT, S::RTR, T::RC | T::XRC_RECV) => rule!(
            AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER
            [ALT_PATH ACCESS_FLAGS PKEY_INDEX]
        ),
        (S::INIT, S::RTR, T::UC | T::XRC_SEND) => {
            rule!(AV PATH_MTU DEST_QPN RQ_PSN [ALT_PATH ACCESS_FLAGS PKEY_INDEX])
        }
        (S::INIT, S::RTR, T::UD | T::SRD) | (S::SQD, S::SQD, T::UD | T::SRD) => {
            rule!([PKEY_INDEX QKEY])
        }

        (S::RTR, S::RTS, T::RC) => rule!(
            SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC
            [CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE]
        ),
        (S::RTR, S::RTS, T::XRC_SEND) => rule!(
            SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC
            [CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE]
        ),
        (S::RTR, S::RTS, T::XRC_RECV) => {
            rule!(SQ_PSN TIMEOUT [CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE])
        }
        (S::RTR, S::RTS, T::UC) => rule!(SQ_PSN [CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE]),
        (S::RTR, S::RTS, T::UD) => rule!(SQ_PSN[CUR_STATE QKEY]),
        (S::RTR, S::RTS, T::SRD) => rule!(SQ_PSN[CUR_STATE QKEY RNR_RETRY]),
        (S::RTR | S::RTS, S::RTS, T::RAW_PACKET) => rule!([RATE_LIMIT]),

        (S::RTS | S::SQD, S::RTS, T::RC | T::XRC_RECV) => {
            rule!([CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE])
        }
        (S::RTS | S::SQD, S::RTS, T::UC | T::XRC_SEND) => {
            rule!([CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE])
        }
        (S::RTS | S::SQD | S::SQE, S::RTS, T::UD | T::SRD) => rule!([CUR_STATE QKEY]),
        (S::SQE, S::RTS, T::UC) => rule!([CUR_STATE ACCESS_FLAGS]),

        (S::RTS, S::SQD, _) => rule!([EN_SQD_ASYNC_NOTIFY]),

        (S::SQD, S::SQD, T::RC) => rule!([
            PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC
            ALT_PATH ACCESS_FLAGS PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE
        ]),
        (S::SQD, S::SQD, T::XRC_SEND) => rule!([
            PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC
            ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE
        ]),
        (S::SQD, S::SQD, T::XRC_RECV) => rule!([
            PORT AV TIMEOUT MAX_DEST_RD_ATOMIC
            ALT_PATH ACCESS_FLAGS PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE
        ]),
        // The kernel's table has AV too. But it adds PORT to that, which the table then refuses.
        (S::SQD, S::SQD, T::UC) => rule!([ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE]),

        // The kernel's table has these cells for every type, even one that never is in SQE.
        (S::SQD, S::SQD | S::RTS, _) | (S::SQE, S::RTS, _) => rule!(),

        _ => return None,
    })
}

const fn dci_rule(from: QpState, to: QpState) -> Option<Rule> {
    Some(match (from, to) {
        (QpState::RESET, QpState::INIT) => rule!(PKEY_INDEX PORT),
        (QpState::INIT, QpState::INIT) => rule!([PKEY_INDEX PORT]),
        (QpState::INIT, QpState::RTR) => rule!(PATH_MTU[PKEY_INDEX AV]),
        (QpState::RTR, QpState::RTS) => {
            rule!(TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC SQ_PSN[MIN_RNR_TIMER])
        }
        (QpState::RTS, QpState::RTS) => rule!([MIN_RNR_TIMER]),
        _ => return None,
    })
}

const fn dct_rule(from: QpState, to: QpState) -> Option<Rule> {
    Some(match (from, to) {
        (QpState::RESET, QpState::INIT) => rule!(PKEY_INDEX PORT ACCESS_FLAGS),
        (QpState::INIT, QpState::RTR) => rule!(AV PATH_MTU MIN_RNR_TIMER),
        _ => return None,
    })
}

/// The attributes that the kernel takes out of a modify without a word, so that XRC can be
/// connected with RC's masks.
pub const fn ignored(qp_type: QpType) -> QpMask {
    match qp_type {
        QpType::XRC_SEND => rule!(MAX_DEST_RD_ATOMIC MIN_RNR_TIMER).required,
        QpType::XRC_RECV => rule!(MAX_QP_RD_ATOMIC RETRY_CNT RNR_RETRY).required,
        _ => QpMask::empty(),
    }
}

/// How a modify breaks the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Violation {
    /// No transition leads from the one state to the other.
    NoSuchTransition,
    /// The transition exists, with other attributes.
    WrongMask {
        /// Required and not given.
        missing: QpMask,
        /// Given and not allowed.
        surplus: QpMask,
    },
}

/// Checks a modify's states and mask against the table. On DC, `STATE` must be given.
pub fn check(qp_type: QpType, from: QpState, to: QpState, mask: QpMask) -> Result<(), Violation> {
    let Rule { required, optional } = rule(qp_type, from, to).ok_or(Violation::NoSuchTransition)?;
    let needs_state = matches!(qp_type, QpType::DCI | QpType::DCT);
    let missing = (required | if needs_state { QpMask::STATE } else { QpMask::empty() }) - mask;
    let surplus = mask - (required | optional | QpMask::STATE | ignored(qp_type));
    if missing.is_empty() && surplus.is_empty() {
        Ok(())
    } else {
        Err(Violation::WrongMask { missing, surplus })
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoSuchTransition => f.write_str("there is no such transition"),
            Self::WrongMask { missing, surplus } if surplus.is_empty() => {
                write!(f, "missing {missing}")
            }
            Self::WrongMask { missing, surplus } if missing.is_empty() => {
                write!(f, "{surplus} not allowed")
            }
            Self::WrongMask { missing, surplus } => {
                write!(f, "missing {missing}; {surplus} not allowed")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violation_names_missing_surplus_and_unknown_bits() {
        let mask = QpMask::PORT | QpMask::QKEY | QpMask::from_bits_retain(1 << 30);
        let violation = check(QpType::RC, QpState::RESET, QpState::INIT, mask).unwrap_err();
        assert_eq!(
            violation.to_string(),
            "missing ACCESS_FLAGS, PKEY_INDEX; QKEY, 0x40000000 not allowed"
        );
    }

    #[test]
    fn unknown_types_and_states_have_no_transitions() {
        assert_eq!(rule(QpType(77), QpState::RTS, QpState::RESET), None);
        assert_eq!(rule(QpType::RC, QpState(9), QpState::RESET), None);
        assert_eq!(rule(QpType::RC, QpState::RTS, QpState(9)), None);
    }
}
