//! The counts of a run: the outcome of every packet and of every record.

use std::time::Duration;

use tapline_capture::live::{DropCounts, SignallingLossCause};
use tapline_dpi::{Counters, RecordCounts};
use tapline_exporter::{Exporter, IpfixConfig, Monitor, Totals};
use tapline_net::{CounterArray, CounterKey};
use tapline_record::RecordType;
use tapline_rules::FilterCause;
use tapline_subscriber::{Counts, Outcome};

/// What the supervisor knows about the interfaces. A replay has the defaults.
#[derive(Clone, Copy, Debug, Default)]
pub struct CaptureStats {
    /// Packets that never reached a worker.
    pub drops: DropCounts,
    /// Microseconds in which signalling may have been lost before it reached a worker.
    pub signalling_loss_micros: CounterArray<SignallingLossCause>,
    /// Whether packets without their payload were truncated by XDP, rather than by a snap length.
    pub is_shunting: bool,
    /// Whether any network is trusted to send the signalling that is seen in the traffic.
    pub is_signalling_captured: bool,
}

/// The counts of all threads together, during a run or after it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    pub elapsed: Duration,
    pub packets: Counters,
    pub capture: CaptureStats,
    pub records: RecordCounts,
    /// The primary sink.
    pub export: Totals,
    /// The IPFIX sink, whether or not it is the primary one.
    pub ipfix: Option<Totals>,
    pub sessions: Counts,
}

pub(super) type NamedCount = (&'static str, u64);

pub(super) fn list_by_name<K: CounterKey>(counts: CounterArray<K>) -> impl Iterator<Item = NamedCount> {
    counts.iter().map(|(key, count)| (key.name(), count))
}

pub(super) fn find_ipfix_index(export: &Monitor) -> Option<usize> {
    export.sinks().iter().position(|sink| sink.name() == IpfixConfig::NAME)
}

impl Report {
    /// Waits for the sinks of `exporter`, and stores their final totals.
    pub fn finish_export(&mut self, exporter: Exporter) {
        let (ipfix_index, totals) = (find_ipfix_index(&exporter.monitor()), exporter.finish_all(None));
        (self.export, self.ipfix) = (totals[0], ipfix_index.map(|index| totals[index]));
    }

    pub fn has_lost_records(&self) -> bool {
        self.export.has_loss() || self.ipfix.is_some_and(|totals| totals.has_loss())
    }

    pub fn packets_received(&self) -> u64 {
        self.packets.received.saturating_sub(self.packets.forwarded) + self.capture.drops.total()
    }

    pub fn packets_processed(&self) -> u64 {
        self.packets.processed - self.packets_shunted()
    }

    pub fn packets_shunted(&self) -> u64 {
        if self.capture.is_shunting { self.packets.truncated } else { 0 }
    }

    pub fn packets_dropped(&self) -> u64 {
        self.packets.dropped.total() + self.capture.drops.total()
    }

    pub(super) fn packets_dropped_by_cause(&self) -> impl Iterator<Item = NamedCount> {
        list_by_name(self.packets.dropped).chain(list_by_name(self.capture.drops))
    }

    /// The dropped packets that were traffic, and are missing from the records.
    pub fn packets_lost(&self) -> u64 {
        self.packets_lost_by_cause().map(|(_, count)| count).sum()
    }

    pub(super) fn packets_lost_by_cause(&self) -> impl Iterator<Item = NamedCount> {
        let lost = self.packets.dropped.iter().filter(|(cause, _)| cause.is_loss());
        lost.map(|(cause, count)| (cause.name(), count)).chain(list_by_name(self.capture.drops))
    }

    pub fn records_made(&self) -> u64 {
        self.records.made.iter().sum()
    }

    pub(super) fn records_made_by_type(&self) -> impl Iterator<Item = NamedCount> {
        RecordType::ALL.map(RecordType::name).into_iter().zip(self.records.made)
    }

    /// The records that describe traffic, and so can have a subscriber.
    pub(super) fn traffic_records(&self) -> u64 {
        let counts = RecordType::ALL.into_iter().zip(self.records.made);
        counts
            .filter(|(kind, _)| !matches!(kind, RecordType::Session | RecordType::Health))
            .map(|(_, count)| count)
            .sum()
    }

    pub fn records_filtered(&self) -> u64 {
        self.records.filtered.iter().sum()
    }

    pub(super) fn records_filtered_by_cause(&self) -> impl Iterator<Item = NamedCount> {
        FilterCause::ALL.iter().map(|cause| cause.name()).zip(self.records.filtered)
    }

    pub(super) fn limit_hits(&self) -> impl Iterator<Item = NamedCount> {
        list_by_name(self.packets.limits)
    }

    /// Signalling messages that were received, and dropped for lack of capacity.
    pub(super) fn signalling_lost_by_outcome(&self) -> impl Iterator<Item = NamedCount> {
        [Outcome::QueueFull, Outcome::TableFull]
            .into_iter()
            .map(|outcome| (outcome.name(), self.sessions.messages[outcome]))
    }

    /// Signalling messages that were refused because of the configuration. If no network is trusted, signalling in the
    /// traffic is ignored on purpose, and is not counted here.
    pub(super) fn signalling_refused_by_outcome(&self) -> impl Iterator<Item = NamedCount> {
        let outcomes = [Outcome::BadAuthenticator].into_iter();
        let outcomes = outcomes.chain(self.capture.is_signalling_captured.then_some(Outcome::Untrusted));
        outcomes.map(|outcome| (outcome.name(), self.sessions.messages[outcome]))
    }
}
