//! A simulated mobile and fixed network, with a congested cell, a lossy line, a slow server and a probe outage.

mod catalog;
mod session;
mod visit;

use std::f64::consts::TAU;
use std::ops::Range;

use fastrand::Rng;
use tapline_analytics_store::time::{DAY, HOUR, MINUTE, Micros, SECOND, floor};
use tapline_record::{Record, RecordType, Timestamp};

use self::catalog::{
    CONGESTED_SUBSCRIBER, FILM_SITE, GAME_SITE, GAMING_SUBSCRIBER, LOSSY_SUBSCRIBER, SITES, Subscriber,
};
use self::session::Session;
use self::visit::{Impairment, Visit};

/// By the hour of the UTC day.
const CONGESTED_HOURS: Range<f64> = 17.5..22.5;
const SLOW_SERVER_HOURS: Range<f64> = 9.0..13.0;
/// By the time since the simulation's start.
const FIXED_PROBE_OUTAGE: Range<Micros> = 16 * HOUR + 10 * MINUTE..16 * HOUR + 45 * MINUTE;
const MOBILE_PROBE_OVERLOAD: Range<Micros> = 6 * HOUR + 21 * MINUTE..6 * HOUR + 24 * MINUTE;
/// Indexed by `Subscriber::is_mobile`.
const PROBE_NAMES: [&str; 2] = ["probe-fixed", "probe-mobile"];
/// For a subscriber of mean activity, at the day's mean load.
const VISITS_PER_MINUTE: f64 = 0.026;
const UNATTRIBUTED_SHARE: f64 = 0.025;
/// These subscribers are always on these sites, so that their faults show at any hour.
const CONSTANT_VISITS: [(usize, usize); 3] =
    [(CONGESTED_SUBSCRIBER, FILM_SITE), (LOSSY_SUBSCRIBER, FILM_SITE), (GAMING_SUBSCRIBER, GAME_SITE)];

/// What one probe sees in a minute.
#[derive(Default)]
struct ProbeOutput {
    /// Length-delimited protobuf.
    records: Vec<u8>,
    record_count: u64,
    packet_count: u64,
    flow_bytes: u64,
    attributed_bytes: u64,
}

impl ProbeOutput {
    fn add_record(&mut self, record: &Record<'_>) {
        let bytes = record.bytes_up.unwrap_or(0) + record.bytes_down.unwrap_or(0);
        self.flow_bytes += bytes;
        self.attributed_bytes += record.subscriber.map_or(0, |_| bytes);
        self.packet_count += record.packets_up.unwrap_or(0) + record.packets_down.unwrap_or(0);
        self.record_count += 1;
        record.encode_protobuf(&mut self.records);
    }
}

fn to_timestamp(time: Micros) -> Timestamp {
    Timestamp::from_micros(time as u64)
}

pub struct Simulation {
    random: Rng,
    start: Micros,
    /// The start of the next minute to simulate.
    minute: Micros,
    subscribers: Vec<Subscriber>,
    /// One for each subscriber.
    sessions: Vec<Session>,
    visits: Vec<Visit>,
}

impl Simulation {
    /// Starts at the last full hour that is at least a day before `now`.
    pub fn new(now: Micros) -> Self {
        let (mut random, start) = (Rng::with_seed(1), floor(now - DAY, HOUR));
        let subscribers = catalog::create_subscribers(&mut random);
        let sessions = (0..subscribers.len()).map(Session::new).collect();
        let mut simulation = Self { random, start, minute: start - HOUR, subscribers, sessions, visits: Vec::new() };
        // Visits are in progress when the day begins.
        while simulation.minute < start {
            simulation.update_visits();
            simulation.minute += MINUTE;
        }
        simulation
    }

    /// Names the faults, for the user to look for.
    pub fn describe_faults(&self) -> String {
        let [congested, lossy, gaming] = CONSTANT_VISITS.map(|(index, _)| &self.subscribers[index]);
        format!(
            "look for the congested cell {} (subscriber {}), the lossy line {}, the slow server of {}, and an outage of {}",
            congested.cell, congested.name, lossy.name, gaming.name, PROBE_NAMES[0]
        )
    }

    /// Returns the records of all further minutes that have ended by `now`, as length-delimited protobuf.
    pub fn advance_to(&mut self, now: Micros) -> Vec<u8> {
        let mut records = Vec::new();
        while self.minute + MINUTE <= now {
            self.update_visits();
            for (index, output) in self.generate_traffic().into_iter().enumerate() {
                records.extend(self.finish_minute(index == 1, output));
            }
            self.minute += MINUTE;
        }
        records
    }

    fn get_hour_of_day(&self) -> f64 {
        (self.minute % DAY) as f64 / HOUR as f64
    }

