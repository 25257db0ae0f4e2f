//! What a live worker needs from its packet source besides frames.

use std::convert::Infallible;
use std::time::Duration;

use tapline_capture::live::RxRingSet;
use tapline_capture::{Burst, Frame, Source};
use tapline_dpi::ShuntCandidate;
use tapline_record::Timestamp;

use super::probe::read_wall_clock;

/// The defaults suit a source that is read from memory.
pub trait LiveSource: Source + Send {
    /// Returns the timestamp that a frame arriving now would have, or `None` if timestamps are not in real time.
    fn read_clock(&self) -> Option<Timestamp> {
        None
    }

    /// Returns the occupancy of the fullest ring from 0 to 1, or `None` if the source cannot drop packets.
    fn get_backlog(&self) -> Option<f32> {
        None
    }

    fn wait_for_frames(&mut self, _timeout: Duration) {
        std::thread::yield_now();
    }

    fn shunt_flow(&mut self, _: ShuntCandidate) {}

    /// Delivers the frames that it holds back to restore their order.
    fn flush_frames(&mut self, _process: impl FnMut(&[Frame<'_>])) {}
}

/// The source of a worker that gets its packets from a predecessor.
pub(super) struct NoSource;

impl Source for NoSource {
    type Error = Infallible;

    fn read_burst(&mut self, _: impl FnMut(&[Frame<'_>])) -> Result<Burst, Infallible> {
        Ok(Burst::End)
    }
}

impl LiveSource for NoSource {
    fn read_clock(&self) -> Option<Timestamp> {
        Some(read_wall_clock())
    }
}

impl LiveSource for RxRingSet {
    fn read_clock(&self) -> Option<Timestamp> {
        Some(Timestamp::from_nanos(self.now_ns()))
    }

    fn get_backlog(&self) -> Option<f32> {
        Some(self.backlog())
    }

    fn wait_for_frames(&mut self, timeout: Duration) {
        self.wait(timeout);
    }

    fn flush_frames(&mut self, process: impl FnMut(&[Frame<'_>])) {
        self.flush(process);
    }

    fn shunt_flow(&mut self, ShuntCandidate { tuple, seq }: ShuntCandidate) {
        if let Some(shunt) = &mut self.shunt {
            shunt.add(&tuple.addresses, tuple.ports, tuple.protocol, seq);
        }
    }
}
