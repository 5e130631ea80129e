//! Raw packet QPs, and hash QPs, which are raw QPs with no queues of their own.

use std::ops::Range;

use verbsim_api::{
    Cause, Opcode, Operands, Payload, QpAttr, QpFlags, QpHandle, QpInit, QpMask, QpState, QpType,
    Qpn, RateLimit, RawPacketCaps, Result, SendFlags, Status, WqFlags, Wr,
};

use super::local::Denied;
use super::post::{Buffer, Extra, Way, Wqe};
use super::transmit::{Failure, Halt};
use super::{Burst, Engine, Qp, Timer};
use crate::model::ethernet::offload::{self, FCS_LEN, Template};
use crate::model::ethernet::{
    Arrival, Checks, ETHERNET_HEADER, Frame, Landing, Pacer, Refusal, Spreader, ToSwitch, Why,
    check_offered,
};
use crate::model::memory::append_bytes;
use crate::model::time::wire_time;
use crate::model::{
    ContextId, Core, Io, Nic, PortId, Work, cause as common, check_range, check_unused,
};

pub(in crate::model) struct RawQp {
    pub context: ContextId,
    pub flows: usize,
    spreader: Option<Spreader>,
    max_tso_header: u16,
    pacer: Pacer,
    /// The frames of the oldest request that have left, while that counts as started.
    frames_sent: u32,
}

/// How a request becomes frames. A plain send is one frame with no template.
struct Cut {
    template: Option<Template>,
    header_len: usize,
    payload_len: u32,
    per_frame: u32,
}

impl Cut {
    fn payload_of(&self, frame: u32) -> Range<u32> {
        let start = frame * self.per_frame;
        start..self.payload_len.min(start.saturating_add(self.per_frame))
    }
}

impl Qp {
    fn raw_mut(&mut self) -> &mut RawQp {
        self.raw.as_mut().expect("only raw QPs get here")
    }

    /// A hash QP has no state or attributes to change or report.
    pub(super) fn check_has_states(&self) -> Result<(), Refusal> {
        let is_hash_qp = self.raw.as_ref().is_some_and(|raw| raw.spreader.is_some());
        if is_hash_qp { Err(Refusal::HashQpHasNoStates) } else { Ok(()) }
    }
}

impl Core {
    /// The last step of creating a raw QP that can fail.
    pub(super) fn adopt_raw_qp(&mut self, init: &QpInit) -> Result<Box<RawQp>> {
        self.check_net_raw("a raw packet QP")?;
        let pd = init.pd.ok_or(common::Refusal::NoSuchObject { what: "PD" })?;
        Ok(Box::new(RawQp {
            context: self.pds.get(pd)?.context,
            flows: 0,
            spreader: init.rss.as_ref().map(|rss| Spreader::new(self, init, rss)).transpose()?,
            max_tso_header: init.max_tso_header,
            pacer: Pacer::default(),
            frames_sent: 0,
        }))
    }

    fn check_rate(&self, kbits: u32) -> Result<()> {
        let limits = &self.profile.limits;
        check_offered("rate limits", limits.max_rate_limit > 0)?;
        match kbits {
            0 => Ok(()),
            _ => check_range("the rate limit", kbits, limits.min_rate_limit, limits.max_rate_limit),
        }
    }
}

impl Nic {
    /// The QP of a flow, which keeps it alive.
    pub(in crate::model) fn raw_qp(&mut self, qpn: Qpn) -> &mut RawQp {
        self.qps.get_mut(&qpn).expect("a flow keeps its QP").raw_mut()
    }

    pub(in crate::model) fn spreader_of(&self, qpn: Qpn) -> Option<&Spreader> {
        self.qps.get(&qpn)?.raw.as_ref()?.spreader.as_ref()
    }

    pub(in crate::model) fn receive_frame(
        &mut self,
        io: &mut Io,
        qpn: Qpn,
        arrival: &Arrival,
    ) -> Result<(), Why> {
        // If the QP is another process's, that one steers the frame too.
        self.drive(io, qpn, |engine| engine.receive_frame(arrival)).unwrap_or(Ok(()))
    }

