//! A token bucket for each call site, so that a repeating error cannot flood the log.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tracing::Level;

/// The number of consecutive events that one call site may log.
const BURST_SIZE: u32 = 32;

#[derive(Default)]
pub(super) struct RateLimiter {
    buckets: HashMap<u64, Bucket>,
}

struct Bucket {
    /// When the bucket will be full again. Each logged event moves it forward by one refill interval.
    full_at: Instant,
    suppressed_count: u64,
}

impl RateLimiter {
    /// Returns `None` if the event is suppressed, else how many events `call_site` has had suppressed since its last line.
    pub fn admit(&mut self, call_site: u64, level: Level, now: Instant) -> Option<u64> {
        let refill_interval = match level {
            Level::ERROR | Level::WARN => Duration::from_secs(10),
            Level::INFO => Duration::from_millis(500),
            _ => return Some(0),
        };
        let bucket = self.buckets.entry(call_site).or_insert(Bucket { full_at: now, suppressed_count: 0 });
        let full_at = bucket.full_at.max(now) + refill_interval;
        if full_at > now + refill_interval * BURST_SIZE {
            bucket.suppressed_count += 1;
            return None;
        }
        bucket.full_at = full_at;
        Some(std::mem::take(&mut bucket.suppressed_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suppressed_events_are_counted_in_the_next_line() {
        let (mut limiter, start) = (RateLimiter::default(), Instant::now());
        assert_eq!((0..40).filter_map(|_| limiter.admit(1, Level::WARN, start)).count(), 32);
        let later = start + Duration::from_secs(10);
        assert_eq!([(); 2].map(|()| limiter.admit(1, Level::WARN, later)), [Some(8), None]);
    }
}
