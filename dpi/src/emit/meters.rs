//! Aggregates flow events into `flow` records: one for each connection, minute and subscriber.
//!
//! The meters lag the flow table by the attribution delay. They keep their own copy of each 5-tuple, so the table can
//! reuse a slot immediately.

mod transfer;

use std::collections::BTreeMap;
use std::time::Duration;

use tapline_net::cache::{prefetch, prefetch_lines};
use tapline_net::{FiveTuple, Side};
use tapline_record::{Record, Timestamp};
use tapline_subscriber::View;

use super::attribution_cache::Lookup;
use super::connection_ids::ConnectionIds;
use super::flow_counters::{FlowCounters, MINUTE_MICROS, PacketTime};
use super::labels::FlowName;
use super::meter::{FlowDescription, Meter, MeterOutput, MeterTunnels};
use crate::application::Application;
use crate::chunked_vec::ChunkedVec;
use crate::delay_queue::{ConnectionIdSource, Entry, FlowEvent, FlowEvents, Page, RecordHeader, RecordReader};
use crate::flow::{FlowId, TunnelStack};
use crate::hash::Seed;
use crate::packet::UDP;
pub(crate) use transfer::ExportedMeter;
use transfer::MeterTransfer;

/// How long after its end a minute still accepts packets.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// A packet this soon after the end of an interval may precede a reordered one that belongs to the interval.
const REORDER_TOLERANCE: Duration = Duration::from_millis(30);
const MAX_CLOSED: usize = 16_384;
/// The number of meters checked for a finished minute after each page, so that a minute boundary does not stall a
/// worker.
const SWEEP_BATCH_SIZE: usize = 16_384;
/// How many entries ahead a meter's counters are prefetched.
const ENTRY_PREFETCH_DISTANCE: usize = 32;
/// The number of them that are prefetched together, so that their page walks overlap.
const ENTRY_BATCH_SIZE: usize = 8;
/// How many events ahead the rest of a meter is prefetched, and then the session and host that it refers to.
const EVENT_PREFETCH_DISTANCES: [usize; 2] = [8, 4];
/// The number of opening flows whose sessions are prefetched together.
const PREFETCH_BATCH_SIZE: usize = 16;

fn to_minute(time: Timestamp) -> u64 {
    time.micros() / MINUTE_MICROS
}

/// The unread part of a page's lists.
struct PageCursor<'p> {
    events: &'p [(FlowId, FlowEvent)],
    tuples: &'p [FiveTuple],
    /// How many of `tuples` have had their sessions prefetched.
    prefetched_count: usize,
    hosts: &'p [u8],
    tunnels: &'p [TunnelStack],
    records: RecordReader<'p>,
}

impl PageCursor<'_> {
    /// Returns the tuple of the flow that opens next, whose first packet needs a look-up.
    #[inline]
    fn take_tuple(&mut self, view: &View<'_>) -> FiveTuple {
        if self.prefetched_count <= PREFETCH_BATCH_SIZE / 8 {
            let batch = self.tuples.iter().skip(self.prefetched_count).take(PREFETCH_BATCH_SIZE);
            view.prefetch(batch.map(|tuple| tuple.endpoint(0).ip));
            self.prefetched_count += PREFETCH_BATCH_SIZE;
        }
        self.prefetched_count -= 1;
        self.tuples.split_off_first().copied().unwrap_or_default()
    }
}

pub(crate) struct Meters {
    /// Both are indexed by flow.
    meters: ChunkedVec<Meter>,
    tunnels: ChunkedVec<MeterTunnels>,
    connection_ids: ConnectionIds,
    /// Recently closed counters, to which a reordered packet may still belong.
    closed: BTreeMap<FlowId, FlowCounters>,
    last_expiry_time: Timestamp,
    /// Counters of earlier minutes have been emitted, or are being swept.
    minute: u64,
    cursor: usize,
    pub transfer: MeterTransfer,
}

impl Meters {
    /// Without the tunnels, which the flow table accounts for.
    pub const BYTES_PER_FLOW: usize = size_of::<Meter>();

    pub fn new(seed: Seed) -> Self {
        Self {
            meters: ChunkedVec::default(),
            tunnels: ChunkedVec::default(),
            connection_ids: ConnectionIds::new(seed),
            closed: BTreeMap::new(),
            last_expiry_time: Timestamp::ZERO,
            minute: 0,
            cursor: usize::MAX,
            transfer: MeterTransfer::default(),
        }
    }

