//! Every cell of the transition table, and every attribute in every cell.

use verbsim::{AltPath, DeviceCaps, LinkLayer, MigState, Need, QpMask, Sge, XrcdInit};

use crate::support::*;

const STATES: [QpState; 7] = [
    QpState::RESET,
    QpState::INIT,
    QpState::RTR,
    QpState::RTS,
    QpState::SQD,
    QpState::SQE,
    QpState::ERR,
];

/// Written from the specification, not from the model's table: `FROM TO: required / optional`.
/// The moves to RESET and to ERR, which take no attributes and which a DCT lacks, are in `cell`.
const RC: &str = "
    RESET INIT: PKEY_INDEX PORT ACCESS_FLAGS /
    INIT INIT: / PKEY_INDEX PORT ACCESS_FLAGS
    INIT RTR: AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER / ALT_PATH ACCESS_FLAGS PKEY_INDEX
    RTR RTS: SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC / CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    RTS RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    SQD SQD: / PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ALT_PATH ACCESS_FLAGS PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE";
const UC: &str = "
    RESET INIT: PKEY_INDEX PORT ACCESS_FLAGS /
    INIT INIT: / PKEY_INDEX PORT ACCESS_FLAGS
    INIT RTR: AV PATH_MTU DEST_QPN RQ_PSN / ALT_PATH ACCESS_FLAGS PKEY_INDEX
    RTR RTS: SQ_PSN / CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    RTS RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    SQD SQD: / ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE
    SQE RTS: / CUR_STATE ACCESS_FLAGS";
const UD: &str = "
    RESET INIT: PKEY_INDEX PORT QKEY /
    INIT INIT: / PKEY_INDEX PORT QKEY
    INIT RTR: / PKEY_INDEX QKEY
    RTR RTS: SQ_PSN / CUR_STATE QKEY
    RTS RTS: / CUR_STATE QKEY
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: / CUR_STATE QKEY
    SQD SQD: / PKEY_INDEX QKEY
    SQE RTS: / CUR_STATE QKEY";
const SRD: &str = "
    RESET INIT: PKEY_INDEX PORT QKEY /
    INIT INIT: / PKEY_INDEX PORT QKEY
    INIT RTR: / PKEY_INDEX QKEY
    RTR RTS: SQ_PSN / CUR_STATE QKEY RNR_RETRY
    RTS RTS: / CUR_STATE QKEY
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: / CUR_STATE QKEY
    SQD SQD: / PKEY_INDEX QKEY
    SQE RTS: / CUR_STATE QKEY";
const XRC_SEND: &str = "
    RESET INIT: PKEY_INDEX PORT ACCESS_FLAGS /
    INIT INIT: / PKEY_INDEX PORT ACCESS_FLAGS
    INIT RTR: AV PATH_MTU DEST_QPN RQ_PSN / ALT_PATH ACCESS_FLAGS PKEY_INDEX
    RTR RTS: SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC / CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    RTS RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS PATH_MIG_STATE
    SQD SQD: / PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC ALT_PATH ACCESS_FLAGS PKEY_INDEX PATH_MIG_STATE";
const XRC_RECV: &str = "
    RESET INIT: PKEY_INDEX PORT ACCESS_FLAGS /
    INIT INIT: / PKEY_INDEX PORT ACCESS_FLAGS
    INIT RTR: AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER / ALT_PATH ACCESS_FLAGS PKEY_INDEX
    RTR RTS: SQ_PSN TIMEOUT / CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    RTS RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: / CUR_STATE ALT_PATH ACCESS_FLAGS MIN_RNR_TIMER PATH_MIG_STATE
    SQD SQD: / PORT AV TIMEOUT MAX_DEST_RD_ATOMIC ALT_PATH ACCESS_FLAGS PKEY_INDEX MIN_RNR_TIMER PATH_MIG_STATE";
