//! Reconciling the records of one time range.
//!
//! A first scan compares every record with the recent history. Only the addresses that it finds in doubt get their
//! full history and a second scan, and only the files with a wrong record are rewritten.

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::prelude::{Expr, lit};
use futures::TryStreamExt;
use hashbrown::{HashMap, HashSet};
use tapline_analytics_store::MemoryReservation;
use tapline_analytics_store::time::{MINUTE, Micros, TimeRange, TimeRangeSet};
use tapline_record::Field;

use super::classify::{CLIENT, MAX_EXTRAPOLATION, RowAction, RowClassifier, SERVER, TRAFFIC_COLUMNS, TrafficBatch};
use super::correction::{Correction, apply_corrections};
use super::estimate_row_count;
use crate::columns::{TableVersion, build_membership_filter};
use crate::history::{
    ADDRESS_LEVEL, History, HistorySource, Key, MAX_FILTER_VALUES, MAX_SILENCE, Observation, Selection, SessionRecord,
    collapse_observations,
};

/// The first scan reads less than a day of history, down to [`MAX_EXTRAPOLATION`], if a day has more rows than this.
const MAX_RECENT_ROWS: u64 = 8_000_000;
const MIN_COLLAPSE_LENGTH: usize = 1 << 18;

#[derive(Default)]
pub struct SliceOutcome {
    pub corrected_count: u64,
    /// The minutes whose records depend on `session` records that may yet arrive.
    pub awaiting: TimeRangeSet,
}

/// The records that the history does not plainly agree with.
#[derive(Default)]
struct Suspects {
    minutes: TimeRangeSet,
    /// Their `client_ip`, until there are too many for a filter.
    client_addresses: HashSet<Option<String>>,
    keys: HashSet<Key>,
}

impl Suspects {
    fn add_row(&mut self, history: &History, classifier: &RowClassifier<'_>, batch: &TrafficBatch<'_>, row: usize) {
        self.minutes.insert(TimeRange::containing(batch.times[row], MINUTE));
        if self.client_addresses.len() <= MAX_FILTER_VALUES {
            self.client_addresses.insert(batch.get_address_text(row, CLIENT).map(Into::into));
        }
        for address in classifier.list_addresses(CLIENT).chain(classifier.list_addresses(SERVER)) {
            if self.keys.len() <= MAX_FILTER_VALUES && self.keys.insert(Key::new(address, 0, ADDRESS_LEVEL)) {
                self.keys.extend(history.list_networks(address));
            }
        }
    }

    fn build_filter(&self) -> Option<Expr> {
        let addresses: Vec<_> = self.client_addresses.iter().map(Option::as_ref).collect::<Option<_>>()?;
        (addresses.len() <= MAX_FILTER_VALUES).then(|| build_membership_filter(Field::ClientIp.name(), addresses))
    }
}

pub struct Slice<'a> {
    pub records: &'a TableVersion,
    pub source: &'a HistorySource,
    /// The part of `time_range` whose records are to be checked.
    pub pending: TimeRangeSet,
    pub time_range: TimeRange,
    /// The size of the observations and the history.
    pub reservation: MemoryReservation,
}