    #[inline]
    fn get_with_tunnels(&mut self, flow: FlowId) -> (&mut Meter, &MeterTunnels) {
        (&mut self.meters[flow.index()], self.tunnels.get(flow.index()).unwrap_or(MeterTunnels::NONE))
    }

    /// Applies a page's flow events, and emits its pending records.
    pub fn apply_page(&mut self, page: &Page, output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>) {
        let FlowEvents { entries, events, tuples, hosts, tunnels, .. } = &page.flow_events;
        let records = RecordReader::new(&page.records);
        let mut cursor = PageCursor { events, tuples, prefetched_count: 0, hosts, tunnels, records };
        let mut time = PacketTime::new(FlowEvents::START_TIME);
        entries.iter().take(ENTRY_PREFETCH_DISTANCE).for_each(|entry| self.prefetch_counters(entry.flow()));
        for (index, entry) in entries.iter().enumerate() {
            if index % ENTRY_BATCH_SIZE == 0 {
                let ahead = entries.get(index + ENTRY_PREFETCH_DISTANCE..).unwrap_or_default();
                ahead.iter().take(ENTRY_BATCH_SIZE).for_each(|entry| self.prefetch_counters(entry.flow()));
            }
            match entry.unpack() {
                Entry::Packet { flow, side, flags, bytes, step_micros } => {
                    time.advance(step_micros);
                    let Meter { counters, cache, .. } = &mut self.meters[flow.index()];
                    let is_current = !counters.is_empty() && counters.first() >= time.minute_start;
                    if is_current && cache.covers(counters.first(), time.now, output.view) {
                        counters.add_packet(side, flags, bytes, &time);
                    } else {
                        self.select_counters(flow, time.now, output).add_packet(side, flags, bytes, &time);
                    }
                }
                Entry::RoundTrip { flow, side, micros } => {
                    self.find_counters(flow, time.now).get_path_mut(side).add_round_trip(micros);
                }
                Entry::Time(absolute) => time = PacketTime::new(absolute),
                Entry::Event(_) => self.apply_next_event(&mut cursor, time.now, output),
            }
        }
    }

    #[inline(always)]
    fn prefetch_counters(&self, flow: FlowId) {
        if let Some(meter) = self.meters.get(flow.index()) {
            prefetch_lines(meter, 2);
        }
    }

    /// Prefetches what the events after the next will need.
    #[inline]
    fn prefetch_for_events(&self, events: &[(FlowId, FlowEvent)], output: &MeterOutput<'_, '_, impl Sized>) {
        let [far, near] = EVENT_PREFETCH_DISTANCES.map(|distance| events.get(distance));
        if let Some(&(flow, _)) = far {
            self.meters.get(flow.index()).into_iter().for_each(prefetch);
            self.tunnels.get(flow.index()).into_iter().for_each(prefetch);
        }
        if let Some((flow, FlowEvent::Record | FlowEvent::End)) = near
            && let Some(meter) = self.meters.get(flow.index())
        {
            prefetch_for_record(meter, output);
        }
    }

    #[inline(never)]
    fn apply_next_event(
        &mut self,
        cursor: &mut PageCursor<'_>,
        packet_time: Timestamp,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        self.prefetch_for_events(cursor.events, output);
        let Some(&(flow, event)) = cursor.events.split_off_first() else { return };
        let meter = self.meters.get_or_allocate(flow.index());
        match event {
            FlowEvent::Open => {
                meter.description.tuple = cursor.take_tuple(output.view);
                self.tunnels.get_mut(flow.index()).map(std::mem::take);
            }
            FlowEvent::Record => {
                let Meter { counters, cache, description } = &*meter;
                let find_cached = |header: &RecordHeader| {
                    let is_cached = !cache.is_partial
                        && header.tuple == description.tuple
                        && cache.covers(counters.first(), header.time, output.view);
                    is_cached.then(|| cache.get_session())
                };
                output.emitter.emit_next(&mut cursor.records, find_cached, output.view, output.signalling, output.out);
            }
            FlowEvent::Remainder { side, count, bytes } => {
                self.find_counters(flow, packet_time).add_volume(side, count, bytes);
            }
            FlowEvent::Loss { side, loss } => self.find_counters(flow, packet_time).get_path_mut(side).add_loss(loss),
            FlowEvent::Describe { client, application, host_len } => {
                let description = &mut meter.description;
                if description.client != client {
                    (description.tuple, description.client) = (description.tuple.reversed(), client);
                    meter.cache.invalidate();
                }
                description.application = description.application.or(application);
                if let Some(host) = cursor.hosts.split_off(..host_len.into()).filter(|host| !host.is_empty()) {
                    description.name = FlowName::from_host(host);
                }
            }
            FlowEvent::Classify(application) => _ = meter.description.application.get_or_insert(application),
            FlowEvent::ConnectionId { source, len } => {
                let (tuple, bytes) =
                    (meter.description.tuple, cursor.hosts.split_off(..len.into()).unwrap_or_default());
                match source {
                    ConnectionIdSource::Handshake => self.connection_ids.add(flow, &tuple, bytes),
                    ConnectionIdSource::ShortHeader => self.continue_connection(flow, &tuple, bytes),
                }
            }
            FlowEvent::Tunnels { side, signature } => {
                self.change_tunnels(flow, side, cursor.tunnels.split_off_first().cloned().unwrap_or_default(), output);
                self.tunnels[flow.index()].signatures[side as usize] = signature;
            }
            FlowEvent::PppoeSession(session) => {
                meter.cache.invalidate();
                if self.tunnels.get_or_allocate(flow.index()).tunnels.pppoe_session.is_some() {
                    self.close(flow, output);
                }
                self.tunnels[flow.index()].tunnels.pppoe_session = Some(session);
            }
            FlowEvent::Export { serial } => self.export_meter(flow, serial, output),
            FlowEvent::Import { serial } => self.import_meter(flow, serial, output),
            FlowEvent::End => {
                if meter.description.tuple.protocol == UDP {
                    self.connection_ids.remove(flow);
                }
                self.close(flow, output);
                self.meters[flow.index()] = Meter::default();
            }
        }
    }

