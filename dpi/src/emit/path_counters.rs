//! The round trips and loss behind one `flow` record.

use serde::{Deserialize, Serialize};

use crate::delay_queue::Loss;

/// The measurements of one side: the round trips to it, and the loss of what it sent.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct PathCounters {
    sample_count: u32,
    /// A running mean takes half the space of a sum, and is exact to a few parts in a million.
    mean_micros: f32,
    min_micros: u32,
    pub retransmission_count: u32,
    pub gap_count: u32,
}

impl PathCounters {
    #[inline]
    pub fn add_round_trip(&mut self, micros: u32) {
        self.min_micros = if self.sample_count == 0 { micros } else { self.min_micros.min(micros) };
        self.sample_count = self.sample_count.saturating_add(1);
        self.mean_micros += (micros as f32 - self.mean_micros) / self.sample_count as f32;
    }

    pub fn add_loss(&mut self, loss: Loss) {
        let count = match loss {
            Loss::Retransmission => &mut self.retransmission_count,
            Loss::SequenceGap => &mut self.gap_count,
        };
        *count = count.saturating_add(1);
    }

    /// Returns the mean and the minimum round trip in microseconds, if there was a sample.
    #[inline]
    pub fn get_round_trips(&self) -> (Option<u64>, Option<u64>) {
        let min_micros = u64::from(self.min_micros);
        (self.sample_count != 0).then(|| (((self.mean_micros + 0.5) as u64).max(min_micros), min_micros)).unzip()
    }
}
