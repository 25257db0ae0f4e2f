//! The stream from a predecessor's worker to the successor's worker of the same index.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use tapline_dpi::Clock;
use tapline_exporter::Writer;

use super::protocol::{PEER_TIMEOUT, build_protocol_error, read_frame, spawn_thread, write_frame};
use crate::output::write_to;
use crate::worker::Worker;

/// The types of frame: bytes of the engine; the worker's clock at a tick; the end of the flows and packets, after
/// which only meters and DNS answers follow.
const ENGINE_FRAME: u8 = 0;
const CLOCK_FRAME: u8 = 1;
const PACKETS_END_FRAME: u8 = 2;

/// A busy worker writes once it has this much.
const MIN_WRITE_BYTES: usize = 64 << 10;

/// The takeover is abandoned if the successor's worker reads nothing for this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// What the predecessor's workers report to its main thread.
#[derive(Default)]
pub(super) struct ExportProgress {
    pub drained_count: AtomicUsize,
    pub has_failed: AtomicBool,
}

/// The predecessor's end.
pub(in crate::live) struct SuccessorStream {
    socket: UnixStream,
    progress: Arc<ExportProgress>,
    /// When the flows that are still being parsed are exported regardless.
    deadline: Instant,
    is_drained: bool,
}

impl SuccessorStream {
    pub(super) fn new(socket: UnixStream, progress: Arc<ExportProgress>, deadline: Instant) -> io::Result<Self> {
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        Ok(Self { socket, progress, deadline, is_drained: false })
    }

    fn write(&self, worker: &mut Worker<Writer>, frame_type: u8, body: &[u8]) {
        if self.progress.has_failed.load(Relaxed) || write_frame(&self.socket, frame_type, body).is_err() {
            self.progress.has_failed.store(true, Relaxed);
            worker.engine.cancel_export();
        }
    }

    fn write_exported(&self, worker: &mut Worker<Writer>, min_length: usize) {
        if let Some(bytes) = worker.engine.take_exported(min_length) {
            self.write(worker, ENGINE_FRAME, &bytes);
        }
    }

    /// Call it after each poll of the source. Returns whether there may be more to export at once.
    pub fn export_batch(&mut self, worker: &mut Worker<Writer>, is_idle: bool) -> bool {
        let is_forced = Instant::now() >= self.deadline;
        let has_exported = worker.engine.export_batch(is_forced, &mut write_to(&mut worker.output));
        self.write_exported(worker, if is_idle { 0 } else { MIN_WRITE_BYTES });
        if !self.is_drained && !has_exported && !worker.engine.has_flows() {
            self.is_drained = true;
            self.progress.drained_count.fetch_add(1, Relaxed);
        }
        has_exported
    }

    /// Writes everything that has been exported, and then `clock`.
    pub fn write_clock(&self, worker: &mut Worker<Writer>, clock: &Clock) {
        self.write_exported(worker, 0);
        self.write(worker, CLOCK_FRAME, &serde_json::to_vec(clock).expect("a clock has only numbers"));
    }

    /// Call it once no further packet can reach the worker.
    pub fn end_packets(&self, worker: &mut Worker<Writer>) {
        while worker.engine.export_batch(true, &mut write_to(&mut worker.output)) {}
        self.write_exported(worker, 0);
        self.write(worker, PACKETS_END_FRAME, &[]);
    }

    /// Call it after the worker has emitted all of its records.
    pub fn finish(self, worker: &mut Worker<Writer>) {
        self.write_exported(worker, 0);
    }
}

pub(in crate::live) enum StreamFrame<'a> {
    Engine(&'a [u8]),
    Clock(Clock),
}

/// The successor's end, once the predecessor's packets have ended.
pub(in crate::live) struct PredecessorStream {
    frames: Receiver<Vec<u8>>,
}

impl PredecessorStream {
    /// Passes each frame to `handle_frame` until the packets end. The remaining frames are then read by another
    /// thread, so that the predecessor never waits for this worker.
    pub fn import_packets(
        socket: UnixStream,
        mut handle_frame: impl FnMut(StreamFrame<'_>) -> io::Result<()>,
    ) -> io::Result<Self> {
        socket.set_read_timeout(Some(PEER_TIMEOUT))?;
        let mut body = Vec::new();
        loop {
            match read_frame(&socket, &mut body)? {
                ENGINE_FRAME => handle_frame(StreamFrame::Engine(&body))?,
                CLOCK_FRAME => handle_frame(StreamFrame::Clock(serde_json::from_slice(&body)?))?,
                PACKETS_END_FRAME => break,
                _ => return Err(build_protocol_error()),
            }
        }
        let (sender, frames) = mpsc::channel();
        spawn_thread(move || {
            while let Ok(frame_type) = read_frame(&socket, &mut body)
                && (frame_type != ENGINE_FRAME || sender.send(std::mem::take(&mut body)).is_ok())
            {}
        })?;
        Ok(Self { frames })
    }

    /// Imports the frames that have arrived, or all if `waits_for_end`. Returns false once the stream has ended.
    pub fn import_meters(&self, worker: &mut Worker<Writer>, waits_for_end: bool) -> bool {
        loop {
            let frame = match waits_for_end {
                true => self.frames.recv().map_err(|_| TryRecvError::Disconnected),
                false => self.frames.try_recv(),
            };
            match frame.map(|bytes| worker.engine.import(&bytes, &mut write_to(&mut worker.output))) {
                Ok(Ok(())) => {}
                Err(TryRecvError::Empty) => return true,
                Ok(Err(_)) | Err(TryRecvError::Disconnected) => {
                    worker.engine.end_import();
                    return false;
                }
            }
        }
    }
}
