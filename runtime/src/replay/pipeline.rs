//! The interface between the replay driver and its workers and session table, and its single-threaded form.

use tapline_dpi::{Now, PacketBatch};
use tapline_net::Frame;
use tapline_subscriber::{Progress, Sessions};

use super::signalling::{SignallingBuffer, SignallingStage};
use crate::output::RecordSink;
use crate::worker::{EpochTransition, Worker, WorkerCounts};

/// Everything on the calling thread, or a pool of threads.
pub(crate) trait Pipeline {
    fn process_frames(&mut self, frames: &[Frame<'_>], signalling: &mut SignallingBuffer);

    fn tick(&mut self, now: Now);

    /// Applies `signalling`, which it leaves empty, and then `transition`.
    fn end_epoch(&mut self, signalling: &mut PacketBatch, progress: Progress, transition: EpochTransition);

    /// Applies `signalling`, and writes every record.
    fn finish(&mut self, signalling: &mut PacketBatch, progress: Progress) -> WorkerCounts;

    /// Sends the records that have already been attributed.
    #[cfg(feature = "io")]
    fn flush_output(&mut self);

    /// Returns the last link type that could not be decoded.
    #[cfg(feature = "io")]
    fn get_unknown_link_type(&self) -> Option<u16>;

    /// Call it after [`Self::finish`].
    #[cfg(feature = "io")]
    fn into_sessions(self) -> Sessions;
}

/// One worker and the session table, on the calling thread. `C` receives the `session` records.
pub struct InlinePipeline<O, C> {
    pub worker: Worker<O>,
    pub(super) stage: SignallingStage<C>,
}

impl<O, C> InlinePipeline<O, C> {
    pub fn sessions_mut(&mut self) -> &mut Sessions {
        &mut self.stage.sessions
    }
}

impl<O: RecordSink, C: RecordSink> Pipeline for InlinePipeline<O, C> {
    #[inline(never)]
    fn process_frames(&mut self, frames: &[Frame<'_>], signalling: &mut SignallingBuffer) {
        self.worker.process_frames(frames, signalling);
    }

    fn tick(&mut self, now: Now) {
        self.worker.tick(now);
    }

    fn end_epoch(&mut self, signalling: &mut PacketBatch, progress: Progress, transition: EpochTransition) {
        self.stage.apply_epoch(signalling, progress, &mut self.worker.engine);
        signalling.clear();
        self.worker.begin_epoch(transition);
    }

    fn finish(&mut self, signalling: &mut PacketBatch, progress: Progress) -> WorkerCounts {
        self.stage.apply_epoch(&std::mem::take(signalling), progress, &mut self.worker.engine);
        self.worker.finish();
        let mut counts = self.worker.counts();
        counts.records += self.stage.finish(progress.now);
        counts
    }

    #[cfg(feature = "io")]
    fn flush_output(&mut self) {
        self.stage.session_records.sink.flush();
        self.worker.output.flush();
    }

    #[cfg(feature = "io")]
    fn get_unknown_link_type(&self) -> Option<u16> {
        self.worker.decoder.unknown_link()
    }

    #[cfg(feature = "io")]
    fn into_sessions(self) -> Sessions {
        self.stage.sessions
    }
}