const RAW: &str = "
    RESET INIT: PORT /
    INIT INIT: /
    INIT RTR: /
    RTR RTS: / RATE_LIMIT
    RTS RTS: / RATE_LIMIT
    RTS SQD: / EN_SQD_ASYNC_NOTIFY
    SQD RTS: /
    SQD SQD: /";
const DCI: &str = "
    RESET INIT: PKEY_INDEX PORT /
    INIT INIT: / PKEY_INDEX PORT
    INIT RTR: PATH_MTU / PKEY_INDEX AV
    RTR RTS: SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC / MIN_RNR_TIMER
    RTS RTS: / MIN_RNR_TIMER";
const DCT: &str = "
    RESET INIT: PKEY_INDEX PORT ACCESS_FLAGS /
    INIT RTR: AV PATH_MTU MIN_RNR_TIMER /";

fn mask(names: &str) -> QpMask {
    names.split_whitespace().map(|name| QpMask::from_name(name).unwrap()).collect()
}

fn cell(table: &str, from: QpState, to: QpState) -> Option<(QpMask, QpMask)> {
    let goes_down = to == QpState::RESET || (to == QpState::ERR && from != QpState::RESET);
    if goes_down && table != DCT {
        return Some((QpMask::empty(), QpMask::empty()));
    }
    let row = table.lines().find_map(|line| line.trim().strip_prefix(&format!("{from} {to}:")))?;
    row.split_once('/').map(|(required, optional)| (mask(required), mask(optional)))
}

struct Bench {
    net: Net,
    table: &'static str,
    peer: Peer,
    remote: Peer,
    /// A good value for every attribute.
    values: QpAttr,
}

/// A peer with a QP of any type, and what that type needs.
fn peer_of(net: &Net, host: usize, qp_type: QpType) -> Result<Peer> {
    if !matches!(qp_type, QpType::XRC_RECV | QpType::DCT) {
        return net.peer(host, &QpConfig::new(qp_type));
    }
    let (mut peer, config) = (net.peer(host, &rc())?, QpConfig::new(qp_type));
    peer.qp = match qp_type {
        QpType::DCT => peer.pd.create_qp(&config.cq(&peer.cq).srq(&peer.pd.create_srq(1, 1)?))?,
        _ => peer.context.open_xrcd(XrcdInit::private())?.create_qp(&config)?,
    };
    Ok(peer)
}

impl Bench {
    fn new(net: &Net, qp_type: QpType, table: &'static str) -> Result<Self> {
        let (peer, remote) = (peer_of(net, 0, qp_type)?, peer_of(net, 1, qp_type)?);
        let mut values = peer.qp.connection_attr(&remote.qp.endpoint()?)?;
        values.alt_path = AltPath { av: values.av, pkey_index: 0, timeout: 14 };
        values.path_mig_state = MigState::MIGRATED;
        values.caps = peer.qp.caps();
        Ok(Self { net: net.clone(), table, peer, remote, values })
    }

    async fn reach(&mut self, state: QpState) -> Result<()> {
        if self.peer.qp.state()? == state {
            return Ok(());
        }
        match self.peer.qp.qp_type() {
            QpType::DCT => self.peer = peer_of(&self.net, 0, QpType::DCT)?,
            _ => self.peer.qp.modify(&to(QpState::RESET))?,
        }
        let qp = &self.peer.qp;
        match state {
            QpState::RESET => {}
            QpState::INIT | QpState::RTR => qp.advance_to(state, &self.values)?,
            _ => qp.advance_to(QpState::RTS, &self.values)?,
        }
        if state == QpState::SQE {
            let (ah, unregistered) =
                (qp.ah_to(&self.remote.qp.endpoint()?)?, Sge { len: 1, ..Sge::default() });
            qp.post(
                Wr::send(bad_lkey(unregistered)).to(ah.to(self.remote.qp.qpn(), 0)).signaled(),
            )?;
            fails(&self.peer.cq, 0, Status::LOC_PROT_ERR).await?;
            ends_up_in(qp, state).await?;
        } else if matches!(state, QpState::SQD | QpState::ERR) {
            qp.modify(&to(state))?;
        }
        self.await_drain()
    }

