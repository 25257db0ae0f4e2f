//! Measures round trips and loss from the headers of TCP and QUIC, for `flow` records.
//!
//! A tracker holds only what relates one packet to a later one. Its results are flow events, which the meters sum by
//! minute and subscriber.

mod holes;
mod quic;
mod round_trip;
mod tcp;

use serde::{Deserialize, Serialize};
use tapline_net::Side;

use crate::clock::Tick;
use crate::counters::Counters;
use crate::delay_queue::{FlowEvent, FlowEvents, Loss};
use crate::flow::FlowId;
use crate::limits::{AGING_INTERVAL, Budget};
use crate::packet::{Packet, TCP, UDP};
use holes::HoleTable;
use quic::QuicTracker;
use tcp::TcpTracker;

#[derive(Default, Serialize, Deserialize)]
enum ProtocolTracker {
    #[default]
    None,
    Tcp(TcpTracker),
    Quic(QuicTracker),
}

/// One flow's state, which the flow table stores.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tracker(ProtocolTracker);

/// The flow of the packet being tracked, and where the results go.
pub(crate) struct TrackerContext<'a> {
    pub flow: FlowId,
    pub now: Tick,
    pub events: &'a mut FlowEvents,
    pub counters: &'a mut Counters,
}

impl TrackerContext<'_> {
    #[inline]
    fn report_round_trip(&mut self, side: Side, micros: u32) {
        self.events.push_round_trip(self.flow, side, micros);
    }

    fn report_loss(&mut self, side: Side, loss: Loss) {
        self.events.push_event(self.flow, FlowEvent::Loss { side, loss });
    }
}

impl Tracker {
    #[inline]
    pub fn new(protocol: u8) -> Self {
        Self(match protocol {
            TCP => ProtocolTracker::Tcp(TcpTracker::default()),
            UDP => ProtocolTracker::Quic(QuicTracker::default()),
            _ => ProtocolTracker::None,
        })
    }

    /// See [`TcpTracker::is_sent_again`].
    pub fn is_sent_again(&mut self, side: Side, packet: &Packet<'_>) -> bool {
        match &mut self.0 {
            ProtocolTracker::Tcp(tracker) => tracker.is_sent_again(side, packet),
            _ => false,
        }
    }
}

/// The state that one worker's trackers share.
pub(crate) struct Trackers {
    holes: HoleTable,
    purged_at: Tick,
}

impl Trackers {
    pub fn new(budget: Budget) -> Self {
        Self { holes: HoleTable::new(budget.hole_bytes()), purged_at: Tick::default() }
    }

    /// Call this after the packet's own event, to whose record the measurements then belong.
    #[inline(always)]
    pub fn track_packet(
        &mut self,
        tracker: &mut Tracker,
        side: Side,
        packet: &Packet<'_>,
        context: &mut TrackerContext<'_>,
    ) {
        match &mut tracker.0 {
            _ if packet.is_fragment() => {}
            ProtocolTracker::Tcp(tracker) => tracker.track_packet(side, packet, &mut self.holes, context),
            ProtocolTracker::Quic(tracker) => tracker.track_packet(side, packet, context),
            ProtocolTracker::None => {}
        }
    }

    #[inline]
    pub fn end(&mut self, tracker: &Tracker, context: &mut TrackerContext<'_>) {
        if !self.holes.is_empty()
            && let ProtocolTracker::Tcp(tracker) = &tracker.0
        {
            tracker.end(&mut self.holes, context);
        }
    }

    /// Frees the holes that no segment will fill, once each aging interval.
    pub fn tick<'t>(&mut self, now: Tick, get_tracker: impl Fn(FlowId) -> &'t Tracker) {
        if now.since(self.purged_at) >= AGING_INTERVAL {
            self.purged_at = now;
            self.holes.purge(now, |(flow, side)| match &get_tracker(flow).0 {
                ProtocolTracker::Tcp(tracker) => tracker.get_acknowledged(side),
                _ => unreachable!("a flow's holes are removed when it ends"),
            });
        }
    }
}
