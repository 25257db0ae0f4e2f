//! The Prometheus metrics. The encoder adds the prefix `tapline_`, and `_total` to each counter.

use std::fmt::Result;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeCounterValue, EncodeGaugeValue, EncodeLabelValue, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::stats::{Interval, LATENCY_BOUNDS_MS, Snapshot, WorkerSnapshot};

/// Returns the text exposition of `last_minute.end`, with the ratios over `last_minute`.
pub(super) fn encode_metrics(last_minute: Interval<'_>) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    let collector = SnapshotCollector { start: last_minute.start.clone(), end: last_minute.end.clone() };
    registry.sub_registry_with_prefix("tapline").register_collector(Box::new(collector));
    prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}

#[derive(Debug)]
struct SnapshotCollector {
    start: Snapshot,
    end: Snapshot,
}

impl Collector for SnapshotCollector {
    fn encode(&self, encoder: DescriptorEncoder) -> Result {
        let (encoder, snapshot) = (&mut Encoder(encoder), &self.end);
        encoder.add_gauges("build_info", "The probe's version", "version", [(env!("CARGO_PKG_VERSION"), 1u64)])?;
        encoder.add_gauge("uptime_seconds", "Time since capture began", snapshot.uptime_seconds)?;
        encode_packets(encoder, snapshot)?;
        encode_records(encoder, snapshot)?;
        encode_latency(encoder, snapshot)?;
        encode_workers(encoder, snapshot)?;
        encode_sessions(encoder, snapshot)?;
        encode_ratios(encoder, Interval { start: &self.start, end: snapshot })
    }
}

fn encode_packets(encoder: &mut Encoder<'_>, snapshot: &Snapshot) -> Result {
    encoder.add_counter("packets_received", "Packets that reached the interfaces", snapshot.packets_received)?;
    encoder.add_counter("packets_processed", "Packets that a worker counted in a flow", snapshot.packets_processed)?;
    encoder.add_counter("packets_shunted", "Packets whose payload XDP discarded", snapshot.packets_shunted)?;
    encoder.add_counters(
        "packets_dropped",
        "Packets that count in no flow",
        "cause",
        snapshot.packets_dropped.iter(),
    )?;
    let help = "Dropped packets that were traffic, and are missing from the records";
    encoder.add_counters("packets_lost", help, "cause", snapshot.packets_lost.iter())?;
    encoder.add_counter("received_bytes", "Wire length of the packets that were read", snapshot.received_bytes)?;
    encoder.add_counter("flows_ended", "Flows that ended", snapshot.flows_ended)?;
    encoder.add_counter(
        "flows_one_way",
        "Flows that ended with packets in one direction only",
        snapshot.flows_one_way,
    )?;
    encoder.add_counters("limit_hits", "Times that state was discarded at a limit", "limit", snapshot.limit_hits.iter())
}

fn encode_records(encoder: &mut Encoder<'_>, snapshot: &Snapshot) -> Result {
    encoder.add_counters("records_made", "Records made, before any filter", "type", snapshot.records_made.iter())?;
    encoder.add_counters(
        "records_filtered",
        "Records that a filter removed",
        "cause",
        snapshot.records_filtered.iter(),
    )?;
    encoder.add_counter(
        "records_delivered",
        "Records that the broker or output accepted",
        snapshot.records_delivered,
    )?;
    encoder.add_gauge("records_spooled", "This run's records that wait in the spool", snapshot.records_spooled)?;
    encoder.add_counters(
        "records_lost",
        "Records neither delivered nor spooled",
        "cause",
        snapshot.records_lost.iter(),
    )?;
    encoder.add_counter(
        "records_drained",
        "Records delivered from an earlier run's spool",
        snapshot.records_drained,
    )?;
    encoder.add_counter("records_truncated", "Records truncated to fit the size limit", snapshot.records_truncated)?;
    let help = "Flow records that were sent to the IPFIX collector";
    encoder.add_counter("ipfix_records_delivered", help, snapshot.ipfix_records_delivered)?;
    let help = "Flow records that could not be sent to the IPFIX collector";
    encoder.add_counters("ipfix_records_lost", help, "cause", snapshot.ipfix_records_lost.iter())?;
    let counts =
        split_by_attribution(snapshot.traffic_records, snapshot.attributed_records, snapshot.unconfirmed_records);
    encoder.add_counters(
        "traffic_records",
        "Traffic records, by the state of their subscriber",
        "subscriber",
        counts,
    )?;
    let counts = split_by_attribution(snapshot.flow_bytes, snapshot.attributed_bytes, snapshot.unconfirmed_bytes);
    encoder.add_counters(
        "flow_bytes",
        "Bytes in flow records, by the state of their subscriber",
        "subscriber",
        counts,
    )?;
    encoder.add_gauge("spool_bytes", "The spool's size on disk", snapshot.spool_bytes)?;
    encoder.add_gauge(
        "spool_capacity_bytes",
        "The spool's maximum size; 0 without one",
        snapshot.spool_capacity_bytes,
    )?;
    encoder.add_counter(
        "spool_damaged_bytes",
        "Spool bytes skipped as truncated or corrupt",
        snapshot.spool_damaged_bytes,
    )
}