    fn await_drain(&self) -> Result<()> {
        let deadline = self.net.now() + PATIENCE;
        while self.peer.qp.query()?.sq_draining {
            assert!(self.net.now() < deadline, "an empty queue does not drain");
        }
        Ok(())
    }

    /// Tries one modify, and checks its errno and the state that it leaves.
    async fn check(
        &mut self,
        from: QpState,
        to: QpState,
        mask: QpMask,
        expected: Option<Errno>,
    ) -> Result<()> {
        self.reach(from).await?;
        let datagram_attrs =
            "STATE CUR_STATE EN_SQD_ASYNC_NOTIFY PKEY_INDEX PORT QKEY SQ_PSN RNR_RETRY";
        let is_beyond_efa =
            is_efa(&self.peer.context) && !self::mask(datagram_attrs).contains(mask);
        let expected = if is_beyond_efa { Some(Errno::EOPNOTSUPP) } else { expected };
        // A driver without rate limits may refuse the bit before it looks at the table.
        let lacks_rate_limits = self.peer.context.attr().limits.max_rate_limit == 0;
        let result =
            self.peer.qp.modify(&self.values.with_state(to).with_cur_state(from).with_mask(mask));
        let refusal = result.as_ref().err().map(|error| match error.errno() {
            Errno::EOPNOTSUPP if mask.contains(QpMask::RATE_LIMIT) && lacks_rate_limits => {
                expected.unwrap_or(Errno::EOPNOTSUPP)
            }
            errno => errno,
        });
        self.await_drain()?;
        let outcome = (refusal, self.peer.qp.state()?);
        let expected = (expected, if expected.is_none() { to } else { from });
        assert_eq!(outcome, expected, "{from}→{to} with {mask}: {result:?}");
        Ok(())
    }

    /// What an alternate path gives where the table allows one.
    fn alt_path_outcome(&self) -> Result<Option<Errno>> {
        let context = &self.peer.context;
        Ok(if context.local_port()?.attr.link_layer == LinkLayer::ETHERNET {
            Some(Errno::EINVAL)
        } else {
            (!context.attr().caps.contains(DeviceCaps::AUTO_PATH_MIG)).then_some(Errno::EOPNOTSUPP)
        })
    }

    /// What the kernel takes out of an XRC QP's mask before it looks at the table.
    fn ignored(&self) -> QpMask {
        mask(match self.peer.qp.qp_type() {
            QpType::XRC_SEND => "MAX_DEST_RD_ATOMIC MIN_RNR_TIMER",
            QpType::XRC_RECV => "MAX_QP_RD_ATOMIC RETRY_CNT RNR_RETRY",
            _ => "",
        })
    }

    /// The states that a modify or a failed send can leave it in.
    fn reachable_states(&self) -> Result<Vec<QpState>> {
        let has_sqe = matches!(self.peer.qp.qp_type(), QpType::UC | QpType::UD | QpType::SRD)
            && Need::Sqe.is_met(&self.peer.context)?;
        let is_reachable = |&state: &QpState| match state {
            QpState::RESET => true,
            QpState::SQE => has_sqe,
            _ => STATES.iter().any(|&from| cell(self.table, from, state).is_some()),
        };
        Ok(STATES.into_iter().filter(is_reachable).collect())
    }

