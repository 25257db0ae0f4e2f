//! The state file: a journal of sessions that survives `kill -9`.
//!
//! After the magic bytes comes the time at which the file was last known to be complete, and then frames: a length, its
//! complement, a CRC-32, and packed states. When most states are superseded, a new file is written beside the old one,
//! a chunk at a time, and replaces it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tapline_record::Timestamp;
use tapline_subscriber::{Change, Sessions};

use crate::storage::{Backend, WriteJob, append_item, split_items};
use crate::{Error, MAX_DOWNTIME, read_clock, to_timestamp};

const MAGIC: &[u8; 16] = b"tapline state 1\n";
const HEADER_LENGTH: u64 = MAGIC.len() as u64 + 8;
const FRAME_HEADER_LENGTH: usize = 12;
const STATES_PER_FRAME: usize = 1024;
/// A file with fewer superseded states than this is not worth rewriting.
const MIN_REWRITE_STATES: u64 = 50_000;
/// Any file is rewritten after this long, so that it does not keep the identities of purged sessions.
const MAX_REWRITE_INTERVAL: Duration = Duration::from_hours(1);

const CURRENT_NAME: &str = "sessions";
const NEXT_NAME: &str = "sessions.new";
const DAMAGED_NAME: &str = "sessions.unreadable";

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn lock_directory(directory: &Path) -> Result<File, Error> {
    let wrap_error = |cause| Error::State { path: directory.into(), cause };
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(wrap_error)?;
    let lock = open_private(&directory.join("sessions.lock")).map_err(wrap_error)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::StateInUse(directory.into()),
        TryLockError::Error(cause) => wrap_error(cause),
    })?;
    Ok(lock)
}

struct Journal {
    file: File,
    length: u64,
    state_count: u64,
}

impl Journal {
    fn create(path: &Path) -> io::Result<Self> {
        let journal = Self { file: open_private(path)?, length: HEADER_LENGTH, state_count: 0 };
        journal.file.set_len(0)?;
        journal.file.write_all_at(&[MAGIC, &read_clock().micros().to_be_bytes()[..]].concat(), 0)?;
        Ok(journal)
    }

    fn append(&mut self, changes: &[Change]) -> io::Result<()> {
        // A purged session needs no entry: its last state has ended or expired, and is left out of the next rewrite.
        let changes: Vec<_> = changes.iter().filter(|change| !Change::is_removal(&change.state)).collect();
        for changes in changes.chunks(STATES_PER_FRAME) {
            let mut frame = vec![0; FRAME_HEADER_LENGTH];
            changes.iter().for_each(|change| append_item(&mut frame, &change.state));
            let (header, body) = frame.split_at_mut(FRAME_HEADER_LENGTH);
            let length = body.len() as u32;
            header.copy_from_slice([length, !length, crc32fast::hash(body)].map(u32::to_be_bytes).as_flattened());
            if let Err(error) = self.file.write_all_at(&frame, self.length) {
                self.file.set_len(self.length)?;
                return Err(error);
            }
            self.length += frame.len() as u64;
            self.state_count += changes.len() as u64;
        }
        Ok(())
    }

    fn mark_complete(&self) -> io::Result<()> {
        self.file.write_all_at(&read_clock().micros().to_be_bytes(), MAGIC.len() as u64)
    }
}

struct ScanResult {
    /// Where the last frame that could be delimited ends.
    end_offset: u64,
    is_damaged: bool,
}

/// Visits the body of each intact frame.
fn scan_frames(mut file: &File, mut visit: impl FnMut(&[u8])) -> io::Result<ScanResult> {
    let file_length = file.metadata()?.len();
    let mut result = ScanResult { end_offset: file.seek(SeekFrom::Start(HEADER_LENGTH))?, is_damaged: false };
    let (mut reader, mut body) = (BufReader::new(file), Vec::new());
    while file_length - result.end_offset >= FRAME_HEADER_LENGTH as u64 {
        let mut header = [[0; 4]; 3];
        reader.read_exact(header.as_flattened_mut())?;
        let [length, complement, checksum] = header.map(u32::from_be_bytes);
        let frame_end = result.end_offset + FRAME_HEADER_LENGTH as u64 + u64::from(length);
        // A frame that ends past the file was being written when the process was killed, and was not acknowledged.
        if length != !complement || frame_end > file_length {
            result.is_damaged |= length != !complement;
            break;
        }
        body.resize(length as usize, 0);
        reader.read_exact(&mut body)?;
        if crc32fast::hash(&body) == checksum {
            visit(&body);
        } else {
            result.is_damaged = true;
        }
        result.end_offset = frame_end;
    }
    Ok(result)
}

