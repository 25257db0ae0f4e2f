//! The warnings for losses and limits, derived from the change between two reports.

use tapline_dpi::Limit;
use tapline_subscriber::{Counts, Outcome};

use super::report::{NamedCount, Report};
use super::summary::format_breakdown;

/// Logs each of `warnings`, and evaluates to whether there was any. Each use is its own call site, so the rate limit of
/// one kind of warning cannot suppress another.
macro_rules! log_each {
    ($warnings:expr) => {
        $warnings.into_iter().inspect(|warning| tracing::warn!("{warning}")).count() > 0
    };
}

impl Report {
    /// Logs a warning for each kind of loss since `earlier`, and returns whether there was any.
    pub fn log_warnings(&self, earlier: &Self) -> bool {
        log_each!(self.describe_limit_hits(earlier))
            | log_each!(self.packets.diagnose(&earlier.packets))
            | log_each!(self.describe_packet_loss(earlier))
            | log_each!(self.describe_gaps(earlier))
            | log_each!(self.describe_lost_signalling(earlier))
            | log_each!(self.describe_refused_signalling(earlier))
            | log_each!(self.describe_unconfirmed_sessions(earlier))
            | log_each!(self.describe_store_failure(earlier))
    }

    fn describe_limit_hits(&self, earlier: &Self) -> impl Iterator<Item = String> {
        let hits = (self.packets.limits - earlier.packets.limits).iter().filter(|&(_, count)| count > 0);
        hits.map(|(limit, count)| {
            format!("the {} limit was reached {count} times: {}", limit.name(), describe_consequence(limit))
        })
    }

    fn describe_packet_loss(&self, earlier: &Self) -> Option<String> {
        let count = self.packets_lost().saturating_sub(earlier.packets_lost());
        (count > 0).then(|| format!("{count} packets were lost or shed; see `tapline doctor` and docs/tuning.md"))
    }

    fn describe_gaps(&self, earlier: &Self) -> impl Iterator<Item = String> {
        let loss_micros = self.capture.signalling_loss_micros - earlier.capture.signalling_loss_micros;
        loss_micros.iter().filter(|&(_, micros)| micros > 0).map(|(cause, micros)| {
            format!("signalling may have been lost for {:.1} s ({})", micros as f64 / 1e6, cause.name())
        })
    }

    fn describe_lost_signalling(&self, earlier: &Self) -> Option<String> {
        let counts = format_increase(self.signalling_lost_by_outcome(), earlier.signalling_lost_by_outcome());
        (!counts.is_empty())
            .then(|| format!("signalling messages were lost{counts}; the session table is overloaded or full"))
    }

    /// Leaves out untrusted senders, which the session table logs by address.
    fn describe_refused_signalling(&self, earlier: &Self) -> Option<String> {
        let list_counts = |report: &Self| {
            Vec::from_iter(
                report.signalling_refused_by_outcome().filter(|&(name, _)| name != Outcome::Untrusted.name()),
            )
        };
        let counts = format_increase(list_counts(self), list_counts(earlier));
        (!counts.is_empty()).then(|| format!("signalling messages were refused{counts}; check --aaa-secrets"))
    }

    fn describe_unconfirmed_sessions(&self, earlier: &Self) -> Option<String> {
        let Counts { unconfirmed, open, gaps, .. } = self.sessions;
        let is_new = unconfirmed > earlier.sessions.unconfirmed || unconfirmed > 0 && gaps > earlier.sessions.gaps;
        is_new.then(|| {
            format!(
                "{unconfirmed} of {open} sessions are unconfirmed after a gap in signalling; \
                 their records have `unconfirmed_subscriber` until their next message"
            )
        })
    }

    fn describe_store_failure(&self, earlier: &Self) -> Option<&'static str> {
        let is_new = self.sessions.is_store_failing && !earlier.sessions.is_store_failing;
        is_new.then_some("sessions cannot be stored; check the free space in --state-dir, or Redis")
    }
}

fn format_increase(
    current: impl IntoIterator<Item = NamedCount>,
    earlier: impl IntoIterator<Item = NamedCount>,
) -> String {
    let counts = std::iter::zip(current, earlier);
    format_breakdown(counts.map(|((name, count), (_, earlier))| (name, count.saturating_sub(earlier))))
}

fn describe_consequence(limit: Limit) -> &'static str {
    match limit {
        Limit::Flows => "the flows of lowest priority were evicted; raise --memory",
        Limit::Reassembly => "connections were parsed without waiting for missing segments; raise --memory",
        Limit::Fragments => "the oldest incomplete datagrams were dropped; raise --memory",
        Limit::DelayQueue => {
            "records were written before --attribution-delay had elapsed, without `subscriber`; raise --memory"
        }
        Limit::PendingRequests => "the oldest requests were written without their responses",
        Limit::HeadSize => "only the first 64 KiB of an HTTP head were parsed",
        Limit::ReorderBuffer => "a missing TCP segment was skipped, because 512 KiB or 2,048 segments had followed it",
        Limit::SequenceHoles => "some TCP sequence gaps and retransmissions were not counted; raise --memory",
        Limit::Nesting => "tunnels nested too deep were counted as plain flows",
    }
}
