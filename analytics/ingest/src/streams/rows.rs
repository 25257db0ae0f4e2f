//! Converting decoded cells to typed and checked Arrow columns.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use tapline_analytics_store::time::{DAY, Micros, SECOND, rfc3339};
use tapline_record::{find_registrable_domain, normalize_host};

use super::Stream;
use super::column::Value;
use super::column_builder::ColumnBuilder;
use super::decode::{Cells, DecodedRow};
use super::inference::MemberInference;
use super::rules::RowPolicy;
use super::value::{CellContext, Rejection, RejectionKind};
use crate::set_aside::Reject;
use crate::{MAX_CLOCK_SKEW, WriteBatch, increment_counter};

/// 2000-01-01. An earlier time comes from a clock that was never set.
const MIN_TIME: Micros = 946_684_800 * SECOND;
/// A stored row also uses memory in the columns that it leaves null.
const ROW_OVERHEAD_BYTES: usize = 256;

/// The time at which input was received.
#[derive(Clone, Copy, Debug)]
pub enum Arrival {
    /// The row was just sent, so this time replaces an implausible one.
    Live(Micros),
    /// The row comes from a file or a topic.
    Deferred(Micros),
}

impl Arrival {
    /// Returns whether a row that was not just sent can be dated `time`.
    fn is_plausible(self, time: Micros) -> bool {
        let (Self::Live(now) | Self::Deferred(now)) = self;
        (MIN_TIME..=now + DAY).contains(&time)
    }
}

/// What became of a row that was not rejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowOutcome {
    Stored,
    /// The media filter or a rule dropped it.
    Filtered,
}

pub struct RowBuilder {
    stream: Arc<Stream>,
    /// One for each field of the stream's schema.
    builders: Vec<ColumnBuilder>,
    policy: Option<RowPolicy>,
    /// Its `row_count` and `memory_bytes` include the rows in `builders`.
    pub batch: WriteBatch,
}

impl RowBuilder {
    pub fn new(stream: Arc<Stream>) -> Self {
        let builders = stream.list_stored_types().map(ColumnBuilder::new).collect();
        Self { policy: stream.rules.clone().map(RowPolicy::new), stream, builders, batch: WriteBatch::default() }
    }

    /// Adds `row` to the batch, as a reject if it fails.
    pub fn add_row(
        &mut self,
        row: DecodedRow<'_>,
        source: &str,
        arrival: Arrival,
        inference: Option<MemberInference<'_>>,
    ) -> Result<RowOutcome, RejectionKind> {
        self.batch.memory_bytes += row.raw.len() + ROW_OVERHEAD_BYTES;
        let cells = row.cells.as_ref().ok().copied();
        let Rejection { kind, mut reason } =
            match row.cells.and_then(|cells| self.push_cells(cells, arrival, inference)) {
                Ok(outcome) => return Ok(outcome),
                Err(rejection) => rejection,
            };
        let time_index = self.stream.time_index;
        let time = cells.and_then(|cells| {
            CellContext::new(&self.stream, time_index, cells, inference).parse_time(cells.get(time_index)?).ok()
        });
        let mut data = row.raw;
        if self.stream.rules.as_ref().is_some_and(|rules| rules.has_pseudonyms) {
            // The row has identities in clear, and so may the part of a reason after its colon.
            reason.truncate(reason.find(": ").unwrap_or(reason.len()));
            data = &[];
        }
        let (source, position, data) = (source.into(), row.line as i64, data.into());
        let is_unreadable = kind != RejectionKind::FailedCheck;
        let reject = Reject { origin: None, source, position, reason, data, is_unreadable };
        self.batch.add_reject(reject, time.filter(|&time| arrival.is_plausible(time)));
        Err(kind)
    }

    fn push_cells(
        &mut self,
        cells: &Cells,
        arrival: Arrival,
        inference: Option<MemberInference<'_>>,
    ) -> Result<RowOutcome, Rejection> {
        if let Some(rejection) = &cells.error {
            return Err(rejection.clone());
        }
        let stream = &*self.stream;
        let get_cell = |index: usize| cells.get(index).or(stream.columns[index].default.as_deref());
        let url =
            stream.host_indices.and_then(|(index, _)| get_cell(index)).filter(|text| !tapline_text::is_null(text));
        let host = url.map(normalize_host).filter(|host| !host.is_empty());
        if let Some((policy, host)) = self.policy.as_ref().zip(host.as_deref()) {
            policy.prefetch_host(host);
        }
        let mut values = Vec::from_iter(stream.columns.iter().map(|_| Value::Missing));
        for (index, (column, value)) in stream.columns.iter().zip(&mut values).enumerate() {
            let text = match stream.host_indices {
                Some((host_index, _)) if index == host_index => host.as_deref(),
                // A policy derives it too, and has a cache.
                Some((_, domain_index)) if index == domain_index && (column.is_in_input || self.policy.is_none()) => {
                    get_cell(index).or_else(|| find_registrable_domain(host.as_deref()?))
                }
                _ => get_cell(index),
            };
            column.parse_cell_into(text, &CellContext::new(stream, index, cells, inference), value)?;
        }
        let (Arrival::Live(now) | Arrival::Deferred(now)) = arrival;
        let name = &stream.columns[stream.time_index].name;
        let live_range = now - stream.max_age..=now + MAX_CLOCK_SKEW;
        let (time, is_clock_wrong) = match (&values[stream.time_index], arrival) {
            (&Value::Integer(time), Arrival::Live(_)) if live_range.contains(&time) => (time, false),
            (_, Arrival::Live(_)) => (now, true),
            (&Value::Integer(time), _) if arrival.is_plausible(time) => (time, false),
            (&Value::Integer(time), _) => {
                return Err(Rejection::from_unreadable(format!("`{name}` is implausible: {}", rfc3339(time))));
            }
            _ => return Err(Rejection::from_unreadable(format!("`{name}` is missing"))),
        };
        values[stream.time_index] = Value::Integer(time);
        let (builders, arrival_builders) = self.builders.split_at_mut(stream.stored_column_count);
        if let Some(policy) = &mut self.policy {
            if policy.apply(&stream.columns, &values, url, builders).is_err() {
                increment_counter(&stream.counters.filtered, 1);
                return Ok(RowOutcome::Filtered);
            }
        } else {
            builders.iter_mut().zip(&values).for_each(|(builder, value)| builder.append_value(value));
        }
        if let [arrived, clock_wrong] = arrival_builders {
            arrived.append_value(&Value::Integer(now));
            clock_wrong.append_value(&Value::Boolean(is_clock_wrong));
        }
        self.batch.count_row(time);
        Ok(RowOutcome::Stored)
    }

    pub fn take_batch(&mut self) -> WriteBatch {
        let mut batch = self.batch.take();
        if batch.row_count > 0 {
            let columns = self.builders.iter_mut().map(ColumnBuilder::finish).collect();
            let rows = RecordBatch::try_new(self.stream.schema.clone(), columns);
            batch.batches.push(rows.expect("the builders were created from the schema"));
        }
        batch
    }
}