    async fn check_cell(&mut self, from: QpState, to: QpState) -> Result<()> {
        let refused = Some(Errno::EINVAL);
        let Some((required, optional)) = cell(self.table, from, to) else {
            // Not even with the attributes that lead to the same state from elsewhere.
            let elsewhere = STATES.iter().filter_map(|&other| cell(self.table, other, to));
            for mask in elsewhere.map(|(required, _)| required).chain([QpMask::empty()]) {
                self.check(from, to, mask | QpMask::STATE, refused).await?;
            }
            return Ok(());
        };
        let exact = required | QpMask::STATE;
        self.check(from, to, exact, None).await?;
        for bit in (QpMask::all() - QpMask::STATE).iter() {
            let expected = match bit {
                _ if self.ignored().contains(bit) => None,
                _ if !optional.contains(bit) => refused,
                QpMask::ALT_PATH => self.alt_path_outcome()?,
                _ => None,
            };
            self.check(from, to, exact ^ bit, expected).await?;
        }
        let everything = exact | (optional - QpMask::ALT_PATH);
        self.check(from, to, everything, None).await?;
        if from == to {
            let expected = refused.filter(|_| self.peer.qp.qp_type() == QpType::DCI);
            self.check(from, to, everything - QpMask::STATE, expected).await?;
        }
        Ok(())
    }

    /// The cells that need no SQD, or else all the others.
    async fn check_cells(&mut self, with_sqd: bool) -> Result<()> {
        for from in self.reachable_states()? {
            for to in STATES {
                let enters_sqd = to == QpState::SQD && cell(self.table, from, to).is_some();
                if with_sqd == (from == QpState::SQD || enters_sqd) {
                    self.check_cell(from, to).await?;
                }
            }
        }
        Ok(())
    }
}

#[verbsim::test(needs(rc), seeds = 1)]
async fn rc_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::RC, RC)?.check_cells(false).await
}

#[verbsim::test(needs(uc), seeds = 1)]
async fn uc_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::UC, UC)?.check_cells(false).await
}

#[verbsim::test(needs(ud), seeds = 1)]
async fn ud_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::UD, UD)?.check_cells(false).await
}

#[verbsim::test(needs(rc, sqd), seeds = 1)]
async fn rc_follows_the_table_around_sqd(net: Net) -> Result<()> {
    Bench::new(&net, QpType::RC, RC)?.check_cells(true).await
}

#[verbsim::test(needs(uc, sqd), seeds = 1)]
async fn uc_follows_the_table_around_sqd(net: Net) -> Result<()> {
    Bench::new(&net, QpType::UC, UC)?.check_cells(true).await
}

#[verbsim::test(needs(ud, sqd), seeds = 1)]
async fn ud_follows_the_table_around_sqd(net: Net) -> Result<()> {
    Bench::new(&net, QpType::UD, UD)?.check_cells(true).await
}

#[verbsim::test(needs(xrc), seeds = 1)]
async fn xrc_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::XRC_SEND, XRC_SEND)?.check_cells(false).await?;
    Bench::new(&net, QpType::XRC_RECV, XRC_RECV)?.check_cells(false).await
}

#[verbsim::test(needs(xrc, sqd), seeds = 1)]
async fn xrc_follows_the_table_around_sqd(net: Net) -> Result<()> {
    Bench::new(&net, QpType::XRC_SEND, XRC_SEND)?.check_cells(true).await?;
    Bench::new(&net, QpType::XRC_RECV, XRC_RECV)?.check_cells(true).await
}

#[verbsim::test(needs(dc), seeds = 1)]
async fn dc_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::DCI, DCI)?.check_cells(false).await?;
    Bench::new(&net, QpType::DCT, DCT)?.check_cells(false).await
}

#[verbsim::test(needs(srd), seeds = 1)]
async fn srd_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::SRD, SRD)?.check_cells(false).await
}

#[verbsim::test(needs(srd, sqd), seeds = 1)]
async fn srd_follows_the_table_around_sqd(net: Net) -> Result<()> {
    Bench::new(&net, QpType::SRD, SRD)?.check_cells(true).await
}

#[verbsim::test(needs(raw_packet, rate_limit), seeds = 1)]
async fn raw_follows_the_table(net: Net) -> Result<()> {
    Bench::new(&net, QpType::RAW_PACKET, RAW)?.check_cells(false).await
}

