//! The interface of an output format.

use std::sync::Arc;

use crate::Record;

/// Converts records to the bytes that a sink delivers. Each writer thread has its own instance.
pub trait Encoder: Send {
    /// Appends `record` and its delimiter to `output`. It appends nothing for a record that it does not export.
    fn encode(&mut self, record: &Record<'_>, output: &mut Vec<u8>);
}

/// Creates one [`Encoder`] for each writer thread.
pub type EncoderFactory = Arc<dyn Fn() -> Box<dyn Encoder> + Send + Sync>;
