//! The thread that stores changes and then acknowledges them, so that the table never waits for a disk or Redis.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use tapline_subscriber::{Change, Cursor, Sessions};

use crate::Error;
use crate::listener::{Listener, Packet};

const RETRY_DELAY: Duration = Duration::from_millis(250);
/// A backend gets a job at least this often.
const MAX_JOB_INTERVAL: Duration = Duration::from_secs(1);
/// While a store is unavailable, this many superseded changes are kept. Beyond that, only each key's last is.
const MAX_SUPERSEDED_COUNT: usize = 200_000;
const MAX_RESPONSE_COUNT: usize = 65_536;
/// How many sessions of an export go with one job.
const EXPORT_CHUNK_SIZE: u32 = 4096;

/// A part of an export of all sessions, as they are after the job's changes.
pub(crate) struct ExportChunk {
    pub sessions: Vec<Change>,
    pub is_first: bool,
    pub is_last: bool,
}

#[derive(Default)]
pub(crate) struct WriteJob {
    pub changes: Vec<Change>,
    pub export: Option<ExportChunk>,
    /// To be sent once the changes are stored.
    pub responses: Vec<Packet>,
}

impl WriteJob {
    fn needs_retry(&self) -> bool {
        self.export.is_some() || self.changes.iter().any(Change::is_session_update)
    }
}

pub(crate) trait Backend: Send + 'static {
    /// After a failure it may be given the same job again. The error says what failed.
    fn write(&mut self, job: &WriteJob) -> Result<(), String>;

    /// Whether it needs an export of all sessions.
    fn needs_export(&self) -> bool {
        false
    }
}

struct Export {
    cursor: Cursor,
    has_begun: bool,
    is_local_only: bool,
}

#[derive(Default)]
struct Flags {
    is_closing: AtomicBool,
    is_failing: AtomicBool,
}

/// The table's side of the thread.
pub(crate) struct Storage {
    jobs: Sender<WriteJob>,
    /// One message for each finished job: whether the backend needs an export.
    completions: Receiver<bool>,
    thread: JoinHandle<Result<(), String>>,
    flags: Arc<Flags>,
    backlog: WriteJob,
    /// The backlog's length after superseded changes were last removed.
    distinct_count: usize,
    is_busy: bool,
    last_job: Instant,
    export: Option<Export>,
}

impl Storage {
    /// Call it on the thread that will use it, which is woken after each job.
    pub fn start(backend: Box<dyn Backend>, listener: Option<Arc<Listener>>) -> Result<Self, Error> {
        let ((jobs, job_receiver), (completion_sender, completions)) = (bounded(2), bounded(2));
        let flags = Arc::<Flags>::default();
        let writer = Writer { backend, listener, flags: flags.clone(), table_thread: thread::current() };
        let thread = crate::spawn_thread("aaa-store", move || writer.run(&job_receiver, &completion_sender))?;
        let (backlog, last_job) = (WriteJob::default(), Instant::now());
        Ok(Self {
            jobs,
            completions,
            thread,
            flags,
            backlog,
            distinct_count: 0,
            is_busy: false,
            last_job,
            export: None,
        })
    }

    /// Whether the last write failed.
    pub fn is_failing(&self) -> bool {
        self.flags.is_failing.load(Relaxed)
    }

    pub fn add_response(&mut self, response: Packet) {
        if self.backlog.responses.len() < MAX_RESPONSE_COUNT {
            self.backlog.responses.push(response);
        }
    }

    pub fn start_export(&mut self, is_local_only: bool) {
        self.export = Some(Export { cursor: Cursor::default(), has_begun: false, is_local_only });
    }

