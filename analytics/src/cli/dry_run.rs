//! `import --dry-run`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tapline_analytics_ingest::streams::Stream;
use tapline_analytics_store::error::format_error;
use tapline_analytics_store::output::{Format, RowWriter};
use tapline_analytics_store::variables::Variables;
use tapline_program::logging::print_to_stderr;

use super::UsageError;

/// Prints the rows to standard output, and the rejections to standard error. Returns false if an import would fail.
pub fn preview_files(stream: &Path, variables: &Variables, files: &[PathBuf], format: Option<Format>) -> Result<bool> {
    let [stream] = &Stream::load(stream, variables).context(UsageError)?[..] else {
        return Err(anyhow!("name one .toml file with --stream").context(UsageError));
    };
    let schema = stream.build_preview_schema().context(UsageError)?;
    let mut writer = RowWriter::new(io::BufWriter::new(io::stdout()), format.unwrap_or(Format::Table), &schema);
    let (mut summaries, mut is_success) = (Vec::new(), true);
    for path in files {
        let result = stream.preview_file(path, &mut |batch| {
            for reject in &batch.rejects {
                print_to_stderr(format!("{}, {}", reject.source, reject.format_reason()));
            }
            batch.batches.iter().try_for_each(|rows| writer.write_batch(rows))
        });
        summaries.push(match result {
            Ok(summary) => {
                let is_all_rejected = summary.set_aside > 0 && summary.added + summary.filtered == 0;
                is_success &= summary.unreadable == 0 && !is_all_rejected;
                let (name, added, filtered, set_aside) =
                    (path.display(), summary.added, summary.filtered, summary.set_aside);
                format!(
                    "{name}: {added} rows would be added, {filtered} dropped by the rules, and {set_aside} set aside"
                )
            }
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
                return Err(error);
            }
            Err(error) => {
                is_success = false;
                format!("error: cannot import {}: {}", path.display(), format_error(&error))
            }
        });
    }
    writer.finish()?;
    summaries.into_iter().for_each(print_to_stderr);
    Ok(is_success)
}
