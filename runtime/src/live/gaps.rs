//! Tells the session table when capture may have missed signalling, so that older bindings become unconfirmed.
//!
//! The time before capture began needs no report: sessions that are loaded from the store start unconfirmed.

use tapline_aaa::SignallingQueue;
use tapline_capture::live::{Capture, SignallingLossCause};
use tapline_net::CounterArray;
use tapline_record::Timestamp;

pub(super) struct GapReporter {
    /// `None` if no signalling is taken from the traffic, so none can be missed.
    queue: Option<SignallingQueue>,
    /// Microseconds of capture in which signalling may have been lost.
    pub loss_micros: CounterArray<SignallingLossCause>,
}

impl GapReporter {
    pub fn new(queue: Option<SignallingQueue>) -> Self {
        Self { queue, loss_micros: CounterArray::default() }
    }

    pub fn poll_capture(&mut self, capture: &mut Capture) {
        if let Some(queue) = &self.queue
            && let Some(loss) = capture.poll_signalling_loss()
        {
            let end = Timestamp::from_nanos(loss.end_ns);
            // The clock can have been stepped back.
            let start = Timestamp::from_nanos(loss.start_ns).min(end);
            queue.report_gap(start..end);
            self.loss_micros[loss.cause] += end.micros() - start.micros();
        }
    }
}
