//! Counts the packets that a restart has lost, where no takeover was possible.

use std::fs;
use std::path::Path;
use std::time::Duration;

/// A copy of /proc/net/dev, which packaging/tapline.service makes just before it stops a probe of any version.
const FILE_NAME: &str = "stop-counters";

/// An older copy is from a stop, not from a restart.
const MAX_AGE: Duration = Duration::from_secs(600);

fn parse_received_count(table: &str, interface: &str) -> Option<u64> {
    let counters = table.lines().find_map(|line| line.trim_start().strip_prefix(interface)?.strip_prefix(':'))?;
    counters.split_whitespace().nth(1)?.parse().ok()
}

/// Returns how many packets `interfaces` have received since the previous probe was stopped, and removes the copy.
pub(in crate::live) fn take_restart_loss(state_directory: &Path, interfaces: &[String]) -> Option<u64> {
    let path = state_directory.join(FILE_NAME);
    let (age, before) = (fs::metadata(&path).ok()?.modified().ok()?.elapsed().ok()?, fs::read_to_string(&path).ok()?);
    let now = fs::read_to_string("/proc/thread-self/net/dev").ok()?;
    fs::remove_file(path).ok()?;
    let uptime_seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    let count_since =
        |name: &String| parse_received_count(&now, name)?.checked_sub(parse_received_count(&before, name)?);
    (age < MAX_AGE && age.as_secs_f64() < uptime_seconds).then(|| interfaces.iter().filter_map(count_since).sum())
}