    fn update_visits(&mut self) {
        // The load is lowest before dawn and highest in the evening.
        let phase = TAU * self.get_hour_of_day() / 24.0;
        let load = 1.0 - 0.62 * (phase - 1.15).cos() - 0.27 * (2.0 * phase - 1.5).cos();
        let Self { random, minute, subscribers, visits, .. } = self;
        visits.retain(|visit| visit.end > *minute);
        for (subscriber_index, site_index) in CONSTANT_VISITS {
            if !visits.iter().any(|visit| (visit.subscriber_index, visit.site_index) == (subscriber_index, site_index))
            {
                visits.push(Visit::new(random, *minute, subscriber_index, site_index, true));
            }
        }
        let total_weight: u32 = SITES.iter().map(|site| site.weight).sum();
        for (subscriber_index, subscriber) in subscribers.iter().enumerate() {
            if random.f64() < VISITS_PER_MINUTE * load * subscriber.activity {
                let mut remaining_weight = i64::from(random.u32(..total_weight));
                let site_index = SITES.iter().position(|site| {
                    remaining_weight -= i64::from(site.weight);
                    remaining_weight < 0
                });
                let (site_index, is_attributed) = (site_index.unwrap_or(0), random.f64() >= UNATTRIBUTED_SHARE);
                // The subscribers of the examples have one fault each.
                if site_index != GAME_SITE || CONSTANT_VISITS.iter().all(|&(index, _)| index != subscriber_index) {
                    visits.push(Visit::new(random, *minute, subscriber_index, site_index, is_attributed));
                }
            }
        }
    }

    fn generate_traffic(&mut self) -> [ProbeOutput; 2] {
        let hour = self.get_hour_of_day();
        // From 0 at the ends of `hours` to 1 in their middle.
        let get_severity = |hours: Range<f64>| {
            let progress = ((hour - hours.start) / (hours.end - hours.start)).clamp(0.0, 1.0);
            (4.0 * progress * (1.0 - progress)).sqrt()
        };
        let (congestion, slowness) = (get_severity(CONGESTED_HOURS), get_severity(SLOW_SERVER_HOURS));
        let Self { random, minute, subscribers, sessions, visits, .. } = self;
        let mut outputs = <[ProbeOutput; 2]>::default();
        for (subscriber, session) in subscribers.iter().zip(sessions.iter_mut()) {
            session.signal_events(subscriber, *minute, &mut outputs[usize::from(subscriber.is_mobile)]);
        }
        for visit in visits.iter().filter(|visit| sessions[visit.subscriber_index].is_open()).collect::<Vec<_>>() {
            let subscriber = &subscribers[visit.subscriber_index];
            let access = match visit.subscriber_index {
                LOSSY_SUBSCRIBER => Impairment { delay_ms: 12.0, loss: 0.035, slowdown: 0.35 },
                _ if subscriber.cell == subscribers[CONGESTED_SUBSCRIBER].cell => {
                    Impairment { delay_ms: 290.0 * congestion, loss: 0.018 * congestion, slowdown: 0.7 * congestion }
                }
                _ => Impairment::default(),
            };
            let remote = match visit.site_index {
                GAME_SITE => {
                    Impairment { delay_ms: 330.0 * slowness, loss: 0.025 * slowness, slowdown: 0.5 * slowness }
                }
                _ => Impairment::default(),
            };
            let output = &mut outputs[usize::from(subscriber.is_mobile)];
            let bytes = visit.generate_records(random, *minute, subscriber, [access, remote], output);
            sessions[visit.subscriber_index].count_octets(bytes);
        }
        outputs
    }

    /// Returns what a probe delivers for this minute, with its `health` record.
    fn finish_minute(&self, is_mobile: bool, mut output: ProbeOutput) -> Vec<u8> {
        let elapsed = self.minute - self.start;
        if !is_mobile && FIXED_PROBE_OUTAGE.contains(&elapsed) {
            return Vec::new();
        }
        let lost_count =
            if is_mobile && MOBILE_PROBE_OVERLOAD.contains(&elapsed) { output.packet_count / 40 } else { 0 };
        output.add_record(&Record {
            probe: Some(PROBE_NAMES[usize::from(is_mobile)]),
            capture_started: (elapsed == 0 || (!is_mobile && elapsed == FIXED_PROBE_OUTAGE.end)).then_some(true),
            packets_received: Some(output.packet_count + lost_count),
            packets_processed: Some(output.packet_count),
            packets_shunted: Some(0),
            packets_dropped: Some(lost_count),
            packets_lost: Some(lost_count),
            records_made: Some(output.record_count),
            records_filtered: Some(0),
            records_delivered: Some(output.record_count),
            records_spooled: Some(0),
            records_lost: Some(0),
            flow_bytes: Some(output.flow_bytes),
            flow_bytes_attributed: Some(output.attributed_bytes),
            ..Record::new(RecordType::Health, to_timestamp(self.minute))
        });
        output.records
    }
}

/// Returns how long after `now` the next minute's records are due.
pub fn get_delay_until_next_minute(now: Micros) -> std::time::Duration {
    std::time::Duration::from_micros((floor(now, MINUTE) + MINUTE + SECOND - now) as u64)
}