pub(crate) struct StateFile {
    directory: PathBuf,
    current: Journal,
    next: Option<Journal>,
    /// How many states the file had when none was superseded.
    live_state_count: u64,
    rewrite_deadline: Instant,
    _lock: File,
}

impl StateFile {
    /// Restores the sessions in `directory`. They are unconfirmed, unless they were sent to an accounting server that
    /// resumes (`is_serving`) with an intact file while their NASes still retransmit.
    pub fn open(directory: &Path, sessions: &mut Sessions, is_serving: bool) -> Result<Self, Error> {
        let wrap_error = |cause| Error::State { path: directory.into(), cause };
        let lock = lock_directory(directory)?;
        let fixed_count = sessions.counts().open;
        let (current, is_damaged) = Self::load(directory, sessions, is_serving).map_err(wrap_error)?;
        let (live_state_count, unconfirmed_count) =
            (sessions.counts().open - fixed_count, sessions.counts().unconfirmed);
        if live_state_count > 0 {
            tracing::info!(
                "restored {live_state_count} sessions from {}; {unconfirmed_count} are unconfirmed until their next message",
                directory.display()
            );
        }
        let rewrite_deadline = Instant::now() + if is_damaged { Duration::ZERO } else { MAX_REWRITE_INTERVAL };
        Ok(Self { directory: directory.into(), current, next: None, live_state_count, rewrite_deadline, _lock: lock })
    }

    /// Continues the file of a predecessor, whose sessions are already in the table, and rewrites it at once.
    fn resume(directory: &Path) -> Result<Self, Error> {
        let (lock, path) = (lock_directory(directory)?, directory.join(CURRENT_NAME));
        let open_journal = || {
            let file = open_private(&path)?;
            match file.metadata()?.len() {
                ..=HEADER_LENGTH => Journal::create(&path),
                length => Ok(Journal { file, length, state_count: 0 }),
            }
        };
        let current = open_journal().map_err(|cause| Error::State { path: directory.into(), cause })?;
        let rewrite_deadline = Instant::now();
        Ok(Self {
            directory: directory.into(),
            current,
            next: None,
            live_state_count: 0,
            rewrite_deadline,
            _lock: lock,
        })
    }

    /// Returns the journal, and whether it has damaged frames.
    fn load(directory: &Path, sessions: &mut Sessions, is_serving: bool) -> io::Result<(Journal, bool)> {
        let path = directory.join(CURRENT_NAME);
        let (file, now, name) = (open_private(&path)?, read_clock(), path.display());
        let metadata = file.metadata()?;
        if metadata.len() <= HEADER_LENGTH {
            return Ok((Journal::create(&path)?, false));
        }
        let (mut magic, mut complete_time) = ([0; MAGIC.len()], [0; 8]);
        file.read_exact_at(&mut magic, 0)?;
        file.read_exact_at(&mut complete_time, MAGIC.len() as u64)?;
        if magic != *MAGIC {
            fs::rename(&path, directory.join(DAMAGED_NAME))?;
            tracing::warn!(
                "{name} is not a state file of this version; it is kept as {DAMAGED_NAME}, and no session is restored"
            );
            return Ok((Journal::create(&path)?, false));
        }
        let (mut state_count, mut unreadable_count) = (0, 0);
        let scan = scan_frames(&file, |packed| {
            state_count += split_items(packed).count() as u64;
            unreadable_count += sessions.restore(split_items(packed), now, None);
        })?;
        let is_damaged = scan.is_damaged || unreadable_count > 0;
        if is_damaged {
            // The sessions matter more than the copy, for which the disk may have no space.
            let copy = fs::copy(&path, directory.join(DAMAGED_NAME));
            let copy = copy
                .map_or_else(|error| format!("cannot copy it: {error}"), |_| format!("it is kept as {DAMAGED_NAME}"));
            tracing::warn!(
                "{name} is damaged or partly of a later version; the readable sessions are restored as unconfirmed; {copy}"
            );
        }
        let complete_time =
            Timestamp::from_micros(u64::from_be_bytes(complete_time)).min(to_timestamp(metadata.modified()?));
        // A clock that has been set back says nothing of the file's age either.
        let is_stale = now.since(complete_time).max(complete_time.since(now)) > MAX_DOWNTIME;
        let gap_start = if is_damaged { Timestamp::ZERO } else { complete_time.min(now) };
        sessions.report_downtime(gap_start..now, !is_serving || is_stale || is_damaged);
        sessions.finish_loading(now);
        file.set_len(scan.end_offset)?;
        Ok((Journal { file, length: scan.end_offset, state_count }, is_damaged))
    }