    /// Adds the table's `new_changes`, and passes on the backlog if the backend is idle.
    pub fn poll(&mut self, new_changes: Vec<Change>, sessions: &Sessions) {
        self.add_changes(new_changes);
        if let Ok(needs_export) = self.completions.try_recv() {
            self.is_busy = false;
            if needs_export && self.export.is_none() {
                self.start_export(false);
            }
        }
        let has_work = !self.backlog.changes.is_empty() || !self.backlog.responses.is_empty() || self.export.is_some();
        if self.is_busy || !(has_work || self.last_job.elapsed() >= MAX_JOB_INTERVAL) {
            return;
        }
        let mut job = std::mem::take(&mut self.backlog);
        if let Some(Export { mut cursor, has_begun, is_local_only }) = self.export.take() {
            let chunk = sessions.export(&mut cursor, EXPORT_CHUNK_SIZE, is_local_only);
            self.export = chunk.is_some().then_some(Export { cursor, has_begun: true, is_local_only });
            job.export = Some(ExportChunk {
                is_first: !has_begun,
                is_last: chunk.is_none(),
                sessions: chunk.unwrap_or_default(),
            });
        }
        (self.is_busy, self.distinct_count, self.last_job) = (self.jobs.send(job).is_ok(), 0, Instant::now());
    }

    fn add_changes(&mut self, mut new_changes: Vec<Change>) {
        let changes = &mut self.backlog.changes;
        changes.append(&mut new_changes);
        if changes.len() > 2 * self.distinct_count + MAX_SUPERSEDED_COUNT {
            let mut keys = HashSet::new();
            let mut is_last: Vec<bool> = changes.iter().rev().map(|change| keys.insert(&change.key)).collect();
            changes.retain(|_| is_last.pop() == Some(true));
            self.distinct_count = changes.len();
        }
    }

    /// Stores the remaining changes, if the backend takes them at the first attempt.
    pub fn finish(mut self, sessions: &mut Sessions) -> Result<(), Error> {
        self.add_changes(sessions.take_changes());
        self.flags.is_closing.store(true, Relaxed);
        // If the thread has already failed, joining it gives the cause.
        _ = self.jobs.send(self.backlog);
        drop(self.jobs);
        self.thread.join().expect("the store's thread does not panic").map_err(Error::Unsaved)
    }
}

struct Writer {
    backend: Box<dyn Backend>,
    listener: Option<Arc<Listener>>,
    flags: Arc<Flags>,
    table_thread: Thread,
}

impl Writer {
    fn run(mut self, jobs: &Receiver<WriteJob>, completions: &Sender<bool>) -> Result<(), String> {
        for job in jobs {
            if job.needs_retry() {
                self.write_with_retry(&job)?;
            } else {
                _ = self.write(&job);
            }
            if let Some(listener) = self.listener.as_ref().filter(|_| !self.flags.is_failing.load(Relaxed)) {
                job.responses.iter().for_each(|response| listener.send(response));
            }
            _ = completions.try_send(self.backend.needs_export());
            self.table_thread.unpark();
        }
        Ok(())
    }

    fn write(&mut self, job: &WriteJob) -> Result<(), String> {
        let result = self.backend.write(job);
        // An empty job need not reach the store, so its success proves nothing.
        if result.is_err() || !job.changes.is_empty() || job.export.is_some() {
            match (self.flags.is_failing.swap(result.is_err(), Relaxed), &result) {
                (false, Err(cause)) => tracing::warn!("session changes are not stored, and not acknowledged: {cause}"),
                (true, Ok(())) => tracing::info!("session changes are being stored again"),
                _ => {}
            }
        }
        result
    }

    fn write_with_retry(&mut self, job: &WriteJob) -> Result<(), String> {
        loop {
            let is_last_attempt = self.flags.is_closing.load(Relaxed);
            match self.write(job) {
                Err(_) if !is_last_attempt => thread::sleep(RETRY_DELAY),
                result => return result,
            }
        }
    }
}

/// Appends an item behind its length, as 4 bytes big-endian.
pub(crate) fn append_item(packed: &mut Vec<u8>, item: &[u8]) {
    packed.extend((item.len() as u32).to_be_bytes());
    packed.extend(item);
}

pub(crate) fn split_items(mut packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(packed.split_off(..4)?.try_into().ok()?);
        packed.split_off(..length as usize)
    })
}