#[verbsim::test(needs(raw_packet, rate_limit, sqd), seeds = 1)]
async fn raw_follows_the_table_around_sqd(net: Net) -> Result<()> {
    Bench::new(&net, QpType::RAW_PACKET, RAW)?.check_cells(true).await
}

#[verbsim::test(needs(rc), seeds = 1)]
async fn an_rc_qp_cannot_claim_to_be_in_sqe(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    for state in STATES {
        assert_eq!(errno(client.qp.modify(&to(state).with_cur_state(QpState::SQE))), Errno::EINVAL);
    }
    assert_eq!(client.qp.state()?, QpState::RTS);
    Ok(())
}

#[verbsim::test(needs(rc), seeds = 1)]
async fn a_refusal_names_the_missing_attributes(net: Net) -> Result<()> {
    let Bench { peer, values, .. } = &Bench::new(&net, QpType::RC, RC)?;
    peer.qp.prepare()?;
    let mask = QpMask::AV | QpMask::DEST_QPN | QpMask::MAX_DEST_RD_ATOMIC | QpMask::MIN_RNR_TIMER;
    let error = peer.qp.modify(&values.with_mask(mask).with_state(QpState::RTR)).unwrap_err();
    assert_eq!(error.errno(), Errno::EINVAL);
    assert_eq!(
        error.to_string(),
        format!("modify_qp INIT→RTR on RC QP {}: missing PATH_MTU, RQ_PSN", peer.qp.qpn())
    );
    Ok(())
}

#[verbsim::test(needs(rc), seeds = 1)]
async fn a_value_out_of_range_is_refused_at_its_step(net: Net) -> Result<()> {
    let mut bench = Bench::new(&net, QpType::RC, RC)?;
    let (good, device, port) =
        (bench.values, bench.peer.context.attr().clone(), bench.peer.context.local_port()?);
    let over = |limit: u32| u8::try_from(limit + 1).unwrap_or(u8::MAX);
    let mut astray = good.av;
    astray.port = device.port_count + 1;
    let cases = [
        (good.with_pkey_index(port.attr.pkey_tbl_len), QpState::RESET),
        (good.with_path_mtu(verbsim::Mtu(0)), QpState::INIT),
        (good.with_max_dest_rd_atomic(over(device.limits.max_qp_rd_atom)), QpState::INIT),
        (good.with_port(0), QpState::RESET),
        (good.with_port(device.port_count + 1), QpState::RESET),
        (good.with_av(astray), QpState::INIT),
        (good.with_path_mtu(verbsim::Mtu(6)), QpState::INIT),
        (good.with_max_rd_atomic(over(device.limits.max_qp_init_rd_atom)), QpState::RTR),
        (good.with_timeout(32), QpState::RTR),
    ];
    // `limits-unchecked`
    for &(attr, stops_in) in unless_rxe(&bench.peer.context, &cases[..], &cases[3..]) {
        bench.reach(QpState::RESET).await?;
        assert_eq!(errno(bench.peer.qp.advance_to(QpState::RTS, &attr)), Errno::EINVAL, "{attr:?}");
        assert_eq!(bench.peer.qp.state()?, stops_in, "{attr:?}");
    }
    assert_eq!(errno(bench.peer.qp.modify(&to(QpState(42)))), Errno::EINVAL);
    Ok(())
}

#[verbsim::test(needs(rc), seeds = 1)]
async fn a_refused_modify_changes_nothing(net: Net) -> Result<()> {
    let (client, _server) = net.rc_pair()?;
    let before = client.qp.query()?;
    let with_surplus =
        QpAttr::new().with_min_rnr_timer(3).with_access(Access::empty()).with_qkey(1);
    // `stateless-modify-unchecked`
    let with_surplus =
        unless_rxe(&client.context, with_surplus, with_surplus.with_state(QpState::RTS));
    assert_eq!(errno(client.qp.modify(&with_surplus)), Errno::EINVAL);
    assert_eq!(client.qp.query()?, before);
    Ok(())
}
