//! Detects a node's restart from a number that it increases each time it starts.

use std::hash::Hash;

use foldhash::HashMap;
use tapline_record::Timestamp;

const MAX_NODE_COUNT: usize = 1 << 16;

pub(super) struct RestartDetector<K> {
    /// Each node's highest number, and when it was last observed.
    counters: HashMap<K, (u32, Timestamp)>,
}

impl<K> Default for RestartDetector<K> {
    fn default() -> Self {
        Self { counters: HashMap::default() }
    }
}

impl<K: Eq + Hash> RestartDetector<K> {
    /// Returns whether `counter` shows that `node` has restarted. `is_startup` is true for a message that a node sends
    /// when it starts.
    pub fn observe(&mut self, node: K, counter: u32, time: Timestamp, is_startup: bool) -> bool {
        let Some((known, known_time)) = self.counters.get_mut(&node) else {
            if self.counters.len() < MAX_NODE_COUNT {
                self.counters.insert(node, (counter, time));
            }
            return false;
        };
        // A lower number is from a message that the restart overtook (TS 23.007 section 19A).
        let Ok(increase) = u64::try_from(counter.wrapping_sub(*known) as i32) else { return false };
        // Some implementations send the current time in seconds, not the time at which they started.
        let is_clock = increase.abs_diff(time.since(*known_time).as_secs()) <= 1;
        (*known, *known_time) = (counter, time);
        increase != 0 && (is_startup || !is_clock)
    }
}
