//! The recent snapshots of the probe that `top` watches.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tapline_runtime::metrics::fetch_status;
use tapline_runtime::stats::{Interval, Snapshot};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Enough for a sparkline in the widest terminal.
const MAX_SNAPSHOTS: usize = 300;

pub struct ProbeHistory {
    pub address: SocketAddr,
    /// Oldest first; not empty once [`Self::poll`] has returned true.
    snapshots: VecDeque<Snapshot>,
    pub health_failures: Vec<String>,
}

impl ProbeHistory {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, snapshots: VecDeque::new(), health_failures: Vec::new() }
    }

    /// Returns whether there is a new snapshot.
    pub fn poll(&mut self) -> io::Result<bool> {
        let status = fetch_status(self.address, TIMEOUT)?;
        self.health_failures = status.health_failures;
        let Some(snapshot) = status.snapshot else { return Ok(false) };
        match self.snapshots.back().map(|last| last.uptime_seconds) {
            Some(last) if last == snapshot.uptime_seconds => return Ok(false),
            Some(last) if last < snapshot.uptime_seconds => {}
            // This is the first snapshot, or the probe has restarted.
            _ => self.snapshots.clear(),
        }
        if self.snapshots.len() == MAX_SNAPSHOTS {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back(snapshot);
        Ok(true)
    }

    /// Returns the interval that ends at the last snapshot, and starts up to `snapshot_count` snapshots earlier.
    pub fn get_latest_interval(&self, snapshot_count: usize) -> Interval<'_> {
        let last_index = self.snapshots.len() - 1;
        Interval { start: &self.snapshots[last_index.saturating_sub(snapshot_count)], end: &self.snapshots[last_index] }
    }

    /// Returns the intervals between consecutive snapshots, newest first.
    pub fn list_intervals(&self) -> impl Iterator<Item = Interval<'_>> {
        let indexes = (1..self.snapshots.len()).rev();
        indexes.map(|index| Interval { start: &self.snapshots[index - 1], end: &self.snapshots[index] })
    }
}