    pub fn set_rate_limit(&mut self, io: &mut Io, qp: QpHandle, limit: &RateLimit) -> Result<()> {
        self.drive_handle(io, qp, |engine| {
            engine.set_rate_limit(*limit).map_err(|error| engine.name_qp(error))
        })?
    }
}

/// Verbs.
impl Engine<'_> {
    /// The first step of destroying a raw QP, and the only one that can fail.
    pub(super) fn release_raw_qp(&mut self) -> Result<()> {
        let raw = self.qp.raw_mut();
        check_unused("QP", raw.flows, "flows")?;
        raw.spreader.iter().for_each(|spreader| spreader.release(self.core));
        Ok(())
    }

    /// Runs before the transition table is asked.
    pub(super) fn check_raw_modify(&self, change: &QpAttr) -> Result<()> {
        self.qp.check_has_states()?;
        if change.mask.contains(QpMask::PORT) {
            self.core.check_ethernet(change.port)?;
        }
        if change.mask.contains(QpMask::RATE_LIMIT) {
            self.core.check_rate(change.rate_limit)?;
        }
        match change.transition_from(self.state()) {
            (QpState::SQE, QpState::RTS) => Err(Refusal::OnlyResetRevives.into()),
            _ => Ok(()),
        }
    }

    /// Runs once a modify has been applied.
    pub(super) fn note_raw_modify(&mut self, change: &QpAttr) {
        if change.mask.contains(QpMask::RATE_LIMIT) || self.state() == QpState::RESET {
            let limit = RateLimit::new(self.qp.attr.rate_limit);
            self.qp.raw_mut().pacer.set(limit);
        }
        self.stop_waiting_for_pacer();
    }

    fn set_rate_limit(&mut self, limit: RateLimit) -> Result<()> {
        let (qp_type, state) = (self.qp.qp_type, self.state());
        self.core.check_rate(limit.kbits)?;
        self.qp.check_has_states()?;
        let refusal = if qp_type != QpType::RAW_PACKET {
            Refusal::NotRaw { qp_type }
        } else if state != QpState::RTS {
            Refusal::RateNeedsRts { state }
        } else if limit.kbits == 0 && limit != RateLimit::default() {
            Refusal::BurstNeedsRate
        } else {
            self.qp.attr.rate_limit = limit.kbits;
            self.qp.raw_mut().pacer.set(limit);
            self.stop_waiting_for_pacer();
            return Ok(());
        };
        Err(refusal.into())
    }

    /// The doorbell may be set far ahead, for a rate or a state that no longer holds.
    fn stop_waiting_for_pacer(&mut self) {
        if self.qp.lane.timers.is_running(Timer::Doorbell) {
            self.restart_doorbell();
        }
    }

    /// The post-time checks that only raw QPs have.
    pub(super) fn check_raw_request(&self, request: &Wr<'_>, way: Way) -> Result<()> {
        let max_tso = self.core.profile.limits.max_tso;
        let most = self.qp.raw.as_ref().map_or(0, |raw| raw.max_tso_header.into());
        let can_sum = self.core.profile.raw_packet_caps.contains(RawPacketCaps::IP_CSUM);
        let refusal = match (request.opcode, request.operands, &request.payload) {
            _ if request.flags.contains(SendFlags::IP_CSUM) && !can_sum => Refusal::NoChecksums,
            (Opcode::TSO, Operands::Tso { header, .. }, _)
                if !(ETHERNET_HEADER..=most).contains(&header.len()) =>
            {
                Refusal::TsoHeaderLength { len: header.len(), most }
            }
            // mlx5 adds up the entries only in a list. In a batch, the device finds out.
            (Opcode::TSO, _, Payload::Registered(sges))
                if way == Way::List && sges.total_len() > max_tso.into() =>
            {
                Refusal::TsoPayloadLength { len: sges.total_len(), most: max_tso }
            }
            (Opcode::SEND, _, Payload::Registered(sges)) if sges.is_empty() => Refusal::NoFrame,
            _ => return Ok(()),
        };
        Err(refusal.into())
    }
}

