//! The conditions under which `/health` fails.

use super::format::format_percent;
use super::interval::{Interval, compute_ratio};
use super::snapshot::NamedCounts;

const MAX_SILENT_SECONDS: f64 = 10.0;
const MAX_PACKET_LOSS_RATIO: f64 = 0.001;
const MAX_SPOOL_RATIO: f64 = 0.9;
/// Above zero, since port scans reach the signalling ports.
const MAX_REFUSED_RATIO: f64 = 0.01;
/// Above zero, since a session that ended during a gap stays unconfirmed until it times out.
const MAX_UNCONFIRMED_RATIO: f64 = 0.01;

impl Interval<'_> {
    /// Returns the reasons why the probe is unhealthy, if any.
    pub fn list_health_failures(self) -> Vec<String> {
        [self.list_packet_failures(), self.list_session_failures()].concat()
    }

    fn list_packet_failures(self) -> Vec<String> {
        let mut failures = Vec::new();
        for (index, worker) in self.end.workers.iter().enumerate() {
            if worker.silent_seconds > MAX_SILENT_SECONDS {
                failures.push(format!("worker {index} has been stalled for {:.0} s", worker.silent_seconds));
            }
        }
        let lost = self.compute_increases(|snapshot| &snapshot.packets_lost);
        let loss_ratio = compute_ratio(lost.total(), self.compute_increase(|snapshot| snapshot.packets_received));
        if loss_ratio > Some(MAX_PACKET_LOSS_RATIO) {
            failures.push(format!("{} of packets were lost ({})", format_percent(loss_ratio), format_causes(&lost)));
        }
        let lost = self.compute_increases(|snapshot| &snapshot.records_lost);
        if lost.total() > 0 {
            failures.push(format!("{} records were lost ({})", lost.total(), format_causes(&lost)));
        }
        let lost = self.compute_increases(|snapshot| &snapshot.ipfix_records_lost);
        if lost.total() > 0 {
            failures.push(format!("{} records were not sent as IPFIX ({})", lost.total(), format_causes(&lost)));
        }
        if self.spool_ratio() >= Some(MAX_SPOOL_RATIO) {
            failures.push(format!("the spool is {} full", format_percent(self.spool_ratio())));
        }
        failures
    }

    fn list_session_failures(self) -> Vec<String> {
        let mut failures = Vec::new();
        let loss_micros = self.compute_increases(|snapshot| &snapshot.signalling_loss_micros);
        if loss_micros.total() > 0 {
            failures.push(format!("signalling may have been lost ({})", format_causes(&loss_micros)));
        }
        let lost = self.compute_increases(|snapshot| &snapshot.signalling_lost);
        if lost.total() > 0 {
            failures.push(format!("{} signalling messages were lost ({})", lost.total(), format_causes(&lost)));
        }
        let refused = self.compute_increases(|snapshot| &snapshot.signalling_refused);
        let message_count = self.compute_increase(|snapshot| snapshot.signalling_messages.total());
        if compute_ratio(refused.total(), message_count) > Some(MAX_REFUSED_RATIO) {
            failures.push(format!(
                "{} signalling messages were refused ({})",
                refused.total(),
                format_causes(&refused)
            ));
        }
        let (unconfirmed_count, open_count) = (self.end.sessions_unconfirmed, self.end.sessions_open);
        if compute_ratio(unconfirmed_count, open_count) > Some(MAX_UNCONFIRMED_RATIO) {
            failures.push(format!("{unconfirmed_count} of {open_count} sessions are unconfirmed"));
        }
        if self.end.is_session_store_failing {
            failures
                .push("sessions cannot be stored: the state disk is full or failing, or Redis is unavailable".into());
        }
        failures
    }
}

fn format_causes(counts: &NamedCounts) -> String {
    Vec::from_iter(counts.iter().filter(|&(_, count)| count > 0).map(|(cause, _)| cause)).join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::snapshot::{Snapshot, WorkerSnapshot};

    fn list_failures(modify: fn(&mut Snapshot)) -> Vec<String> {
        let mut end = Snapshot {
            packets_received: 1000,
            sessions_open: 1000,
            spool_capacity_bytes: 100,
            signalling_messages: build_counts("applied", 1000),
            ..Snapshot::default()
        };
        modify(&mut end);
        Interval { start: &Snapshot::default(), end: &end }.list_health_failures()
    }

    fn build_counts(name: &str, count: u64) -> NamedCounts {
        [("other", 0), (name, count)].into_iter().collect()
    }

    #[test]
    fn each_failure_names_its_cause() {
        type Case = (fn(&mut Snapshot), &'static str);
        let cases: [Case; _] = [
            (
                |end| end.workers = vec![WorkerSnapshot { silent_seconds: 12.0, ..Default::default() }],
                "worker 0 has been stalled for 12 s",
            ),
            (|end| end.packets_lost = build_counts("shed", 2), "0.20% of packets were lost (shed)"),
            (|end| end.records_lost = build_counts("spool_full", 4), "4 records were lost (spool_full)"),
            (|end| end.ipfix_records_lost = build_counts("sink_failed", 3), "3 records were not sent as IPFIX"),
            (|end| end.spool_bytes = 95, "the spool is 95% full"),
            (
                |end| end.signalling_loss_micros = build_counts("link_down", 1),
                "signalling may have been lost (link_down)",
            ),
            (|end| end.signalling_lost = build_counts("queue_full", 1), "1 signalling messages were lost (queue_full)"),
            (
                |end| end.signalling_refused = build_counts("untrusted", 11),
                "11 signalling messages were refused (untrusted)",
            ),
            (|end| end.sessions_unconfirmed = 11, "11 of 1000 sessions are unconfirmed"),
            (|end| end.is_session_store_failing = true, "sessions cannot be stored"),
        ];
        for (modify, expected) in cases {
            let failures = list_failures(modify);
            assert!(failures.len() == 1 && failures[0].starts_with(expected), "{failures:?}");
        }
    }

    #[test]
    fn values_at_their_thresholds_are_healthy() {
        let failures = list_failures(|end| {
            end.packets_lost = build_counts("ring_full", 1);
            end.signalling_refused = build_counts("untrusted", 10);
            end.sessions_unconfirmed = 10;
        });
        assert!(failures.is_empty(), "{failures:?}");
    }
}
