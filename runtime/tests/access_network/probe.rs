//! Replays the simulated capture through a probe that may crash, and compares its records with the truth.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use tapline_bench::TraceBuilder;
use tapline_dpi::{Budget, Seed, Settings};
use tapline_net::{Frame, LINKTYPE_ETHERNET};
use tapline_record::{Record, RecordType, Timestamp};
use tapline_runtime::replay::Replay;
use tapline_runtime::{SharedRules, WorkerConfig};
use tapline_subscriber::Sessions;

use crate::network::{Network, SECOND, decode_packet_index};

/// The default of a live probe. A replay would otherwise wait longer.
const ATTRIBUTION_DELAY: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verification {
    Attributed,
    Unconfirmed,
    /// `unconfirmed_subscriber` names the previous user of the address.
    UnconfirmedWrong,
    /// No subscriber, since the mirror lost the session's Start.
    MissingStartLost,
    /// No subscriber, since the session began while the probe was down.
    MissingStartInOutage,
    /// No subscriber, since two pools have the address.
    MissingAmbiguous,
    MissingOther,
    /// The capture had no message of the true session, and nothing showed that the named one did not apply.
    WrongWithoutEvidence,
    Wrong,
}

#[derive(Default)]
pub struct Report {
    bytes: BTreeMap<Verification, u64>,
    pub wrong_records: Vec<String>,
}

impl Report {
    pub fn get_share(&self, verification: Verification) -> f64 {
        self.bytes.get(&verification).copied().unwrap_or(0) as f64 / self.bytes.values().sum::<u64>() as f64
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes.keys().try_for_each(|&key| write!(formatter, "\n  {key:?}: {:.4}%", 100.0 * self.get_share(key)))
    }
}

struct Oracle<'a> {
    network: &'a Network,
    /// By session, when the running probe first saw evidence of it.
    first_evidence: HashMap<usize, u64>,
    lost_starts: HashSet<usize>,
    sessions_by_address: HashMap<IpAddr, Vec<usize>>,
}

impl Oracle<'_> {
    fn verify(&self, record: &Record, packet_index: usize) -> Verification {
        let packet = &self.network.packets[packet_index];
        let session = &self.network.sessions[packet.session];
        let deadline = packet.time + ATTRIBUTION_DELAY.as_secs() * SECOND;
        let has_evidence = self
            .first_evidence
            .get(&session.index)
            .is_some_and(|&time| time <= packet.time || (time <= deadline && time <= session.start + 4 * SECOND));
        let is_start_lost = self.lost_starts.contains(&session.index);
        let mut concurrent = self.sessions_by_address[&session.address.into()]
            .iter()
            .map(|&index| &self.network.sessions[index])
            .filter(|other| other.index != session.index && (other.start..=other.end).contains(&packet.time));
        match (record.subscriber, record.unconfirmed_subscriber) {
            (Some(name), _) if name == session.subscriber => Verification::Attributed,
            (Some(name), _) if !has_evidence && (is_start_lost || concurrent.any(|other| other.subscriber == name)) => {
                Verification::WrongWithoutEvidence
            }
            (Some(_), _) => Verification::Wrong,
            (_, Some(name)) if name == session.subscriber => Verification::Unconfirmed,
            (_, Some(_)) => Verification::UnconfirmedWrong,
            _ if !has_evidence && is_start_lost => Verification::MissingStartLost,
            _ if !has_evidence => Verification::MissingStartInOutage,
            _ if concurrent.next().is_some() => Verification::MissingAmbiguous,
            _ => Verification::MissingOther,
        }
    }
}

fn to_timestamp(time: u64) -> Timestamp {
    Timestamp::from_nanos(TraceBuilder::START_NS + time * 1000)
}

pub fn run_probe(network: &Network, outages: &[Range<u64>]) -> Report {
    let is_captured = |time: u64| !outages.iter().any(|outage| outage.contains(&time));
    let lost_starts = network.capture.lost_starts.iter().copied().collect();
    let mut oracle =
        Oracle { network, first_evidence: HashMap::new(), lost_starts, sessions_by_address: HashMap::new() };
    network
        .sessions
        .iter()
        .for_each(|session| oracle.sessions_by_address.entry(session.address.into()).or_default().push(session.index));
    for frame in network.capture.frames.iter().filter(|frame| is_captured(frame.time)) {
        frame
            .evidence_of
            .into_iter()
            .for_each(|session| _ = oracle.first_evidence.entry(session).or_insert(frame.time));
    }

    let (mut report, mut record_count) = (Report::default(), 0);
    let mut check_record = |record: &Record<'_>| {
        let (Some(server), Some(port)) = (record.server_ip, record.server_port) else { return };
        let Some(packet_index) = decode_packet_index(server, port) else { return };
        let verification = oracle.verify(record, packet_index);
        *report.bytes.entry(verification).or_default() += record.bytes_up.unwrap() + record.bytes_down.unwrap();
        record_count += 1;
        if verification == Verification::Wrong && report.wrong_records.len() < 5 {
            let session = &network.sessions[network.packets[packet_index].session];
            let truth = (
                &session.subscriber,
                session.address,
                session.start / SECOND,
                network.packets[packet_index].time / SECOND,
            );
            report.wrong_records.push(format!("{:?} for {truth:?}", record.subscriber));
        }
    };

    let record_types = [RecordType::Flow].into_iter().collect();
    let engine =
        Settings { record_types, keep_query: false, budget: Budget(256 << 20), seed: Seed::new(1), expected_flows: 0 };
    let config = WorkerConfig {
        attribution_delay: Some(ATTRIBUTION_DELAY),
        ..WorkerConfig::new(engine, SharedRules::new(Default::default()))
    };
    let (mut frames, mut store) = (network.capture.frames.iter().peekable(), HashMap::<Vec<u8>, Vec<u8>>::new());
    for run in 0..=outages.len() {
        let mut sessions = Sessions::default();
        if let Some(outage) = run.checked_sub(1).map(|previous| &outages[previous]) {
            let downtime = to_timestamp(outage.start)..to_timestamp(outage.end);
            assert_eq!(sessions.restore(store.values().map(Vec::as_slice), downtime.end, None), 0);
            sessions.report_downtime(downtime.clone(), true);
            sessions.finish_loading(downtime.end);
            while frames.next_if(|frame| frame.time < outage.end).is_some() {}
        }
        if run < outages.len() {
            sessions.track_changes((run as u64 + 1) << 32);
        }
        let mut replay = Replay::new(&config, sessions, &mut check_record, |_: &Record<'_>| {});
        let crash_time = outages.get(run).map_or(u64::MAX, |outage| outage.start);
        // A crash loses the records that are still waiting, so they must not be counted as if the probe had had time.
        while let Some(frame) = frames.next_if(|frame| frame.time < crash_time) {
            let time_ns = to_timestamp(frame.time).micros() * 1000;
            replay.process_frames(&[Frame {
                time_ns,
                bytes: &frame.bytes,
                wire_len: frame.bytes.len() as u32,
                link: LINKTYPE_ETHERNET,
            }]);
            for change in replay.pipeline.sessions_mut().take_changes() {
                match tapline_subscriber::Change::is_removal(&change.state) {
                    true => store.remove(&change.key),
                    false => store.insert(change.key, change.state),
                };
            }
        }
        if run == outages.len() {
            replay.finish();
        }
    }
    let captured_count = network.packets.iter().filter(|packet| is_captured(packet.time)).count();
    assert!(if outages.is_empty() { record_count == captured_count } else { record_count * 100 > captured_count * 98 });
    report
}