/// Sending.
impl Engine<'_> {
    /// The doorbell, outside SQE and ERR.
    pub(super) fn transmit_frames(&mut self) {
        let mut burst = Burst::new();
        while !self.qp.lane.wqes.is_empty()
            && (self.state() == QpState::RTS || self.qp.lane.requester.started > 0)
        {
            if burst.is_full() {
                return self.start_timer(Timer::Doorbell, wire_time(burst.bytes));
            }
            if self.send_frames_express(&mut burst) {
                continue;
            }
            match self.send_frame(&mut burst) {
                Ok(()) => {}
                Err(Halt::Blocked) => return,
                Err(Halt::Until(at)) => return self.set_timer(Timer::Doorbell, at),
                Err(Halt::Failed(failure)) => return self.fail_oldest(failure),
            }
        }
    }

    /// Sends the oldest request's next frame.
    fn send_frame(&mut self, burst: &mut Burst) -> Result<(), Halt> {
        self.admit_send(0)?;
        let (cut, now, is_started) = (self.cut()?, self.io.now, self.qp.lane.requester.started > 0);
        let raw = self.qp.raw_mut();
        let (index, context) = (if is_started { raw.frames_sent } else { 0 }, raw.context);
        let payload = cut.payload_of(index);
        let len = offload::padded(cut.header_len + payload.len());
        raw.pacer
            .admit(now.elapsed(), (len + FCS_LEN) as u32)
            .map_err(|wait| Halt::Until(now + wait))?;
        raw.frames_sent = index + 1;

        let (is_last, mut bytes) = (payload.end == cut.payload_len, self.gather_frame(payload)?);
        if let Some(template) = &cut.template {
            template.fit(&mut bytes, index, cut.per_frame, is_last);
        }
        if self.qp.lane.wqes[0].flags.contains(SendFlags::IP_CSUM) {
            offload::fill_checksums(&mut bytes);
        }
        bytes.resize(len, 0);
        burst.add(1, len as u32);
        self.core.counters.packets += 1;
        self.core.counters.payload_bytes += len as u64;
        let from = PortId { nic: self.core.id, port: self.qp.attr.port };
        let Wqe { wr_id, opcode, .. } = self.qp.lane.wqes[0];
        let (context, work) =
            (Some(context), (self.qp.qpn, Work { wr_id, opcode, index, refusal: None }));
        self.io.frames.push_back(ToSwitch::Frame(Frame { from, context, work, bytes }));

        self.qp.lane.requester.started = usize::from(!is_last);
        if is_last {
            self.complete_oldest();
            self.report_drained();
        }
        Ok(())
    }

    /// Checks the oldest request.
    fn cut(&mut self) -> Result<Cut, Failure> {
        let (most, wqe) = (self.port().longest_frame(), &self.qp.lane.wqes[0]);
        let (opcode, qp_type, max_tso) =
            (wqe.opcode, self.qp.qp_type, self.core.profile.limits.max_tso);
        if !self.core.send_ops(qp_type).allows(opcode) {
            return Err((Status::LOC_QP_OP_ERR, common::Why::WrongTransport { opcode, qp_type }));
        }
        let len = match &wqe.buffer {
            Buffer::Inline(bytes) => bytes.len() as u64,
            Buffer::Registered(sges) => sges.total_len(),
        };
        let (template, header_len, per_frame) = match &wqe.extra {
            Extra::Tso { .. } if len > max_tso.into() => {
                return Err((Status::LOC_LEN_ERR, Why::OverMaxTso { len, most: max_tso }.into()));
            }
            Extra::Tso { header, mss } => match Template::parse(header).filter(|_| *mss > 0) {
                None => return Err((Status::LOC_QP_OP_ERR, Why::CannotSegment.into())),
                template => (template, header.len(), u32::from(*mss)),
            },
            _ => (None, 0, u32::MAX),
        };
        let first = header_len as u64 + len.min(per_frame.into());
        if !(ETHERNET_HEADER as u64..=most as u64).contains(&first) {
            return Err((Status::LOC_LEN_ERR, Why::FrameLength { len: first, most }.into()));
        }
        Ok(Cut { template, header_len, payload_len: len as u32, per_frame })
    }

    /// The oldest request's TSO header, if it has one, and then part of its payload.
    fn gather_frame(&mut self, part: Range<u32>) -> Result<Vec<u8>, Denied> {
        let spans = self.source(part.start, part.end - part.start)?;
        let (mut frame, wqe) =
            (self.core.spare_frames().pop().unwrap_or_default(), &self.qp.lane.wqes[0]);
        if let Extra::Tso { header, .. } = &wqe.extra {
            frame.extend_from_slice(header);
        }
        if let Buffer::Inline(bytes) = &wqe.buffer {
            frame.extend_from_slice(&bytes[part.start as usize..part.end as usize]);
        }
        append_bytes(&spans, &mut frame, &mut *self.io.memory)?;
        Ok(frame)
    }
}

