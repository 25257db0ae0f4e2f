//! When a silent session times out. Only its own messages and traffic count.

use std::time::Duration;

use tapline_record::Timestamp;

use super::period::MAX_HEARTBEAT_LAG;
use super::store::{Session, State};
use crate::policy::TimeoutRule;
use crate::update::{Event, SessionUpdate};

/// RFC 2869 section 5.16 forbids intervals under a minute. This allows for jitter.
const MIN_USUAL_INTERVAL_SECONDS: u32 = 54;
/// A shorter gap is that between a message and a proxy's copy of it.
const MIN_GAP_SECONDS: u32 = 2;

/// Three intervals, and a tenth of one for the third Interim to be late in.
pub(super) fn compute_timeout_seconds(interval_seconds: u32) -> u32 {
    (u64::from(interval_seconds) * 31).div_ceil(10).try_into().unwrap_or(u32::MAX)
}

fn to_seconds(duration: Duration) -> u32 {
    duration.as_secs().try_into().unwrap_or(u32::MAX)
}

fn is_similar(first: u32, second: u32) -> bool {
    first.abs_diff(second) <= first.max(second) / 10 + 1
}

impl Session {
    /// Returns the time at which the session times out, given no further evidence.
    pub(super) fn compute_expiry(&self, max_age: Duration) -> Timestamp {
        let timeout = match (self.snapshot.nas().source.timeout, self.timeout_seconds) {
            (TimeoutRule::Never, _) => return Timestamp::MAX,
            (_, 0) => max_age,
            (TimeoutRule::Lifetime, seconds) => return self.last_update + Duration::from_secs(seconds.into()),
            (_, seconds) => Duration::from_secs(seconds.into()),
        };
        let last_evidence = self.last_update.max(self.snapshot.traffic_time());
        let (expiry, period) = (last_evidence + timeout, &self.snapshot.pool().period);
        let (gap_start, gap_end) = (period.confirmed_until.load(), period.resume_time.load());
        if gap_start < expiry && gap_start + MAX_HEARTBEAT_LAG < gap_end {
            // Silence during a gap is no evidence, so the timeout restarts after it.
            return (gap_end + timeout).min(last_evidence + max_age).max(expiry);
        }
        expiry
    }

    /// Learns the session's interval from an update that is about to be applied.
    ///
    /// A NAS staggers the first Interim and sends others on events, so one gap proves nothing: two in a row must agree.
    /// The timeout never shrinks, since a long one costs less than a session that ends early.
    /// `reports_change` says that the update changes the session's attributes or leases.
    pub(super) fn learn_interval(&mut self, update: &SessionUpdate, reports_change: bool, max_age: Duration) {
        if let Some(replica) = update.replica() {
            return self.timeout_seconds = replica.timeout_seconds;
        }
        if self.snapshot.nas().source.timeout == TimeoutRule::Lifetime {
            return self.timeout_seconds = update.lifetime.map_or(0, |lifetime| to_seconds(lifetime).max(1));
        }
        if let Some(interval) = update.interval {
            self.extend_timeout(compute_timeout_seconds(to_seconds(interval)));
        }
        let gap = to_seconds((update.time + Duration::from_millis(500)).since(self.last_update));
        if gap < MIN_GAP_SECONDS
            || update.event != Event::Interim
            || self.snapshot.nas().source.timeout != TimeoutRule::Periodic
        {
            return;
        }
        if self.timeout_seconds != 0 && gap >= self.timeout_seconds {
            // The interval has grown, or the session does not keep to the one that it declared.
            self.extend_timeout(compute_timeout_seconds(gap).min(to_seconds(max_age)));
        }
        if !reports_change && self.is_periodic_update(update, gap) {
            let short_gap = u16::try_from(gap).unwrap_or(u16::MAX);
            let last_gap = std::mem::replace(&mut self.last_gap_seconds, short_gap);
            if last_gap != 0 && is_similar(last_gap.into(), short_gap.into()) {
                self.extend_timeout(compute_timeout_seconds(gap.max(last_gap.into())));
            }
        }
    }

    fn extend_timeout(&mut self, seconds: u32) {
        self.timeout_seconds = self.timeout_seconds.max(seconds);
    }

    /// Whether an Interim of a session that has its leases is not a retransmission.
    fn is_periodic_update(&self, update: &SessionUpdate, gap_seconds: u32) -> bool {
        let has_same_octets = update.octets.iter().zip(self.octets()).all(|(new, old)| new.merge(old) == old);
        let may_be_retransmission =
            update.session_seconds.unwrap_or(update.request_id.into()) == self.sequence && has_same_octets;
        self.state != State::Displaced && (gap_seconds >= MIN_USUAL_INTERVAL_SECONDS || !may_be_retransmission)
    }
}
