//! DC and SRD: reliable transports that connect on demand, and DC's streams.

use std::time::Duration;

use verbsim_api::{Cause, Gid, Psn, QpHandle, QpState, QpType, Result, Status};

use super::lane::Peer;
use super::sequence::Responder;
use super::{Engine, Timer};
use crate::model::cause::{Count, Refusal, Why};
use crate::model::packet::{Connection, Packet};
use crate::model::{Io, LATENCY, Late, Nic};

/// How much longer than the shortest an SRD request's path can be.
const SRD_PATH_SPREAD: Duration = Duration::from_micros(8);
const SRD_HOP_LIMIT: u8 = 64;
/// How long a DCT waits for the rest of a message: far more than any RNR wait or usual timeout.
const DCT_PATIENCE: Duration = Duration::from_secs(10);

impl Nic {
    pub fn reset_stream(&mut self, io: &mut Io, handle: QpHandle, stream: u16) -> Result<()> {
        self.drive_handle(io, handle, |engine| {
            engine.reset_stream(stream).map_err(|refusal| engine.name_qp(refusal.into()))
        })?
    }
}

impl Engine<'_> {
    pub(super) fn connects_on_demand(&self) -> bool {
        matches!(self.qp.qp_type, QpType::DCI | QpType::DCT | QpType::SRD)
    }

    /// Moves to the lane for a new request. On SRD that is a free one, with a delay of its own.
    pub(super) fn pick_lane(&mut self, stream: u16) {
        if self.qp.qp_type == QpType::SRD {
            let lanes = self.qp.lanes();
            let id = lanes.free.pop().unwrap_or(lanes.used);
            lanes.used = lanes.used.max(id + 1);
            self.qp.switch_to(id);
            let detour = self.core.random.below(SRD_PATH_SPREAD.as_nanos() as u64);
            let late = self.io.lateness(Late::Start).unwrap_or_default();
            self.start_timer(Timer::Doorbell, LATENCY + Duration::from_nanos(detour) + late);
        } else if self.qp.streams.is_some() {
            self.qp.switch_to(stream.into());
        }
    }

    /// Connects the lane to `to`, unless earlier requests to another target must end first, or
    /// as many streams run as can.
    pub(super) fn connect(&mut self, to: Peer, key: u64) -> bool {
        let lane = &self.qp.lane;
        let is_connected = lane.peer.is_some_and(|peer| {
            let held = peer.connection.map(|connection| connection.key);
            (peer.route, peer.qpn, held) == (to.route, to.qpn, Some(key))
        });
        if lane.requester.started > 0 {
            return is_connected;
        }
        if !self.take_channel() {
            return false;
        }
        self.core.last_serial += 1;
        let (initiator, lane, serial) = (self.qp.qpn, self.qp.lane.id, self.core.last_serial);
        let connection = Some(Connection { initiator, lane, serial, key });
        self.qp.lane.peer = Some(Peer { connection, ..to });
        self.qp.lane.sq_psn = Psn::default();
        self.restart_requester();
        true
    }

    fn take_channel(&mut self) -> bool {
        let Some(streams) = self.qp.streams else { return true };
        let id = self.qp.lane.id;
        let lanes = self.qp.lanes();
        if lanes.running.contains(&id) || lanes.running.len() < 1 << streams.log_concurrent {
            lanes.running.insert(id);
            return true;
        }
        if !lanes.waiting.contains(&id) {
            lanes.waiting.push_back(id);
        }
        false
    }

    /// The lane has nothing under way, so it disconnects, and a stream that waits gets its turn.
    pub(super) fn disconnect(&mut self) {
        self.qp.lane.peer = None;
        let id = self.qp.lane.id;
        if self.qp.streams.is_none() || !self.qp.lanes().running.remove(&id) {
            return;
        }
        let lanes = self.qp.lanes();
        // A stream that waits is healthy and has a request, so it takes the channel when it rings.
        if let Some(next) = lanes.waiting.pop_front() {
            lanes.running.insert(next);
            self.on_lane(next, |engine| engine.schedule(Timer::Doorbell));
        }
    }

    /// A DC request has failed. With streams, only its own goes down, until too many have.
    pub(super) fn fail_stream(&mut self, why: Why) {
        let Some(streams) = self.qp.streams else { return self.enter_error(why) };
        self.qp.lanes().errored += 1;
        let errored = self.qp.lanes().errored;
        if errored >= 1 << streams.log_errored {
            let count = Count(errored.into(), "stream");
            return self.enter_error(Why::TooManyBadStreams { count, last: Box::new(why) });
        }
        self.qp.lane.failure = Some(Cause::new(Why::Flushed { first: Cause::new(why) }));
        self.restart_requester();
        let id = self.qp.lane.id;
        self.qp.lanes().waiting.retain(|&waiting| waiting != id);
        self.disconnect();
        self.restart_doorbell();
    }

    fn reset_stream(&mut self, stream: u16) -> Result<(), Refusal> {
        let (qp_type, state) = (self.qp.qp_type, self.state());
        if qp_type != QpType::DCI {
            return Err(Refusal::NotForType { what: "a stream", qp_type });
        }
        if state != QpState::RTS {
            return Err(Refusal::StreamResetIn { state });
        }
        let lane = self.qp.find_lane(stream.into()).filter(|lane| lane.failure.is_some());
        self.qp.switch_to(lane.ok_or(Refusal::StreamIsHealthy { stream })?.id);
        self.flush_lane();
        self.qp.lane.failure = None;
        self.qp.lanes().errored -= 1;
        Ok(())
    }

    /// Moves to the lane that an arriving packet belongs to. A new connection starts it afresh.
    pub(super) fn find_connection(
        &mut self,
        packet: &Packet,
        connection: Connection,
    ) -> Result<(), Why> {
        let serial_of = |peer: Option<Peer>| Some(peer?.connection?.serial);
        if packet.is_response() {
            let lane = self.qp.find_lane(connection.lane);
            lane.filter(|lane| serial_of(lane.peer) == Some(connection.serial))
                .ok_or(Why::OldConnection)?;
            self.qp.switch_to(connection.lane);
            return Ok(());
        }
        let id = self.qp.serving_lane(packet.route.from, connection);
        if let Some(earlier) = self.qp.lanes().late_receiver.take() {
            self.on_lane(earlier, Self::end_late_receive);
        }
        self.qp.switch_to(id);
        match serial_of(self.qp.lane.peer) {
            Some(serial) if serial > connection.serial => return Err(Why::OldConnection),
            Some(serial) if serial == connection.serial => return Ok(()),
            _ => {}
        }
        self.abandon_message();
        let hop_limit = self.qp.attr.av.grh.map_or(SRD_HOP_LIMIT, |grh| grh.hop_limit);
        let route = packet.route.reversed(self.port().id, hop_limit);
        let lane = &mut self.qp.lane;
        lane.peer = Some(Peer { route, qpn: connection.initiator, connection: Some(connection) });
        lane.rq_psn = Psn::default();
        lane.responder = Responder::default();
        Ok(())
    }

    /// An initiator can vanish in the middle of a send, and a DCT never fails to free its receive.
    #[inline]
    pub(super) fn watch_for_abandonment(&mut self) {
        match (self.qp.qp_type, &self.qp.lane.responder.receive) {
            (QpType::DCT, Some(_)) => self.start_timer(Timer::Retry, DCT_PATIENCE),
            (QpType::DCT, None) => self.qp.lane.timers.cancel(Timer::Retry),
            _ => {}
        }
    }

    /// Gives up on a serving lane's connection, and ends the receive that it has begun to fill.
    pub(super) fn abandon_message(&mut self) {
        self.qp.lane.timers.cancel(Timer::Retry);
        self.qp.lane.responder.is_failing = true;
        if self.qp.lane.responder.receive.is_some() {
            self.fail_receive(Status::REM_ABORT_ERR, Why::Abandoned);
        }
    }

    /// The sender of the lane's requests, if this QP's domain has no address handle for it.
    pub(super) fn unknown_sender(&self) -> Option<Gid> {
        let gid = self.qp.lane.peer?.route.grh?.dgid;
        Some(gid).filter(|&gid| !self.knows(gid))
    }

    pub(super) fn knows(&self, gid: Gid) -> bool {
        self.qp.domain.is_some_and(|domain| self.core.pds[domain].knows(gid))
    }
}
