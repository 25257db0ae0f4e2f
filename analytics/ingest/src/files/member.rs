//! The import of one file, member by member.

use std::mem;

use anyhow::{Result, bail, ensure};
use tapline_analytics_store::time;

use super::fingerprint::FileFingerprinter;
use super::importer::{Importer, PendingRows};
use super::prefix::{PrefixMatch, match_prefixes};
use super::unterminated::{UnterminatedRow, compute_position_key};
use super::{EndOfFile, InputFile, RowKind, RowSink};
use crate::dedup::{Origin, Segment};
use crate::receipts::{FilePrefix, Receipt};
use crate::row_key::compute_row_keys;
use crate::{WriteBatch, hash_bytes};

#[derive(Debug, thiserror::Error)]
#[error(
    "it shares rows with a file that was imported before, and is not that file with more at its end; \
     to count nothing twice, import a file of its new rows alone"
)]
struct DivergentFile;

pub(super) struct FileImport<'a> {
    importer: &'a mut Importer,
    file: &'a InputFile,
    file_index: usize,
    row_kind: RowKind,
    /// Computed only if a member has the same first row as a known file.
    prefix_matches: Option<Vec<PrefixMatch>>,
    member: MemberState,
    member_count: usize,
    row_count: usize,
    reject_count: usize,
    first_reject: Option<String>,
}

#[derive(Default)]
struct MemberState {
    name: String,
    /// A random number that identifies this pass over the member, or over a copy of records within it.
    source_id: u64,
    fingerprinter: FileFingerprinter,
    prefix_match: PrefixMatch,
    /// The number of rows that have been passed to [`RowSink::write_batch`].
    written_row_count: i64,
    has_committed: bool,
    prefix_before_last_row: FilePrefix,
    last_row: Vec<u8>,
    /// Whether the last row was rejected or filtered out.
    is_last_row_omitted: bool,
    /// The number of rows filtered out since the last batch.
    filtered_count: usize,
    /// The position key of the unterminated row that a buffered row completes.
    completed_position: Option<i64>,
}

impl<'a> FileImport<'a> {
    /// Returns the number of rows in `file`, including rejects and rows that were imported before.
    pub fn run(importer: &'a mut Importer, file: &'a InputFile, file_index: usize) -> Result<usize> {
        let reader = importer.reader.clone();
        let mut import = Self {
            importer,
            file,
            file_index,
            row_kind: reader.row_kind(),
            prefix_matches: None,
            member: MemberState::default(),
            member_count: 0,
            row_count: 0,
            reject_count: 0,
            first_reject: None,
        };
        reader.read_file(file, &mut import)?;
        if let Some(reject) = import.first_reject.filter(|_| import.reject_count == import.row_count) {
            bail!("all of its {} rows are set aside ({reject})", import.reject_count);
        }
        if !file.is_growing(&file.name) {
            import.importer.log.add_stamp(&file.name, file.stamp);
        }
        Ok(import.row_count)
    }

    fn find_prefix_match(&mut self) -> Result<PrefixMatch> {
        let Importer { reader, log, unterminated_rows, .. } = &*self.importer;
        let matches =
            self.prefix_matches.get_or_insert_with(|| match_prefixes(&**reader, self.file, log, unterminated_rows));
        Ok(*matches.get(self.member_count - 1).filter(|found| !found.is_divergent).ok_or(DivergentFile)?)
    }

    /// Returns the number of leading rows that are decoded although they are stored, to count equal records.
    fn get_recounted_row_count(&self) -> i64 {
        let PrefixMatch { row_count, has_new_rows, .. } = self.member.prefix_match;
        if self.row_kind == RowKind::Record && has_new_rows { row_count } else { 0 }
    }

    /// Moves `batch` into the importer's pending commit.
    fn buffer_batch(&mut self, mut batch: WriteBatch) -> Result<()> {
        let (prefix, is_first_batch) = (self.member.fingerprinter.prefix, self.member.written_row_count == 0);
        let is_imported = prefix.row_count <= self.get_recounted_row_count();
        let (importer, member) = (&mut *self.importer, &mut self.member);
        member.written_row_count = prefix.row_count;
        if self.row_kind == RowKind::Record && batch.row_count > 0 {
            let mut start = 0;
            for end in mem::take(&mut batch.copy_starts).into_iter().chain([batch.row_count]) {
                let (source_id, row_count) = (member.source_id, end - start);
                batch.segments.push(Segment { source_id, origin: Some(Origin(source_id)), is_imported, row_count });
                if end < batch.row_count {
                    member.source_id = fastrand::u64(1..);
                }
                start = end;
            }
        }
        let (first_segment, first_batch) = (importer.batch.segments.len(), importer.batch.batches.len());
        if is_imported {
            (batch.rejects, batch.loss) = Default::default();
            importer.batch.merge(batch);
            return Ok(());
        }
        // A file's batches always end at the same rows, so the origin is the same after a crash.
        let origin = format!("file/{:x}", prefix.hash);
        batch.rejects.iter_mut().for_each(|reject| reject.origin = Some(origin.clone()));
        if let Some(reject) = batch.rejects.first() {
            self.first_reject.get_or_insert_with(|| reject.format_reason());
        }
        if let Some(reject) = batch.rejects.iter().find(|reject| reject.is_unreadable) {
            importer.summaries[self.file_index].first_error.get_or_insert_with(|| reject.format_reason());
        }
        self.reject_count += batch.rejects.len();
        if is_first_batch {
            let loss = if batch.row_count == 0 { mem::take(&mut batch.loss) } else { Default::default() };
            importer.pending_loss.push((format!("file/{:x}", prefix.id), loss));
        }
        // Without a receipt, rows that were all rejected can be imported again once the stream is corrected.
        if batch.row_count > 0 {
            let min_hash = member.fingerprinter.take_min_hash();
            importer.log.add_receipt(Receipt { source: member.name.clone(), prefix, min_hash, stamp: 0 });
        }
        if self.row_kind == RowKind::Stream && !importer.expired_ranges.is_empty() {
            batch.remove_rows_in(&importer.expired_ranges, &importer.table_writer.time_column)?;
        }
        importer.pending_rows.push(PendingRows {
            file_index: self.file_index,
            row_count: batch.row_count,
            filtered_count: mem::take(&mut member.filtered_count),
            segment_indices: first_segment..first_segment + batch.segments.len(),
            batch_indices: first_batch..first_batch + batch.batches.len(),
            reject_offset: importer.batch.rejects.len(),
            is_reject_unreadable: batch.rejects.iter().map(|reject| reject.is_unreadable).collect(),
        });
        importer.batch.merge(batch);
        Ok(())
    }

