//! Removing the markers of the streams of probes that have stopped, since each start of a probe has new streams.

use anyhow::Result;
use serde::de::IgnoredAny;
use tapline_analytics_store::time::{self, DAY, HOUR, Micros, TimeRange};
use tapline_analytics_store::{Snapshot, Transaction};

use crate::dedup::OriginRanges;

/// The key prefixes of a stream's markers: its sequence numbers, its messages' times, and the hour of its last commit.
pub const SEQUENCE_PREFIX: &str = "stream/";
pub const TIMES_PREFIX: &str = "stream-times/";
const ACTIVITY_PREFIX: &str = "stream-active/";
/// Beyond this many streams, the least recently active are removed once they have been idle for `MIN_IDLE_TIME`.
const MAX_STREAMS: usize = 1024;
const MIN_IDLE_TIME: Micros = DAY;

/// Records that `transaction` has messages of `stream`.
pub fn mark_active(latest: &Snapshot, transaction: &mut Transaction, stream: u64) -> Result<()> {
    let (key, hour) = (format!("{ACTIVITY_PREFIX}{stream:016x}"), time::floor(time::now(), HOUR));
    if latest.get_marker(&key)? != Some(hour) {
        transaction.set_marker(key, hour);
    }
    Ok(())
}

/// A message of a removed stream may be delivered again, so the records of that stream's time range are compared by
/// value from then on.
pub fn remove_retired_streams(latest: &Snapshot, transaction: &mut Transaction, now: Micros) -> Result<()> {
    let mut streams = Vec::new();
    for (id, IgnoredAny) in latest.list_markers_under(SEQUENCE_PREFIX) {
        streams.push((latest.get_marker::<Micros>(&format!("{ACTIVITY_PREFIX}{id}"))?, id));
    }
    streams.sort_unstable();
    streams.truncate(streams.len().saturating_sub(MAX_STREAMS));
    streams.retain(|&(hour, id)| {
        hour < Some(now - MIN_IDLE_TIME) && !transaction.markers.contains_key(&format!("{SEQUENCE_PREFIX}{id}"))
    });
    if streams.is_empty() {
        return Ok(());
    }
    let mut origins = OriginRanges::load(latest)?;
    for (_, id) in streams {
        let times: Vec<(u64, TimeRange)> = latest.get_marker(&format!("{TIMES_PREFIX}{id}"))?.unwrap_or_default();
        if let Some(hull) = times.into_iter().map(|(_, time_range)| time_range).reduce(TimeRange::hull) {
            origins.insert(None, hull.align_to(HOUR));
        }
        for prefix in [SEQUENCE_PREFIX, TIMES_PREFIX, ACTIVITY_PREFIX] {
            transaction.remove_marker(&format!("{prefix}{id}"));
        }
    }
    origins.save(latest, transaction)
}

#[cfg(test)]
mod tests {
    use tapline_analytics_store::{Location, Store};

    use super::*;
    use crate::dedup::Origin;

    #[tokio::test]
    async fn markers_of_idle_streams_are_bounded_and_their_records_are_compared() -> Result<()> {
        let directory = tempfile::tempdir()?;
        let store = Store::open(Location::parse(directory.path().to_str().unwrap(), false)?, 32 << 20)?;
        let table = crate::records::open_writer(&store).await?.table;
        let get_time_range = |stream: u64| TimeRange::containing(stream as i64 * DAY, HOUR);
        let add_streams = |latest: &Snapshot| {
            let mut transaction = Transaction::default();
            for stream in 0..MAX_STREAMS as u64 + 10 {
                transaction.set_marker(format!("{SEQUENCE_PREFIX}{stream:016x}"), [0..1, 2..3]);
                transaction.set_marker(format!("{TIMES_PREFIX}{stream:016x}"), [(0, get_time_range(stream))]);
                mark_active(latest, &mut transaction, stream)?;
            }
            Ok(transaction)
        };
        table.commit(add_streams).await?;
        for (now, removed_count) in [(time::now(), 0), (time::now() + 2 * DAY, 10)] {
            let remove = |latest: &Snapshot| {
                let mut transaction = Transaction::default();
                remove_retired_streams(latest, &mut transaction, now).map(|()| transaction)
            };
            table.commit(remove).await?;
            let snapshot = table.load_snapshot().await?;
            let marker_count = snapshot.list_markers_under::<IgnoredAny>("stream").count();
            assert_eq!(marker_count, 3 * (MAX_STREAMS + 10 - removed_count));
            let origins = OriginRanges::load(&snapshot)?;
            let is_compared =
                |&stream: &u64| origins.has_other_origin(Some(Origin::LIVE_CAPTURE), get_time_range(stream));
            assert!((0..20).filter(is_compared).eq(0..removed_count as u64));
        }
        Ok(())
    }
}
