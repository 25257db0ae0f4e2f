//! One reading of a live probe's statistics. `/metrics` and `/health` are derived from it, and `top` fetches it as JSON.

use serde::{Deserialize, Serialize};

use super::report::{Report, list_by_name};
use super::shared::SharedStats;

/// The upper bounds of the delivery latency buckets.
pub const LATENCY_BOUNDS_MS: [u64; 16] =
    [10, 100, 250, 500, 1000, 1500, 2000, 2500, 3000, 5000, 7000, 8000, 10_000, 15_000, 30_000, 60_000];

/// The counts of one metric by label, in a fixed order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamedCounts(Vec<(String, u64)>);

impl NamedCounts {
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, count)| (name.as_str(), *count))
    }

    /// Returns 0 for a name that is absent, as all are in the default snapshot.
    pub fn get(&self, name: &str) -> u64 {
        self.iter().find(|&(key, _)| key == name).map_or(0, |(_, count)| count)
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }
}

impl<'a> FromIterator<(&'a str, u64)> for NamedCounts {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(counts: I) -> Self {
        Self(counts.into_iter().map(|(name, count)| (name.into(), count)).collect())
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WorkerSnapshot {
    pub packets: u64,
    pub busy_seconds: f64,
    pub silent_seconds: f64,
    pub flows_open: u64,
    pub flow_capacity: u64,
}

/// `metrics/exposition.rs` describes each field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub uptime_seconds: f64,

    pub packets_received: u64,
    pub packets_processed: u64,
    pub packets_shunted: u64,
    pub packets_dropped: NamedCounts,
    pub packets_lost: NamedCounts,
    pub received_bytes: u64,

    pub records_made: NamedCounts,
    pub records_filtered: NamedCounts,
    pub records_delivered: u64,
    pub records_spooled: u64,
    pub records_lost: NamedCounts,
    pub records_drained: u64,
    pub records_truncated: u64,
    pub ipfix_records_delivered: u64,
    pub ipfix_records_lost: NamedCounts,
    pub traffic_records: u64,
    pub attributed_records: u64,
    pub unconfirmed_records: u64,
    pub flow_bytes: u64,
    pub attributed_bytes: u64,
    pub unconfirmed_bytes: u64,
    /// The number of records up to each of [`LATENCY_BOUNDS_MS`].
    pub latency_buckets: [u64; LATENCY_BOUNDS_MS.len()],
    pub latency_count: u64,
    pub latency_sum_seconds: f64,

    pub spool_bytes: u64,
    pub spool_capacity_bytes: u64,
    pub spool_damaged_bytes: u64,

    pub workers: Vec<WorkerSnapshot>,
    pub flows_ended: u64,
    pub flows_one_way: u64,
    pub limit_hits: NamedCounts,

    pub sessions_open: u64,
    pub sessions_unconfirmed: u64,
    pub sessions_expired: u64,
    pub is_session_store_failing: bool,
    pub signalling_messages: NamedCounts,
    pub signalling_lost: NamedCounts,
    pub signalling_refused: NamedCounts,
    pub signalling_gaps: u64,
    pub signalling_loss_micros: NamedCounts,
}

impl Snapshot {
    pub(crate) fn read_stats(stats: &SharedStats, spool_capacity_bytes: u64) -> Self {
        let (report, latency_micros) = (stats.build_report(), stats.export.latency());
        let Report { packets, export, sessions, capture, .. } = &report;
        let ipfix = report.ipfix.unwrap_or_default();
        let workers = stats.read_workers().map(|worker| WorkerSnapshot {
            packets: worker.counts.packets.processed,
            busy_seconds: worker.busy_time.as_secs_f64(),
            silent_seconds: worker.updated_at.elapsed().as_secs_f64(),
            flows_open: worker.counts.packets.flows_opened - worker.counts.packets.flows_ended,
            flow_capacity: worker.flow_capacity as u64,
        });
        Self {
            uptime_seconds: report.elapsed.as_secs_f64(),
            packets_received: report.packets_received(),
            packets_processed: report.packets_processed(),
            packets_shunted: report.packets_shunted(),
            packets_dropped: report.packets_dropped_by_cause().collect(),
            packets_lost: report.packets_lost_by_cause().collect(),
            received_bytes: packets.received_bytes,
            records_made: report.records_made_by_type().collect(),
            records_filtered: report.records_filtered_by_cause().collect(),
            records_delivered: export.delivered,
            records_spooled: export.spooled,
            records_lost: list_by_name(export.lost).collect(),
            records_drained: export.drained,
            records_truncated: export.truncated,
            ipfix_records_delivered: ipfix.delivered,
            ipfix_records_lost: list_by_name(ipfix.lost).collect(),
            traffic_records: report.traffic_records(),
            attributed_records: report.records.attributed,
            unconfirmed_records: report.records.unconfirmed,
            flow_bytes: report.records.bytes,
            attributed_bytes: report.records.attributed_bytes,
            unconfirmed_bytes: report.records.unconfirmed_bytes,
            latency_buckets: LATENCY_BOUNDS_MS.map(|bound| latency_micros.count_between(0, bound * 1000)),
            latency_count: latency_micros.len(),
            latency_sum_seconds: latency_micros.mean() * latency_micros.len() as f64 / 1e6,
            spool_bytes: export.spool_bytes,
            spool_capacity_bytes,
            spool_damaged_bytes: export.damaged_bytes,
            workers: workers.collect(),
            flows_ended: packets.flows_ended,
            flows_one_way: packets.flows_one_way,
            limit_hits: report.limit_hits().collect(),
            sessions_open: sessions.open,
            sessions_unconfirmed: sessions.unconfirmed,
            sessions_expired: sessions.expired,
            is_session_store_failing: sessions.is_store_failing,
            signalling_messages: sessions.messages.iter().map(|(outcome, count)| (outcome.name(), count)).collect(),
            signalling_lost: report.signalling_lost_by_outcome().collect(),
            signalling_refused: report.signalling_refused_by_outcome().collect(),
            signalling_gaps: sessions.gaps,
            signalling_loss_micros: list_by_name(capture.signalling_loss_micros).collect(),
        }
    }
}