    /// If `header` begins with a known QUIC connection id, `flow` continues that connection and gets its labels.
    fn continue_connection(&mut self, flow: FlowId, tuple: &FiveTuple, header: &[u8]) {
        let Some((id, original)) = self.connection_ids.find(tuple, header) else { return };
        let name = self.meters[original.index()].description.name.clone_host();
        let description = &mut self.meters[flow.index()].description;
        (description.name, description.application) = (name, Some(Application::Quic));
        self.connection_ids.add(flow, tuple, id);
    }

    /// Emits a batch of the counters whose minute ended before `time`.
    pub fn sweep(&mut self, time: Timestamp, output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>) {
        if to_minute(time - GRACE_PERIOD) != self.minute {
            (self.minute, self.cursor) = (to_minute(time - GRACE_PERIOD), 0);
        }
        if time.since(self.last_expiry_time).max(self.last_expiry_time.since(time)) >= GRACE_PERIOD {
            let is_finished = |counters: &FlowCounters| {
                counters.last() + GRACE_PERIOD * 2 < time || time + GRACE_PERIOD * 60 < counters.last()
            };
            let finished: Vec<_> = self.closed.extract_if(.., |_, counters| is_finished(counters)).collect();
            for (flow, counters) in finished {
                let (meter, access) = self.get_with_tunnels(flow);
                meter.description.emit_record(&counters, access, output);
            }
            self.last_expiry_time = time;
        }
        let minute = self.minute;
        let is_finished = |meter: &&Meter| to_minute(meter.counters.first()) < minute && !meter.counters.is_empty();
        for index in (self.cursor..self.meters.end_index()).take(SWEEP_BATCH_SIZE) {
            let [far, near] = EVENT_PREFETCH_DISTANCES.map(|distance| self.meters.get(index + distance));
            far.into_iter().for_each(prefetch);
            near.filter(is_finished).into_iter().for_each(|meter| prefetch_for_record(meter, output));
            if self.meters.get(index).filter(is_finished).is_some() {
                let (meter, access) = self.get_with_tunnels(FlowId::from_index(index as u32));
                meter.flush(access, output);
            }
        }
        self.cursor = self.cursor.saturating_add(SWEEP_BATCH_SIZE);
        if self.cursor >= self.meters.end_index() {
            self.cursor = usize::MAX;
        }
    }

    /// Returns the counters to which the flow's last packet, at `time`, was added.
    #[inline]
    fn find_counters(&mut self, flow: FlowId, time: Timestamp) -> &mut FlowCounters {
        let current = &mut self.meters[flow.index()].counters;
        if time < current.first() { self.closed.get_mut(&flow).unwrap_or(current) } else { current }
    }