    /// Deletes the unterminated row in the same commit as its complete version, which is in `batch`.
    fn retract_completed_row(&mut self, batch: &mut WriteBatch) {
        let row = self.member.completed_position.take().and_then(|key| self.importer.unterminated_rows.remove(key));
        batch.retractions.extend(row.and_then(|row| row.stored_row));
    }

    fn get_flush_threshold(&self) -> usize {
        self.importer.table_writer.batch_bytes / 2
    }

    /// `batch` ends with the member's last row, unless that was rejected or filtered out.
    fn record_unterminated_row(&mut self, batch: &WriteBatch) -> Result<()> {
        let member = &self.member;
        let mut stored_row = None;
        if let Some(rows) = batch.batches.last().filter(|_| !member.is_last_row_omitted) {
            let last_row = rows.slice(rows.num_rows() - 1, 1);
            stored_row = compute_row_keys(&last_row, &self.importer.table_writer.time_column)?.pop();
        }
        let (text_length, text_hash) = (member.last_row.len(), hash_bytes(&member.last_row));
        let row = UnterminatedRow { text_length, text_hash, stored_row, import_time: time::now() };
        self.importer.unterminated_rows.insert(compute_position_key(&member.prefix_before_last_row, &member.name), row);
        Ok(())
    }
}

impl RowSink for FileImport<'_> {
    fn begin_member(&mut self, name: &str) {
        self.member = MemberState { name: name.into(), source_id: fastrand::u64(1..), ..MemberState::default() };
        self.member_count += 1;
    }

    fn accept_row(&mut self, row: &[u8], is_decodable: bool) -> Result<bool> {
        let (member, importer) = (&mut self.member, &*self.importer);
        let previous = member.fingerprinter.prefix;
        member.fingerprinter.add_row(row, is_decodable && self.row_kind != RowKind::Record, &importer.log);
        let FilePrefix { id, row_count, .. } = member.fingerprinter.prefix;
        if row_count == 1
            && (!importer.log.get_prefixes(id).is_empty()
                || importer.unterminated_rows.is_completed_by(compute_position_key(&previous, &member.name), row))
        {
            self.member.prefix_match = self.find_prefix_match()?;
        }
        self.row_count += 1;
        let PrefixMatch { row_count: known_row_count, completes_row, .. } = self.member.prefix_match;
        let shared_row_limit = known_row_count + i64::from(completes_row);
        ensure!(self.member.fingerprinter.last_shared_row <= shared_row_limit, DivergentFile);
        if row_count <= known_row_count {
            self.member.fingerprinter.take_min_hash();
            return Ok(row_count <= self.get_recounted_row_count());
        }
        if self.row_kind == RowKind::Stream {
            (self.member.prefix_before_last_row, self.member.is_last_row_omitted) = (previous, false);
            row.clone_into(&mut self.member.last_row);
        }
        if completes_row && row_count == shared_row_limit {
            // The row to retract may still be in the pending commit.
            self.importer.commit()?;
            self.member.completed_position = Some(compute_position_key(&previous, &self.member.name));
        }
        Ok(true)
    }

    fn mark_rejected(&mut self) {
        self.member.fingerprinter.mark_rejected();
        self.member.is_last_row_omitted = true;
    }

    fn mark_filtered(&mut self) {
        self.member.filtered_count += 1;
        self.member.is_last_row_omitted = true;
    }

    fn needs_flush(&self, buffered: &WriteBatch) -> bool {
        let row_count = self.member.fingerprinter.prefix.row_count;
        let ends_known_rows = row_count == self.get_recounted_row_count() && row_count > self.member.written_row_count;
        let factor = if buffered.may_start_copy { 2 } else { 1 };
        ends_known_rows || buffered.memory_bytes >= factor * self.get_flush_threshold()
    }

    fn write_batch(&mut self, mut batch: WriteBatch) -> Result<()> {
        self.retract_completed_row(&mut batch);
        self.buffer_batch(batch)?;
        if self.importer.batch.memory_bytes >= self.get_flush_threshold() {
            self.member.has_committed = true;
            self.importer.commit()?;
        }
        Ok(())
    }

    fn finish_member(&mut self, mut batch: WriteBatch, ending: EndOfFile) -> Result<()> {
        self.retract_completed_row(&mut batch);
        if ending == EndOfFile::Unterminated && !self.member.last_row.is_empty() {
            self.record_unterminated_row(&batch)?;
        }
        self.importer.summaries[self.file_index].ending = ending;
        // The end of a large file is committed alone. Rows of a later file in the same minutes would cause it to be
        // compared with its own earlier rows, whose occurrences were not counted.
        let needs_own_commit = self.member.has_committed && self.row_kind == RowKind::Record;
        self.write_batch(batch)?;
        if needs_own_commit { self.importer.commit() } else { Ok(()) }
    }
}
