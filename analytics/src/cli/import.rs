//! Loading the files of `import`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tapline_analytics_ingest::files::{FileReader, ImportSummary, Importer, InputFile, RowKind, RowSink};
use tapline_analytics_ingest::{TableWriter, WriteBatch};

use crate::progress_bar::ProgressBar;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);

/// Notes the files that `reader` is given, so that another task can see how far they have been read.
struct ObservedReader {
    reader: Arc<dyn FileReader>,
    /// The offset and the size of each file.
    files: Mutex<Vec<(Arc<AtomicU64>, u64)>>,
}

impl ObservedReader {
    /// Each file has an equal share, because the size of a pipe is unknown until it is read.
    fn compute_fraction(&self, file_count: usize) -> f64 {
        let files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((offset, size)) = files.last() else { return 0.0 };
        ((files.len() - 1) as f64 + offset.load(Ordering::Relaxed) as f64 / (*size).max(1) as f64) / file_count as f64
    }
}

impl FileReader for ObservedReader {
    fn name(&self) -> &str {
        self.reader.name()
    }

    fn row_kind(&self) -> RowKind {
        self.reader.row_kind()
    }

    fn read_file(&self, file: &InputFile, sink: &mut dyn RowSink) -> Result<()> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if files.last().is_none_or(|(offset, _)| !Arc::ptr_eq(offset, &file.read_offset)) {
            files.push((file.read_offset.clone(), file.size));
        }
        drop(files);
        self.reader.read_file(file, sink)
    }

    fn encode_batch(&self, batch: WriteBatch) -> Result<WriteBatch> {
        self.reader.encode_batch(batch)
    }
}

/// Returns the result of each of `files`.
pub async fn import_files(
    table_writer: &TableWriter,
    reader: Arc<dyn FileReader>,
    files: Vec<PathBuf>,
) -> Result<Vec<Result<ImportSummary>>> {
    let (reader, file_count) = (Arc::new(ObservedReader { reader, files: Mutex::default() }), files.len());
    let (table_writer, runtime, import_reader) =
        (table_writer.clone(), tokio::runtime::Handle::current(), reader.clone());
    let mut import =
        tokio::task::spawn_blocking(move || Importer::open(&table_writer, import_reader, &runtime)?.import(&files));
    let mut progress_bar = ProgressBar::default();
    loop {
        progress_bar.show_progress("reading files", reader.compute_fraction(file_count));
        if let Ok(result) = tokio::time::timeout(REDRAW_INTERVAL, &mut import).await {
            return result?;
        }
    }
}
