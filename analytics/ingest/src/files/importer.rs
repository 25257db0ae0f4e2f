//! Importing a list of files, many to a commit.

use std::fs::File;
use std::mem;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tapline_analytics_store::time::{self, TimeRangeSet};
use tapline_analytics_store::{Conflict, Snapshot, Transaction};
use tokio::runtime::Handle;

use super::member::FileImport;
use super::unterminated::UnterminatedRows;
use super::{FileReader, ImportSummary, InputFile};
use crate::receipts::{IdempotencyLog, generate_commit_id, list_ranges_without_receipts};
use crate::{OmittedRows, TableWriter, WriteBatch, loss};

/// Marks an error of the store, which aborts the import of all files.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to the store")]
struct StoreError;

/// One file's part of the pending commit.
pub(super) struct PendingRows {
    pub file_index: usize,
    pub row_count: usize,
    pub filtered_count: usize,
    /// The indices of its segments. Empty unless the rows are a probe's records.
    pub segment_indices: Range<usize>,
    pub batch_indices: Range<usize>,
    /// The index of its first reject.
    pub reject_offset: usize,
    /// For each of its rejects, whether that is unreadable.
    pub is_reject_unreadable: Vec<bool>,
}

/// Blocks, so it needs its own thread. It cannot be used after an error.
pub struct Importer {
    pub(super) table_writer: TableWriter,
    pub(super) reader: Arc<dyn FileReader>,
    pub(super) log: IdempotencyLog,
    pub(super) unterminated_rows: UnterminatedRows,
    pub(super) batch: WriteBatch,
    pub(super) pending_rows: Vec<PendingRows>,
    /// By source, the loss of files that had no valid row. A later import of such a file clears it.
    pub(super) pending_loss: Vec<(String, TimeRangeSet)>,
    pub(super) summaries: Vec<ImportSummary>,
    /// A stream's rows of these times count as imported, because their receipts may have expired.
    pub(super) expired_ranges: TimeRangeSet,
    runtime: Handle,
}

impl Importer {
    pub fn open(table_writer: &TableWriter, reader: Arc<dyn FileReader>, runtime: &Handle) -> Result<Self> {
        let log = runtime.block_on(IdempotencyLog::open_for_files(table_writer, reader.name()))?;
        let snapshot = runtime.block_on(table_writer.table.get_cached_snapshot())?;
        Ok(Self {
            table_writer: table_writer.clone(),
            unterminated_rows: UnterminatedRows::load(&snapshot, reader.name()),
            reader,
            log,
            batch: WriteBatch::default(),
            pending_rows: Vec::new(),
            pending_loss: Vec::new(),
            summaries: Vec::new(),
            expired_ranges: TimeRangeSet::default(),
            runtime: runtime.clone(),
        })
    }

    /// Returns whether the file with `stamp` has been imported to its end.
    pub fn has_imported(&self, stamp: i64) -> bool {
        self.log.has_stamp(stamp)
    }

    /// Adds the rows of `paths` that the store lacks. An unreadable file does not affect the others.
    pub fn import(&mut self, paths: &[PathBuf]) -> Result<Vec<Result<ImportSummary>>> {
        let snapshot = self.runtime.block_on(self.table_writer.table.get_cached_snapshot())?;
        self.expired_ranges = list_ranges_without_receipts(&snapshot, time::now());
        let mut pipe_copies = vec![None; paths.len()];
        self.summaries = vec![ImportSummary::default(); paths.len()];
        loop {
            match self.try_import(paths, &mut pipe_copies) {
                Err(error) if error.is::<Conflict>() => {
                    let reopened = Self::open(&self.table_writer, self.reader.clone(), &self.runtime)?;
                    let (summaries, expired_ranges) =
                        (mem::take(&mut self.summaries), mem::take(&mut self.expired_ranges));
                    *self = Self { summaries, expired_ranges, ..reopened };
                }
                result => return result,
            }
        }
    }

    fn try_import(
        &mut self,
        paths: &[PathBuf],
        pipe_copies: &mut [Option<Arc<File>>],
    ) -> Result<Vec<Result<ImportSummary>>> {
        let mut row_counts = Vec::new();
        for (index, (path, pipe_copy)) in paths.iter().zip(pipe_copies).enumerate() {
            match InputFile::open(path, pipe_copy).and_then(|file| FileImport::run(self, &file, index)) {
                Err(error) if error.is::<StoreError>() => return Err(error),
                result => row_counts.push(result),
            }
        }
        self.commit()?;
        let complete_summary = |(row_count, summary): (Result<usize>, &ImportSummary)| {
            let known =
                row_count?.saturating_sub(summary.added + summary.set_aside + summary.filtered + summary.erased);
            Ok(ImportSummary { known, ..summary.clone() })
        };
        Ok(row_counts.into_iter().zip(&self.summaries).map(complete_summary).collect())
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        let OmittedRows { duplicate_counts, erased_counts, is_reject_erased } =
            self.write_pending().context(StoreError)?;
        for pending in self.pending_rows.drain(..) {
            let duplicate_count: usize = duplicate_counts[pending.segment_indices].iter().sum();
            // Forwarded rows are encoded into other batches, and nothing is erased from those.
            let erased_count: usize = pending.batch_indices.filter_map(|index| erased_counts.get(index)).sum();
            let summary = &mut self.summaries[pending.file_index];
            summary.added += pending.row_count - duplicate_count - erased_count;
            summary.erased += erased_count;
            summary.filtered += pending.filtered_count;
            for (index, is_unreadable) in (pending.reject_offset..).zip(pending.is_reject_unreadable) {
                if is_reject_erased.get(index) == Some(&true) {
                    summary.erased += 1;
                } else {
                    summary.set_aside += 1;
                    summary.unreadable += usize::from(is_unreadable);
                }
            }
        }
        Ok(())
    }

    fn write_pending(&mut self) -> Result<OmittedRows> {
        let (batch, commit_id) = (self.reader.encode_batch(mem::take(&mut self.batch))?, generate_commit_id());
        let pending_loss = mem::take(&mut self.pending_loss);
        if batch.is_empty() && !self.log.has_pending_receipts() {
            return Ok(OmittedRows::default());
        }
        let build_transaction = |latest: &Snapshot| {
            let mut transaction = Transaction { watermark: batch.get_watermark(), ..Transaction::default() };
            self.log.prepare_commit(&commit_id, latest, &mut transaction)?;
            self.unterminated_rows.prepare_commit(&mut transaction);
            for (source, ranges) in pending_loss.iter().filter(|_| self.table_writer.tracks_loss()) {
                loss::replace_loss(latest, &mut transaction, source, ranges)?;
            }
            Ok(transaction)
        };
        let omitted = self.runtime.block_on(self.table_writer.append(&[&batch], build_transaction))?;
        self.unterminated_rows.finish_commit();
        self.runtime.block_on(self.log.finish_commit(&commit_id))?;
        Ok(omitted)
    }
}
