//! Rates and ratios between two snapshots.

use std::fmt;

use super::format::{format_percent, format_quantity};
use super::snapshot::{LATENCY_BOUNDS_MS, NamedCounts, Snapshot, WorkerSnapshot};

#[derive(Clone, Copy)]
pub struct Interval<'a> {
    pub start: &'a Snapshot,
    pub end: &'a Snapshot,
}

/// Returns `part / total`, at most 1, or `None` if `total` is zero.
pub fn compute_ratio(part: u64, total: u64) -> Option<f64> {
    (total > 0).then(|| (part as f64 / total as f64).min(1.0))
}

impl<'a> Interval<'a> {
    pub fn seconds(self) -> f64 {
        (self.end.uptime_seconds - self.start.uptime_seconds).max(1e-3)
    }

    pub fn compute_increase(self, counter: impl Fn(&Snapshot) -> u64) -> u64 {
        counter(self.end).saturating_sub(counter(self.start))
    }

    pub fn compute_increases(self, counters: fn(&Snapshot) -> &NamedCounts) -> NamedCounts {
        let start = counters(self.start);
        counters(self.end).iter().map(|(name, count)| (name, count.saturating_sub(start.get(name)))).collect()
    }

    /// Returns the increase per second.
    pub fn compute_rate(self, counter: impl Fn(&Snapshot) -> u64) -> f64 {
        self.compute_increase(counter) as f64 / self.seconds()
    }

    pub fn bit_rate(self) -> f64 {
        self.compute_rate(|snapshot| snapshot.received_bytes) * 8.0
    }

    pub fn subscriber_ratio(self) -> Option<f64> {
        let attributed_count = self.compute_increase(|snapshot| snapshot.attributed_records);
        compute_ratio(attributed_count, self.compute_increase(|snapshot| snapshot.traffic_records))
    }

    pub fn one_way_ratio(self) -> Option<f64> {
        let one_way_count = self.compute_increase(|snapshot| snapshot.flows_one_way);
        compute_ratio(one_way_count, self.compute_increase(|snapshot| snapshot.flows_ended))
    }

    pub fn spool_ratio(self) -> Option<f64> {
        compute_ratio(self.end.spool_bytes, self.end.spool_capacity_bytes)
    }

    fn compute_worker_rates(self, counter: fn(&WorkerSnapshot) -> f64) -> impl Iterator<Item = f64> + use<'a> {
        self.end.workers.iter().enumerate().map(move |(index, worker)| {
            (counter(worker) - self.start.workers.get(index).map_or(0.0, counter)).max(0.0) / self.seconds()
        })
    }

    pub fn worker_packet_rates(self) -> impl Iterator<Item = f64> + use<'a> {
        self.compute_worker_rates(|worker| worker.packets as f64)
    }

    /// The share of its time that each worker spent on packets.
    pub fn worker_loads(self) -> impl Iterator<Item = f64> + use<'a> {
        self.compute_worker_rates(|worker| worker.busy_seconds).map(|load| load.min(1.0))
    }

    /// Each worker's packet rate over the mean. All are 1 when traffic is spread evenly, or when there is none.
    pub fn worker_skews(self) -> impl Iterator<Item = f64> + use<'a> {
        let mean = self.worker_packet_rates().sum::<f64>() / self.end.workers.len() as f64;
        self.worker_packet_rates().map(move |rate| if mean > 0.0 { rate / mean } else { 1.0 })
    }

    /// Returns the upper bound, in seconds, of the latency bucket that holds `quantile`.
    pub fn find_latency_bound(self, quantile: f64) -> Option<f64> {
        let total = Some(self.compute_increase(|snapshot| snapshot.latency_count)).filter(|&total| total > 0)?;
        let holds_quantile = |&index: &usize| {
            self.compute_increase(|snapshot| snapshot.latency_buckets[index]) as f64 >= total as f64 * quantile
        };
        let index = (0..LATENCY_BOUNDS_MS.len()).find(holds_quantile);
        Some(index.map_or(f64::INFINITY, |index| LATENCY_BOUNDS_MS[index] as f64 / 1e3))
    }
}

/// The status line.
impl fmt::Display for Interval<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} packets/s, ", format_quantity(self.compute_rate(|snapshot| snapshot.packets_received)))?;
        write!(f, "{} bit/s, ", format_quantity(self.bit_rate()))?;
        write!(f, "{} records/s delivered", format_quantity(self.compute_rate(|snapshot| snapshot.records_delivered)))?;
        if let Some(ratio) = self.subscriber_ratio() {
            write!(f, ", {} with a subscriber", format_percent(Some(ratio)))?;
        }
        write!(f, "; busiest worker {}", format_percent(Some(self.worker_loads().fold(0.0, f64::max))))?;
        if self.end.sessions_unconfirmed > 0 {
            write!(f, "; {} sessions unconfirmed", format_quantity(self.end.sessions_unconfirmed as f64))?;
        }
        if self.end.records_spooled > 0 {
            write!(f, "; {} records in the spool", format_quantity(self.end.records_spooled as f64))?;
        }
        let packets_lost = self.compute_increase(|snapshot| snapshot.packets_lost.total());
        match (packets_lost, self.compute_increase(|snapshot| snapshot.records_lost.total())) {
            (0, 0) => write!(f, "; no loss"),
            (packets, records) => write!(f, "; LOST {packets} packets and {records} records"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_and_ratios_cover_only_the_interval() {
        let start = Snapshot {
            uptime_seconds: 10.0,
            packets_received: 500,
            packets_lost: [("ring_full", 400)].into_iter().collect(),
            flows_ended: 7,
            flows_one_way: 7,
            traffic_records: 50,
            ..Snapshot::default()
        };
        let build_worker = |packets, busy_seconds| WorkerSnapshot { packets, busy_seconds, ..Default::default() };
        let end = Snapshot {
            uptime_seconds: 12.0,
            packets_received: 2_500_500,
            received_bytes: 2_500_000_000,
            records_delivered: 25,
            flows_ended: 11,
            flows_one_way: 8,
            traffic_records: 60,
            attributed_records: 9,
            workers: vec![build_worker(30, 1.5), build_worker(10, 0.5)],
            latency_buckets: LATENCY_BOUNDS_MS.map(|bound| if bound < 500 { 0 } else { 60 }),
            latency_count: 100,
            ..start.clone()
        };
        let interval = Interval { start: &start, end: &end };
        assert_eq!(
            interval.to_string(),
            "1.25M packets/s, 10.0G bit/s, 12 records/s delivered, 90% with a subscriber; busiest worker 75%; no loss"
        );
        assert_eq!(Vec::from_iter(interval.worker_skews()), [1.5, 0.5]);
        assert_eq!(interval.one_way_ratio(), Some(0.25));
        assert_eq!([0.5, 0.99].map(|quantile| interval.find_latency_bound(quantile)), [Some(0.5), Some(f64::INFINITY)]);
        assert!(interval.list_health_failures().is_empty());
    }
}
