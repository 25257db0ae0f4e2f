//! The end of a run: the file of `--report`, and the exit status.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tapline_exporter::Monitor;
use tapline_runtime::stats::Report;

/// Opened at the start, so that an invalid path is reported before the run.
pub struct ReportFile(Option<File>);

impl ReportFile {
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let open_file = |path: &Path| {
            let file = OpenOptions::new().write(true).create(true).mode(0o600).truncate(false).open(path);
            file.with_context(|| format!("cannot write the report to {}", path.display()))
        };
        path.map(open_file).transpose().map(Self)
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let Some(mut file) = self.0 else { return Ok(()) };
        if file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        file.write_all(format!("{:#}\n", report.to_json()).as_bytes()).context("cannot write the report")
    }
}

/// Whether the reader of the records closed its pipe, which ends a run without a summary or an error.
pub fn is_output_closed(export: &Monitor) -> bool {
    matches!(export.failure(), Some(tapline_exporter::Error::Closed))
}

/// Fails if the export failed or lost a record.
pub fn check_export(export: &Monitor, report: &Report) -> Result<ExitCode> {
    if let Some(failure) = export.failure() {
        bail!("{failure}");
    }
    Ok(if report.has_lost_records() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