    fn store(&mut self, job: &WriteJob) -> io::Result<()> {
        self.current.append(&job.changes)?;
        self.current.mark_complete()?;
        if !job.responses.is_empty() {
            self.current.file.sync_data()?;
        }
        if self.rewrite(job).is_err() {
            // The current journal is complete, so it can grow further before the next attempt.
            (self.next, self.live_state_count) = (None, self.current.state_count / 2);
            _ = fs::remove_file(self.directory.join(NEXT_NAME));
        }
        Ok(())
    }

    fn rewrite(&mut self, job: &WriteJob) -> io::Result<()> {
        if job.export.as_ref().is_some_and(|chunk| chunk.is_first) {
            self.rewrite_deadline = Instant::now() + MAX_REWRITE_INTERVAL;
            self.next = Some(Journal::create(&self.directory.join(NEXT_NAME))?);
        }
        let Some(next) = &mut self.next else { return Ok(()) };
        next.append(&job.changes)?;
        let Some(chunk) = &job.export else { return Ok(()) };
        next.append(&chunk.sessions)?;
        if chunk.is_last {
            next.mark_complete()?;
            next.file.sync_data()?;
            fs::rename(self.directory.join(NEXT_NAME), self.directory.join(CURRENT_NAME))?;
            self.live_state_count = next.state_count;
            self.current = self.next.take().expect("it was just written to");
            File::open(&self.directory)?.sync_all()?;
        }
        Ok(())
    }
}

impl Backend for StateFile {
    fn write(&mut self, job: &WriteJob) -> Result<(), String> {
        self.store(job)
            .map_err(|cause| format!("cannot write to {}: {cause}", self.directory.join(CURRENT_NAME).display()))
    }

    fn needs_export(&self) -> bool {
        self.current.state_count > 2 * self.live_state_count + MIN_REWRITE_STATES
            || Instant::now() >= self.rewrite_deadline
    }
}

/// The state file of a successor, which is opened at the first write.
pub(crate) struct InheritedStateFile {
    pub directory: PathBuf,
    pub file: Option<StateFile>,
}

impl Backend for InheritedStateFile {
    fn write(&mut self, job: &WriteJob) -> Result<(), String> {
        let file = self.file.take().map_or_else(|| StateFile::resume(&self.directory), Ok);
        self.file.insert(file.map_err(|error| error.to_string())?).write(job)
    }

    fn needs_export(&self) -> bool {
        self.file.as_ref().is_some_and(StateFile::needs_export)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::Value;
    use tapline_record::{JsonEncoder, Record};

    use super::*;
    use crate::storage::ExportChunk;

    #[test]
    fn small_file_is_rewritten_at_its_deadline() {
        let directory = tempfile::tempdir().unwrap();
        let mut file = StateFile::open(directory.path(), &mut Sessions::default(), false).unwrap();
        let change = Change { key: Vec::new(), state: b"a purged session".into() };
        file.write(&WriteJob { changes: vec![change], ..WriteJob::default() }).unwrap();
        assert!(!file.needs_export());
        file.rewrite_deadline = Instant::now();
        assert!(file.needs_export());
        let export = Some(ExportChunk { sessions: Vec::new(), is_first: true, is_last: true });
        file.write(&WriteJob { export, ..WriteJob::default() }).unwrap();
        assert_eq!(
            (file.needs_export(), directory.path().join(CURRENT_NAME).metadata().unwrap().len()),
            (false, HEADER_LENGTH)
        );
    }

    /// A live probe wrote both fixtures. Every later release must open them, so they are never made again.
    #[test]
    fn sessions_of_format_2_are_restored_as_their_records_describe_them() {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/v2");
        let index_last_records = |lines: &[u8]| {
            let records = serde_json::Deserializer::from_slice(lines).into_iter::<Value>().map(Result::unwrap);
            BTreeMap::from_iter(records.map(|mut record| {
                // A restored session is reported as new, whatever its last event was.
                let fields = record.as_object_mut().unwrap();
                ["time", "event"].iter().for_each(|&name| _ = fields.remove(name));
                (format!("{} {} {}", record["source"], record["nas"], record["session_id"]), record)
            }))
        };
        let expected = index_last_records(&fs::read(directory.join("session-records.json")).unwrap());

        let (file, mut time) = (File::open(directory.join(CURRENT_NAME)).unwrap(), [0; 8]);
        file.read_exact_at(&mut time, MAGIC.len() as u64).unwrap();
        let (mut sessions, mut lines) = (Sessions::new(Default::default()), Vec::new());
        let mut write_record = |record: &Record| JsonEncoder::default().encode(record, &mut lines);
        let scan = scan_frames(&file, |packed| {
            let now = Timestamp::from_micros(u64::from_be_bytes(time));
            assert_eq!(sessions.restore(split_items(packed), now, Some(&mut write_record)), 0);
        });
        assert!(!scan.unwrap().is_damaged);
        assert_eq!((sessions.counts().open, index_last_records(&lines)), (36, expected));
    }
}
