//! Wall-clock time, derived from the monotonic clock that XDP can read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::time::{ClockId, clock_gettime};

/// The wall clock minus the monotonic clock. NTP slews both clocks alike, so only a step changes it.
static OFFSET_NS: AtomicU64 = AtomicU64::new(0);

const MIN_STEP_NS: u64 = 100_000;

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(super) fn convert_monotonic(monotonic_ns: u64) -> u64 {
    monotonic_ns.wrapping_add(OFFSET_NS.load(Relaxed))
}

/// Returns nanoseconds since the Unix epoch.
pub(super) fn now_ns() -> u64 {
    convert_monotonic(read_clock(ClockId::Monotonic))
}

/// Applies a step of the wall clock, ignoring the jitter between readings of the two clocks.
pub(super) fn update_offset() {
    let sample_offset = |_| {
        let (before, wall, after) =
            (read_clock(ClockId::Monotonic), read_clock(ClockId::Realtime), read_clock(ClockId::Monotonic));
        (after - before, wall.wrapping_sub(before))
    };
    if let Some((uncertainty, offset)) = (0..4).map(sample_offset).min()
        && offset.abs_diff(OFFSET_NS.load(Relaxed)) > uncertainty + MIN_STEP_NS
    {
        OFFSET_NS.store(offset, Relaxed);
    }
}
