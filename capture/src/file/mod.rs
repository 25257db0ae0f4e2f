//! Capture files: pcap and pcapng, plain, gzip or zstd, several read as one capture in time order.

mod error;
mod format;
mod input;
mod pcap;
mod pcapng;
mod reader;
mod record;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Read;
use std::path::Path;

pub use error::{Error, ErrorKind, Warning};
use input::InputSource;
pub use input::Progress;
use reader::{BurstStatus, Reader};

use crate::{Burst, Frame, Source};

/// At most this many files have a descriptor and a large buffer. Further overlapping files are reopened for each read.
const MAX_OPEN_FILES: usize = 32;

/// One or more capture files, read as one capture.
///
/// Each file keeps its own order, and the files are merged by time. A file is open only from the time of
/// its first packet to that of its last, so a long series of rotated files costs no more than one.
pub struct Files {
    files: Vec<File>,
    /// The index of the file being read, and the time of the earliest packet in any other file.
    current: Option<(usize, u64)>,
    /// The other files that have packets left, by the time of the next one.
    pending: BinaryHeap<Reverse<(u64, usize)>>,
    reader_count: usize,
    progress: Progress,
    warnings: Vec<Warning>,
    /// The first error. It is returned last, so that one corrupt file does not prevent reading the others.
    first_error: Option<Error>,
}

struct File {
    source: InputSource,
    reader: Option<Box<Reader>>,
}

impl Files {
    /// Checks that every path is a capture that can be read. `-` is standard input.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let sources =
            paths.into_iter().map(|path| InputSource::from_path(path.as_ref())).collect::<Result<Vec<_>, _>>()?;
        if let Some(duplicate) = sources.iter().filter(|source| source.is_standard_input()).nth(1) {
            return Err(duplicate.build_error(ErrorKind::DuplicateStdin));
        }
        Self::merge(sources)
    }

    /// Reads a capture from any stream. Messages refer to it as `name`.
    pub fn from_reader(name: &str, stream: impl Read + Send + 'static) -> Result<Self, Error> {
        Self::merge(vec![InputSource::from_stream(name, Box::new(stream))])
    }

    /// Returns a handle that reports the bytes read, on any thread.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// Returns the warnings about the files that have ended since the last call.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.warnings)
    }

    fn merge(sources: Vec<InputSource>) -> Result<Self, Error> {
        let mut merged = Self {
            progress: Progress::new(sources.iter().map(InputSource::size).sum()),
            files: sources.into_iter().map(|source| File { source, reader: None }).collect(),
            current: None,
            pending: BinaryHeap::new(),
            reader_count: 0,
            warnings: Vec::new(),
            first_error: None,
        };
        if let [only] = &mut merged.files[..] {
            only.reader = Some(Reader::open(&mut only.source, &merged.progress, true)?);
            (merged.reader_count, merged.current) = (1, Some((0, u64::MAX)));
        } else {
            (0..merged.files.len()).try_for_each(|index| merged.probe_file(index))?;
        }
        Ok(merged)
    }

    /// Reads a file's first timestamp, and closes the file until then if it can be reopened.
    fn probe_file(&mut self, index: usize) -> Result<(), Error> {
        let file = &mut self.files[index];
        let can_reopen = file.source.size().is_some();
        let progress = if can_reopen { Progress::new(None) } else { self.progress.clone() };
        let mut reader = match Reader::open(&mut file.source, &progress, !can_reopen) {
            // A capture program that has just rotated leaves an empty file.
            Err(Error { file, kind: ErrorKind::Empty }) => {
                self.warnings.push(Warning::Empty { file });
                return Ok(());
            }
            opened => opened?,
        };
        self.pending.push(Reverse((reader.peek_time(), index)));
        if !can_reopen {
            file.reader = Some(reader);
            self.reader_count += 1;
        }
        Ok(())
    }

    /// Selects the file whose next packet is the earliest.
    fn select_next_file(&mut self) -> Option<(usize, u64)> {
        loop {
            let Reverse((_, index)) = self.pending.pop()?;
            let file = &mut self.files[index];
            if file.reader.is_none() {
                let keep_open = self.reader_count < MAX_OPEN_FILES;
                match Reader::open(&mut file.source, &self.progress, keep_open) {
                    Ok(reader) => file.reader = Some(reader),
                    Err(error) => {
                        self.record_error(error);
                        continue;
                    }
                }
                self.reader_count += 1;
            }
            self.current = Some((index, self.pending.peek().map_or(u64::MAX, |Reverse((time, _))| *time)));
            return self.current;
        }
    }

    fn close_file(&mut self, index: usize) {
        self.files[index].reader = None;
        self.reader_count -= 1;
        self.current = None;
    }

    fn record_error(&mut self, error: Error) {
        match self.first_error {
            None => self.first_error = Some(error),
            Some(_) => self.warnings.push(Warning::AdditionalError(error)),
        }
    }
}

impl Source for Files {
    type Error = Error;

    /// Returns [`Burst::Idle`] only when a pipe has had no data for a tenth of a second.
    #[inline]
    fn read_burst(&mut self, mut process: impl FnMut(&[Frame<'_>])) -> Result<Burst, Error> {
        while let Some((index, limit_ns)) = self.current.or_else(|| self.select_next_file()) {
            let File { source, reader } = &mut self.files[index];
            let reader = reader.as_mut().expect("the current file has a reader");
            match reader.read_burst(limit_ns, &mut process) {
                Ok(BurstStatus::Delivered(count)) => {
                    if !self.pending.is_empty() {
                        let time = reader.peek_time();
                        if time > limit_ns {
                            self.pending.push(Reverse((time, index)));
                            self.current = None;
                        }
                    }
                    return Ok(Burst::Frames(count));
                }
                Ok(BurstStatus::TimedOut) => return Ok(Burst::Idle),
                Ok(BurstStatus::End) => {}
                Ok(BurstStatus::Truncated) => {
                    self.warnings.push(Warning::Truncated {
                        file: source.name().to_owned(),
                        packet_count: reader.packet_count(),
                    });
                }
                Err(kind) => {
                    let error = source.build_error(kind);
                    self.record_error(error);
                }
            }
            self.close_file(index);
        }
        self.first_error.take().map_or(Ok(Burst::End), Err)
    }
}
