//! The interface between packet sources and workers.

pub use tapline_net::Frame;

/// The result of [`Source::read_burst`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Burst {
    /// The number of frames that were delivered.
    Frames(usize),
    /// No frame is available yet.
    Idle,
    /// The source is exhausted.
    End,
}

/// A stream of frames that one worker reads.
pub trait Source {
    type Error: std::error::Error + Send + Sync + 'static;

    /// Passes the next frames to `process`. A live source does not block.
    ///
    /// It may call `process` twice: first with signalling, which overtakes any backlog, and then with other frames.
    /// The frames of the last call show how far in time the source has been read.
    fn read_burst(&mut self, process: impl FnMut(&[Frame<'_>])) -> Result<Burst, Self::Error>;
}