impl Slice<'_> {
    /// In this range every `session` record is kept.
    fn get_detailed_range(&self) -> TimeRange {
        TimeRange::new(self.time_range.start, self.time_range.end + MINUTE)
    }

    fn reserve_memory(&self, observation_count: usize, history: Option<&History>) {
        let history_bytes = history.map_or(0, History::get_memory_size);
        self.reservation.resize(observation_count * size_of::<Observation>() + history_bytes);
    }

    async fn load_observations(
        &self,
        time_range: TimeRange,
        selection: Selection<'_>,
        observations: &mut Vec<Observation>,
    ) -> Result<()> {
        let mut max_length = MIN_COLLAPSE_LENGTH.max(2 * observations.len());
        let visit = self.source.visit_batches(time_range, selection, false, |batch| {
            (0..batch.times.len()).for_each(|row| batch.push_observations(row, observations));
            self.reserve_memory(observations.capacity(), None);
            if observations.len() >= max_length {
                collapse_observations(observations, self.get_detailed_range());
                max_length = MIN_COLLAPSE_LENGTH.max(observations.len() * 3 / 2);
            }
        });
        visit.await?;
        collapse_observations(observations, self.get_detailed_range());
        Ok(())
    }

    /// Calls `visit` for each record of `minutes` that matches `filter` and is not to be kept as it is.
    async fn scan_records<'h>(
        &self,
        minutes: &TimeRangeSet,
        filter: Option<Expr>,
        classifier: &mut RowClassifier<'h>,
        mut visit: impl FnMut(&RowClassifier<'h>, &TrafficBatch<'_>, usize, RowAction<'h>),
    ) -> Result<()> {
        let TableVersion { table, snapshot } = self.records;
        let mut files = table.list_data_files(snapshot, self.time_range).await?;
        files.retain(|file| minutes.overlaps(file.time_range));
        let rows = table.read_files(&snapshot.layout, &files, self.time_range)?;
        let rows = filter.into_iter().try_fold(rows, |rows, filter| rows.filter(filter))?;
        let mut batches = rows.select_columns(&TRAFFIC_COLUMNS)?.execute_stream().await?;
        while let Some(batch) = batches.try_next().await? {
            let batch = TrafficBatch::new(&batch)?;
            for row in 0..batch.times.len() {
                match classifier.classify_row(&batch, row) {
                    RowAction::Keep => {}
                    action => visit(classifier, &batch, row, action),
                }
            }
        }
        Ok(())
    }

    /// The records of each of `sessions` from `start` on, in the order of time.
    async fn load_session_records(
        &self,
        sessions: &HashSet<u64>,
        start: Micros,
        keys: &HashSet<Key>,
    ) -> Result<HashMap<u64, Vec<SessionRecord>>> {
        let mut records = HashMap::<u64, Vec<SessionRecord>>::new();
        let time_range = TimeRange::new(start, self.get_detailed_range().end + MAX_SILENCE);
        let visit = self.source.visit_batches(time_range, Selection::Keys(keys), true, |batch| {
            for row in (0..batch.times.len()).filter(|&row| sessions.contains(&batch.get_session(row).id)) {
                let record = batch.get_record(row);
                // Outside the slice, only the nearest record on each side is needed.
                let get_side = |time: Micros| (time >= self.time_range.start, time >= self.time_range.end);
                let get_distance = |time: Micros| (time - self.time_range.start).abs();
                let known = records.entry(record.session.id).or_default();
                let is_outside = get_side(record.time) != (true, false);
                let is_rival = |other: &&mut SessionRecord| {
                    get_side(other.time) == get_side(record.time)
                        && other.session.subscriber == record.session.subscriber
                };
                match known.iter_mut().take_while(|_| is_outside).find(is_rival) {
                    Some(other) if get_distance(record.time) < get_distance(other.time) => *other = record,
                    Some(_) => {}
                    None => known.push(record),
                }
            }
        });
        visit.await?;
        records.values_mut().for_each(|records| records.sort_by_key(|record| record.time));
        Ok(records)
    }

    pub async fn reconcile(&self) -> Result<SliceOutcome> {
        let (TimeRange { start, end }, mut outcome) = (self.get_detailed_range(), SliceOutcome::default());
        let mut lookback = MAX_SILENCE;
        while lookback > MAX_EXTRAPOLATION
            && estimate_row_count(&self.source.0.snapshot, TimeRange::new(start - lookback, start)) > MAX_RECENT_ROWS
        {
            lookback -= MAX_EXTRAPOLATION;
        }
        let mut observations = Vec::new();
        self.load_observations(TimeRange::new(start - lookback, end), Selection::All, &mut observations).await?;
        if observations.is_empty() {
            return Ok(outcome);
        }

        let (mut history, mut suspects) = (History::build(&mut observations, MAX_SILENCE), Suspects::default());
        self.reserve_memory(observations.capacity(), Some(&history));
        let first_attributions = {
            let mut classifier = RowClassifier::new(&history, &self.records.snapshot, HashMap::new());
            let visit = |classifier: &RowClassifier<'_>, batch: &TrafficBatch<'_>, row, _| {
                suspects.add_row(&history, classifier, batch, row)
            };
            self.scan_records(&self.pending, None, &mut classifier, visit).await?;
            classifier.first_attributions
        };
        if suspects.minutes.is_empty() {
            return Ok(outcome);
        }

        drop(history);
        for time_range in
            [TimeRange::new(start - MAX_SILENCE, start - lookback), TimeRange::new(end, end + MAX_SILENCE)]
        {
            if self.source.0.snapshot.files_in(time_range).next().is_some() {
                self.load_observations(time_range, Selection::Keys(&suspects.keys), &mut observations).await?;
            }
        }
        history = History::build(&mut observations, MAX_SILENCE);
        drop(observations);
        self.reserve_memory(0, Some(&history));
        let mut classifier = RowClassifier::new(&history, &self.records.snapshot, first_attributions);
        let (mut wrong, mut sessions, mut first_start) = (Suspects::default(), HashSet::new(), start);
        let visit = |classifier: &RowClassifier<'_>, batch: &TrafficBatch<'_>, row: usize, action: RowAction<'_>| {
            let is_final = match action {
                RowAction::Assign(found, _) => {
                    sessions.insert(found.holder.session.id);
                    first_start = first_start.min(found.holder.start);
                    found.get_last_seen() >= batch.times[row] || !history.has_superseded(found.binding.scope.key)
                }
                _ => action != RowAction::Await,
            };
            if action != RowAction::Await {
                wrong.add_row(&history, classifier, batch, row);
            }
            outcome.awaiting.extend((!is_final).then(|| TimeRange::containing(batch.times[row], MINUTE)));
        };
        self.scan_records(&suspects.minutes, suspects.build_filter(), &mut classifier, visit).await?;
        let Some(wrong_range) =
            wrong.minutes.iter().reduce(TimeRange::hull).and_then(|hull| hull.intersect(self.time_range))
        else {
            return Ok(outcome);
        };

        let session_records = self.load_session_records(&sessions, first_start, &wrong.keys).await?;
        let correct_batch = |rows: RecordBatch| {
            let batch = TrafficBatch::new(&rows)?;
            let find_correction = |row: usize| match classifier.classify_row(&batch, row) {
                RowAction::Keep | RowAction::Await => None,
                RowAction::Clear(side) => Some(Correction { session: None, side }),
                RowAction::Assign(found, side) => {
                    let records = session_records.get(&found.holder.session.id)?;
                    let (before, after) =
                        records.split_at(records.partition_point(|record| record.time <= batch.times[row]));
                    let session = before
                        .iter()
                        .rev()
                        .chain(after)
                        .find(|record| record.session.subscriber == found.subscriber)?;
                    Some(Correction { session: Some(session), side })
                }
            };
            apply_corrections(&rows, &(0..rows.num_rows()).map(find_correction).collect::<Vec<_>>())
        };
        let filter = wrong.build_filter().unwrap_or(lit(true));
        outcome.corrected_count = self.records.table.update_rows(wrong_range, filter, correct_batch).await?;
        Ok(outcome)
    }
}