fn split_by_attribution(total: u64, known: u64, unconfirmed: u64) -> [(&'static str, u64); 3] {
    [("known", known), ("unconfirmed", unconfirmed), ("unknown", total.saturating_sub(known + unconfirmed))]
}

fn encode_latency(encoder: &mut Encoder<'_>, snapshot: &Snapshot) -> Result {
    // The snapshot's buckets are cumulative, and the encoder's are not.
    let mut previous = 0;
    let buckets = LATENCY_BOUNDS_MS.into_iter().zip(snapshot.latency_buckets);
    let buckets = buckets.map(|(bound, count)| (bound as f64 / 1e3, count - std::mem::replace(&mut previous, count)));
    let help = "Time from a packet to the acknowledgement or writing of its record";
    let mut metric = encoder.0.encode_descriptor("delivery_latency_seconds", help, None, MetricType::Histogram)?;
    metric.encode_histogram::<NoLabelSet>(
        snapshot.latency_sum_seconds,
        snapshot.latency_count,
        &Vec::from_iter(buckets),
        None,
    )
}

fn encode_workers(encoder: &mut Encoder<'_>, snapshot: &Snapshot) -> Result {
    let list_counts = |field: fn(&WorkerSnapshot) -> u64| snapshot.workers.iter().map(field).enumerate();
    let list_seconds = |field: fn(&WorkerSnapshot) -> f64| snapshot.workers.iter().map(field).enumerate();
    let packets = list_counts(|worker| worker.packets);
    encoder.add_counters("worker_packets", "Packets that the worker processed", "worker", packets)?;
    let busy_seconds = list_seconds(|worker| worker.busy_seconds);
    encoder.add_counters("worker_busy_seconds", "Time that the worker spent on packets", "worker", busy_seconds)?;
    let silent_seconds = list_seconds(|worker| worker.silent_seconds);
    encoder.add_gauges("worker_silent_seconds", "Time since the worker last reported", "worker", silent_seconds)?;
    encoder.add_gauges(
        "flows_open",
        "Flows in the worker's table",
        "worker",
        list_counts(|worker| worker.flows_open),
    )?;
    let capacities = list_counts(|worker| worker.flow_capacity);
    encoder.add_gauges("flows_capacity", "The capacity of the worker's flow table", "worker", capacities)
}

fn encode_sessions(encoder: &mut Encoder<'_>, snapshot: &Snapshot) -> Result {
    encoder.add_gauge("sessions_open", "Open sessions and fixed addresses", snapshot.sessions_open)?;
    let help = "Open sessions with no evidence since the last gap in signalling";
    encoder.add_gauge("sessions_unconfirmed", help, snapshot.sessions_unconfirmed)?;
    encoder.add_counter("sessions_expired", "Sessions that timed out", snapshot.sessions_expired)?;
    let help = "1 if the last write to the state file or Redis failed";
    encoder.add_gauge("session_store_failing", help, u64::from(snapshot.is_session_store_failing))?;
    encoder.add_counters(
        "signalling_messages",
        "Signalling messages",
        "outcome",
        snapshot.signalling_messages.iter(),
    )?;
    let help = "Signalling messages refused because of --aaa-from or --aaa-secrets";
    encoder.add_counter("signalling_refused", help, snapshot.signalling_refused.total())?;
    encoder.add_counter(
        "signalling_gaps",
        "Intervals in which signalling may have been missed",
        snapshot.signalling_gaps,
    )?;
    let seconds = snapshot.signalling_loss_micros.iter().map(|(cause, micros)| (cause, micros as f64 / 1e6));
    encoder.add_counters("signalling_loss_seconds", "Time in which capture may have lost signalling", "cause", seconds)
}

/// A ratio whose denominator is zero is omitted.
fn encode_ratios(encoder: &mut Encoder<'_>, last_minute: Interval<'_>) -> Result {
    let help = "The share of the last minute that the worker spent on packets";
    encoder.add_gauges("worker_load_ratio", help, "worker", last_minute.worker_loads().enumerate())?;
    let help = "The worker's packets in the last minute, over the mean of all workers";
    encoder.add_gauges("worker_skew_ratio", help, "worker", last_minute.worker_skews().enumerate())?;
    if let Some(ratio) = last_minute.subscriber_ratio() {
        encoder.add_gauge(
            "subscriber_ratio",
            "The share of the last minute's traffic records with a subscriber",
            ratio,
        )?;
    }
    if let Some(ratio) = last_minute.one_way_ratio() {
        encoder.add_gauge(
            "one_way_flow_ratio",
            "The one-way share of the flows that ended in the last minute",
            ratio,
        )?;
    }
    Ok(())
}

struct Encoder<'a>(DescriptorEncoder<'a>);

impl Encoder<'_> {
    fn add_counter(&mut self, name: &str, help: &str, value: u64) -> Result {
        self.0
            .encode_descriptor(name, help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn add_gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn add_counters(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl EncodeLabelValue, impl EncodeCounterValue)>,
    ) -> Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        samples.into_iter().try_for_each(|(label_value, value)| {
            family.encode_family(&[(label, label_value)])?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    fn add_gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl EncodeLabelValue, impl EncodeGaugeValue)>,
    ) -> Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        samples
            .into_iter()
            .try_for_each(|(label_value, value)| family.encode_family(&[(label, label_value)])?.encode_gauge(&value))
    }
}
