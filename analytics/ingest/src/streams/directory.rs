//! Watching a directory. Its files are never moved or changed.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::time::{Micros, SECOND};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::StreamWriter;
use crate::files::{FileReader, Importer, compute_file_stamp, has_open_writer};
use crate::increment_counter;
use tapline_text::Compression;

/// The extensions of files that are still being written.
const TEMPORARY_EXTENSIONS: [&str; 7] = ["tmp", "temp", "part", "partial", "filepart", "crdownload", "writing"];
const MAX_FILES_PER_SCAN: usize = 2000;
/// A file that could not be read is tried again when it changes, or after this long.
const RETRY_DELAY: Duration = Duration::from_secs(3600);

/// The extra wait for a file without a final line terminator, if its writers cannot be detected.
const UNTERMINATED_SETTLE_TIME: Duration = Duration::from_secs(900);

/// Returns whether `directory` has a file that `reader` has imported into the stream's table. Blocks.
pub fn has_imported(
    stream_writer: &StreamWriter,
    reader: Arc<dyn FileReader>,
    directory: &Path,
    runtime: &Handle,
) -> Result<bool> {
    let (importer, mut files) = (Importer::open(&stream_writer.table_writer, reader, runtime)?, Vec::new());
    list_files(directory, &mut files)?;
    Ok(files.iter().any(|&(_, stamp)| importer.has_imported(stamp)))
}

/// Returns the earliest time at which a file in `directory` last changed, or `Micros::MAX` if it has none.
pub(super) fn find_oldest_change_time(directory: &Path) -> io::Result<Micros> {
    let mut files = Vec::new();
    list_files(directory, &mut files)?;
    let change_times = files.iter().filter_map(|(path, _)| Some(fs::metadata(path).ok()?.ctime() * SECOND));
    Ok(change_times.min().unwrap_or(Micros::MAX))
}

/// Blocks until `stop`.
pub fn watch(
    stream_writer: &StreamWriter,
    reader: Arc<dyn FileReader>,
    directory: &Path,
    runtime: &Handle,
    stop: &CancellationToken,
) {
    let mut watcher = Watcher { stream_writer, reader, directory, importer: None, due_times: HashMap::new() };
    while !stop.is_cancelled() {
        let start_time = Instant::now();
        let result = watcher.scan(runtime);
        if let Err(error) = &result {
            tracing::warn!("watching {}: {}; retrying", directory.display(), format_error(error));
        }
        // A directory of very many files is listed less often.
        let delay = if result.unwrap_or(false) {
            Duration::ZERO
        } else {
            (start_time.elapsed() * 10).min(Duration::from_secs(30))
        };
        let _ =
            runtime.block_on(async { tokio::time::timeout(delay.max(Duration::from_secs(1)), stop.cancelled()).await });
    }
}

struct Watcher<'a> {
    stream_writer: &'a StreamWriter,
    reader: Arc<dyn FileReader>,
    directory: &'a Path,
    importer: Option<Importer>,
    /// When each unread file, by its stamp, may be read. A file that changes gets another stamp.
    due_times: HashMap<i64, Instant>,
}

impl Watcher<'_> {
    /// Returns whether there was anything to read.
    fn scan(&mut self, runtime: &Handle) -> Result<bool> {
        let (stream, mut files) = (&self.stream_writer.stream, Vec::new());
        list_files(self.directory, &mut files).context("cannot list the directory")?;
        let mut importer = self
            .importer
            .take()
            .map_or_else(|| Importer::open(&self.stream_writer.table_writer, self.reader.clone(), runtime), Ok)?;
        files.retain(|&(_, stamp)| !importer.has_imported(stamp));
        files.sort();
        let now = Instant::now();
        let get_due_time = |stamp| self.due_times.get(&stamp).copied().unwrap_or(now + stream.settle_time);
        self.due_times = files.iter().map(|&(_, stamp)| (stamp, get_due_time(stamp))).collect();
        let ready = files.into_iter().filter(|(path, stamp)| {
            now.checked_duration_since(self.due_times[stamp]).is_some_and(|overdue| is_finished(path, overdue))
        });
        let (paths, stamps): (Vec<_>, Vec<_>) = ready.take(MAX_FILES_PER_SCAN).unzip();

        for ((path, stamp), result) in paths.iter().zip(stamps).zip(importer.import(&paths)?) {
            match result {
                Ok(_) => increment_counter(&stream.counters.files, 1),
                Err(error) => {
                    tracing::error!("cannot import {}: {}", path.display(), format_error(&error));
                    increment_counter(&stream.counters.files_failed, 1);
                    self.due_times.insert(stamp, now + RETRY_DELAY);
                }
            }
        }
        self.importer = Some(importer);
        Ok(!paths.is_empty())
    }
}

/// Adds the files in and below `directory`, with their stamps. Links are not followed.
fn list_files(directory: &Path, files: &mut Vec<(PathBuf, i64)>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let path = entry.path();
        let is_temporary = path
            .extension()
            .is_some_and(|end| TEMPORARY_EXTENSIONS.iter().any(|known| end.eq_ignore_ascii_case(known)));
        if is_temporary
            || matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'~', ..] | [.., b'~'] | b"lost+found")
        {
            continue;
        }
        let listed = entry.metadata().and_then(|metadata| {
            if metadata.is_file() {
                files.push((path.clone(), compute_file_stamp(&path, &metadata)));
            }
            if metadata.is_dir() { list_files(&path, files) } else { Ok(()) }
        });
        // Another process may have just removed the entry.
        listed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// `overdue` is how long the file has been unchanged beyond `settle`.
fn is_finished(path: &Path, overdue: Duration) -> bool {
    // The import reports the error.
    let Ok(file) = File::open(path) else { return true };
    has_open_writer(&file)
        .map_or_else(|| overdue >= UNTERMINATED_SETTLE_TIME || !may_have_partial_line(&file), |writer| !writer)
}

/// A truncated compressed file is detected when it is read; truncated text is not.
fn may_have_partial_line(file: &File) -> bool {
    let (mut start, mut end) = ([0; 4], [0; 2]);
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let read = file.read_exact_at(&mut start, 0).and_then(|()| file.read_exact_at(&mut end, size.saturating_sub(2)));
    // A zero ends a tar file, and a line in UTF-16.
    read.is_ok() && Compression::detect(&start).is_none() && !matches!(end, [_, b'\n' | b'\r'] | [b'\n' | 0, 0])
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_plain_text_without_a_line_terminator_may_be_truncated() {
        let files: [&[u8]; 5] = [b"a\n12", b"a\n12\n", b"1\0\n\0", b"\x1f\x8b\x08abc", b""];
        let results = files.map(|content| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(content).unwrap();
            may_have_partial_line(&file)
        });
        assert_eq!(results, [true, false, false, false, false]);
    }
}
