//! Rewriting the fields of a traffic record that depend on its subscriber.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::nullif;
use tapline_analytics_ingest::preserve_row_keys;
use tapline_record::Field;

use super::classify::SERVER;
use crate::columns::TextColumn;
use crate::history::SessionRecord;

/// The fields that change places when the subscriber is at the other end of a flow.
const DIRECTED_FIELDS: [(Field, Field); 7] = {
    use Field::*;
    [
        (PacketsUp, PacketsDown),
        (BytesUp, BytesDown),
        (PeakBpsUp, PeakBpsDown),
        (RetransmissionsUp, RetransmissionsDown),
        (SequenceGapsUp, SequenceGapsDown),
        (AccessRttUs, RemoteRttUs),
        (AccessRttMinUs, RemoteRttMinUs),
    ]
};

/// A row's new session and side. Without a session, the row has no subscriber.
#[derive(Clone, Copy)]
pub struct Correction<'a> {
    pub session: Option<&'a SessionRecord>,
    pub side: usize,
}

/// Returns `batch`, which has all columns of `records`, with one optional correction for each row applied.
pub fn apply_corrections(batch: &RecordBatch, corrections: &[Option<Correction<'_>>]) -> Result<RecordBatch> {
    use Field::*;
    let is_corrected: BooleanArray = corrections.iter().map(|correction| Some(correction.is_some())).collect();
    let batch = preserve_row_keys(batch, &is_corrected)?;
    let (schema, mut columns) = (batch.schema(), batch.columns().to_vec());
    let find_column = |field: Field| schema.index_of(field.name());
    let get_texts = |field| TextColumn::new(&batch, field);
    let (imeis, cells, nases, record_types) = (get_texts(Imei)?, get_texts(Cell)?, get_texts(Nas)?, get_texts(Type)?);

    for field in [Subscriber, UnconfirmedSubscriber, Msisdn, Imsi, Imei, Cell, Nas, Terminal, Region] {
        let stored = get_texts(field)?;
        let values = corrections.iter().enumerate().map(|(row, correction)| {
            let Some(Correction { session, .. }) = correction else { return stored.get(row) };
            // These two can also come from the record's own User-Agent and address.
            let is_own = match field {
                Terminal => imeis.get(row).is_none(),
                Region => cells.get(row).or(nases.get(row)).is_none(),
                _ => false,
            };
            session.and_then(|session| session.get(field)).or(stored.get(row).filter(|_| is_own))
        });
        columns[find_column(field)?] = Arc::new(values.collect::<StringArray>());
    }

    let was_inbound = batch.column(find_column(Inbound)?).as_boolean();
    let was_inbound = |row| was_inbound.is_valid(row) && was_inbound.value(row);
    let is_flow = |row| record_types.get(row) == Some("flow");
    let rows = corrections.iter().enumerate();
    let is_reversed: BooleanArray = rows
        .map(|(row, correction)| {
            Some(correction.is_some_and(|correction| (correction.side == SERVER) != was_inbound(row)))
        })
        .collect();
    if is_reversed.true_count() > 0 {
        for (up, down) in DIRECTED_FIELDS {
            let (up, down) = (find_column(up)?, find_column(down)?);
            let select = |reversed: usize, same: usize| zip(&is_reversed, batch.column(reversed), batch.column(same));
            (columns[up], columns[down]) = (select(down, up)?, select(up, down)?);
        }
        // They describe the end that is now the subscriber's.
        for field in [RemoteAsn, RemoteNetwork, RemoteCountry] {
            columns[find_column(field)?] = nullif(batch.column(find_column(field)?), &is_reversed)?;
        }
        let is_inbound = (0..batch.num_rows())
            .map(|row| (is_flow(row) && was_inbound(row) != is_reversed.value(row)).then_some(true));
        columns[find_column(Inbound)?] = Arc::new(is_inbound.collect::<BooleanArray>()) as ArrayRef;
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