    /// Returns the counters for a packet, closing the current ones if the minute or the attribution has changed.
    #[inline(never)]
    fn select_counters(
        &mut self,
        flow: FlowId,
        time: Timestamp,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) -> &mut FlowCounters {
        let (meter, view) = (&mut self.meters[flow.index()], output.view);
        let access = self.tunnels.get(flow.index()).unwrap_or(MeterTunnels::NONE);
        let look_up = |description: &FlowDescription, time| description.look_up(&access.tunnels, view, time);
        // Whether `counters` are of the packet's minute and have the sessions of `lookup`.
        let accepts = |description: &FlowDescription, counters: &FlowCounters, lookup: &Lookup<'_>| {
            !counters.is_empty()
                && to_minute(counters.first()) == to_minute(time)
                && look_up(description, counters.first()).has_same_sessions(lookup)
        };
        let (first, is_empty) = (meter.counters.first(), meter.counters.is_empty());
        if !is_empty && to_minute(first) == to_minute(time) && first <= time {
            // Most updates concern another address under the same version.
            let lookup = look_up(&meter.description, first);
            meter.cache.store(first, &lookup);
            if time < lookup.attribution.until {
                return &mut meter.counters;
            }
        }
        let is_cached = !meter.cache.has_access_link && meter.cache.covers(first, time, view);
        let lookup = (!is_cached).then(|| look_up(&meter.description, time));
        if let Some(lookup) = lookup.as_ref().filter(|_| !is_empty) {
            if accepts(&meter.description, &meter.counters, lookup) {
                meter.counters.extend_back(time);
                meter.cache.store(meter.counters.first(), lookup);
                return &mut meter.counters;
            }
            if time < first && first < time + GRACE_PERIOD && self.closed.len() <= MAX_CLOSED {
                let earlier = self.closed.entry(flow).or_insert(FlowCounters::starting_at(time));
                if !accepts(&meter.description, earlier, lookup) {
                    let finished = std::mem::replace(earlier, FlowCounters::starting_at(time));
                    meter.description.emit_record(&finished, access, output);
                }
                earlier.extend_back(time);
                return earlier;
            }
        }
        let end = meter.cache.get_end(first).min(Timestamp::from_micros((to_minute(first) + 1) * MINUTE_MICROS));
        if !is_empty && time < end + REORDER_TOLERANCE && self.closed.len() < MAX_CLOSED {
            if let Some(finished) = self.closed.insert(flow, meter.counters) {
                meter.description.emit_record(&finished, access, output);
            }
        } else {
            meter.flush(access, output);
        }
        meter.counters = FlowCounters::starting_at(time);
        match &lookup {
            Some(lookup) => meter.cache.store(time, lookup),
            None => meter.cache.advance(first, time),
        }
        &mut meter.counters
    }

    /// Moves the flow to other tunnels, which may be another subscriber's.
    fn change_tunnels(
        &mut self,
        flow: FlowId,
        side: Side,
        stack: TunnelStack,
        output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>,
    ) {
        let (meter, view) = (&mut self.meters[flow.index()], output.view);
        let (tunnels, first) = (&mut self.tunnels.get_or_allocate(flow.index()).tunnels, meter.counters.first());
        if meter.counters.is_empty() {
            tunnels.stacks[side as usize] = stack;
            return meter.cache.invalidate();
        }
        let old_session = match meter.cache.covers(first, first, view) {
            true => meter.cache.get_session(),
            false => meter.description.look_up(tunnels, view, first).attribution.session,
        };
        let old_id = old_session.map(|session| session.id);
        let old_stack = std::mem::replace(&mut tunnels.stacks[side as usize], stack);
        let lookup = meter.description.look_up(tunnels, view, first);
        if old_id.is_none() || lookup.attribution.session.map(|session| session.id) == old_id {
            return meter.cache.store(first, &lookup);
        }
        let stack = std::mem::replace(&mut tunnels.stacks[side as usize], old_stack);
        self.close(flow, output);
        self.tunnels[flow.index()].tunnels.stacks[side as usize] = stack;
    }

    /// Emits all of a flow's counters.
    #[inline]
    fn close(&mut self, flow: FlowId, output: &mut MeterOutput<'_, '_, impl FnMut(&Record<'_>)>) {
        let earlier = self.closed.remove(&flow);
        let (meter, access) = self.get_with_tunnels(flow);
        if let Some(earlier) = earlier {
            meter.description.emit_record(&earlier, access, output);
        }
        meter.flush(access, output);
        meter.cache.invalidate();
    }
}

#[inline]
fn prefetch_for_record(meter: &Meter, output: &MeterOutput<'_, '_, impl Sized>) {
    meter.cache.prefetch_session();
    if let FlowName::Host(host) = &meter.description.name {
        output.emitter.prefetch_host(host.as_bytes());
    }
}