/// Receiving.
impl Engine<'_> {
    fn receive_frame(&mut self, arrival: &Arrival) -> Result<(), Why> {
        let (qpn, state, flags) = (self.qp.qpn, self.state(), self.qp.flags);
        let (raw, sent) = (self.qp.raw_mut(), arrival.frame);
        let loopback = match arrival.headers.is_multicast() {
            true => QpFlags::SELF_LOOPBACK_MULTICAST,
            false => QpFlags::SELF_LOOPBACK_UNICAST,
        };
        if (sent.from.nic, sent.context) == (self.core.id, Some(raw.context))
            && !flags.contains(loopback)
        {
            return Err(Why::OwnFrame { qpn, frame: arrival.describe() });
        }
        if let Some(spreader) = &raw.spreader {
            let wq = spreader.pick(self.core, arrival.headers);
            return self.core.receive_on_wq(self.io, wq, arrival);
        }
        // mlx5 starts the receive queue on the way to INIT, not to RTR.
        if matches!(state, QpState::RESET | QpState::ERR) {
            return Err(Why::NotReceiving { qpn, state, frame: arrival.describe() });
        }
        self.claim_receive();
        let forced =
            self.forced_receive_status().map(|status| Err((status, common::Why::Injected)));
        let (Some(claimed), Some(landing)) = (&self.qp.lane.responder.receive, self.landing())
        else {
            return Err(Why::NoReceive { qpn, frame: arrival.describe() });
        };
        match forced.unwrap_or_else(|| landing.fill(self.core, self.io, &claimed.request, arrival))
        {
            Ok(success) => _ = self.end_receive(Ok(success), false),
            Err((status, why)) if Landing::is_fatal(status) => self.fail_receive(status, why),
            Err((status, why)) => _ = self.end_receive(Err((status, Some(Cause::new(why)))), false),
        }
        Ok(())
    }

    fn landing(&self) -> Option<Landing> {
        let (flags, mut offloads) = (self.qp.flags, WqFlags::empty());
        offloads.set(WqFlags::CVLAN_STRIPPING, flags.contains(QpFlags::CVLAN_STRIPPING));
        offloads.set(WqFlags::SCATTER_FCS, flags.contains(QpFlags::SCATTER_FCS));
        let checks = match self.core.profile.raw_packet_caps.contains(RawPacketCaps::IP_CSUM) {
            false => Checks::Nothing,
            true if flags.contains(QpFlags::TUNNEL_OFFLOADS) => Checks::Innermost,
            true => Checks::Outer,
        };
        Some(Landing { scope: self.scope(), cq: self.qp.recv_cq?, offloads, checks })
    }
}
