//! Reading a stream's file as an import would, without a store.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::datatypes::SchemaRef;

use super::{Stream, StreamFileReader};
use crate::WriteBatch;
use crate::files::{EndOfFile, FileReader, ImportSummary, InputFile, RowSink};

const MAX_BATCH_BYTES: usize = 8 << 20;

struct DryRunSink<'a> {
    visit: &'a mut dyn FnMut(WriteBatch) -> Result<()>,
    summary: ImportSummary,
}

impl Stream {
    /// Returns the schema of the rows that [`Self::preview_file`] gives. Fails if no table could be made for them.
    pub fn build_preview_schema(&self) -> Result<SchemaRef> {
        super::build_layout(self).map(|_| self.schema.clone())
    }

    /// Calls `visit` with the rows and the rejects that importing `path` into an empty store would give.
    pub fn preview_file(
        self: &Arc<Self>,
        path: &Path,
        visit: &mut dyn FnMut(WriteBatch) -> Result<()>,
    ) -> Result<ImportSummary> {
        let mut sink = DryRunSink { visit, summary: ImportSummary::default() };
        StreamFileReader(self.clone()).read_file(&InputFile::open(path, &mut None)?, &mut sink)?;
        Ok(sink.summary)
    }
}

impl RowSink for DryRunSink<'_> {
    fn begin_member(&mut self, _: &str) {}

    fn accept_row(&mut self, _: &[u8], _: bool) -> Result<bool> {
        Ok(true)
    }

    fn mark_filtered(&mut self) {
        self.summary.filtered += 1;
    }

    fn needs_flush(&self, buffered: &WriteBatch) -> bool {
        buffered.memory_bytes >= MAX_BATCH_BYTES
    }

    fn write_batch(&mut self, batch: WriteBatch) -> Result<()> {
        self.summary.added += batch.row_count;
        self.summary.set_aside += batch.rejects.len();
        self.summary.unreadable += batch.rejects.iter().filter(|reject| reject.is_unreadable).count();
        (self.visit)(batch)
    }

    fn finish_member(&mut self, batch: WriteBatch, _: EndOfFile) -> Result<()> {
        self.write_batch(batch)
    }
}
