//! Starting and finishing an export.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::batch::BatchPool;
use crate::config::Config;
use crate::error::Error;
use crate::monitor::{LossCause, Monitor, Totals};
use crate::queue::BatchQueue;
use crate::sink::{Mode, Sink, SinkContext};
use crate::writer::{SinkHandle, Transport, Writer};

const DEADLINE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A running export.
pub struct Exporter {
    sinks: Vec<SinkHandle>,
    monitor: Monitor,
    /// Disconnects when every sink's thread has ended.
    threads_running: Receiver<()>,
}

impl Exporter {
    /// Opens the sinks. A replay also checks that Kafka responds; live capture starts without it.
    pub fn start(Config { mode, sinks, is_predecessor_running }: Config) -> Result<Self, Error> {
        let monitor = Monitor::new(sinks.iter().map(|sink| sink.name()));
        let (running, threads_running) = crossbeam_channel::bounded(0);
        // If a sink fails to open, dropping `exporter` stops those before it.
        let mut exporter = Self { sinks: Vec::new(), monitor: monitor.clone(), threads_running };
        for (config, monitor) in sinks.iter().zip(monitor.sinks()) {
            let (monitor, is_predecessor_running) = (monitor.clone(), is_predecessor_running.clone());
            let context = SinkContext { mode, monitor, pool: BatchPool::default(), is_predecessor_running };
            exporter.sinks.push(start_sink(config.open(context.clone())?, context, running.clone())?);
        }
        Ok(exporter)
    }

    pub fn create_writer(&self) -> Writer {
        Writer::new(&self.sinks, self.monitor.clone())
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Like [`Self::finish_all`], and returns the primary sink's totals.
    pub fn finish(self, deadline: Option<Instant>) -> Totals {
        self.finish_all(deadline)[0]
    }

    /// Delivers or spools the remaining batches, and returns each sink's totals in the order of [`Monitor::sinks`].
    ///
    /// Every writer must have been flushed or dropped. It returns by `deadline`, or by the one passed to
    /// [`Monitor::set_deadline`]; without either it waits until the sinks finish or fail.
    pub fn finish_all(self, deadline: Option<Instant>) -> Vec<Totals> {
        if let Some(deadline) = deadline {
            self.monitor.set_deadline(deadline);
        }
        self.sinks.iter().for_each(SinkHandle::close);
        while self.threads_running.recv_timeout(DEADLINE_POLL_INTERVAL) == Err(RecvTimeoutError::Timeout)
            && self.monitor.primary().deadline().is_none_or(|deadline| Instant::now() < deadline)
        {}
        let final_totals = self.monitor.sinks().iter().map(|monitor| {
            monitor.log_writer_warnings();
            let mut totals = monitor.totals();
            let pending = totals.pending();
            totals.lost[LossCause::Shutdown] += pending;
            totals
        });
        final_totals.collect()
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.sinks.iter().for_each(SinkHandle::close);
    }
}

/// Starts the sink's thread, if it needs one. The thread holds `running` until it ends.
fn start_sink(sink: Box<dyn Sink>, context: SinkContext, running: Sender<()>) -> Result<SinkHandle, Error> {
    let (layout, encoder_factory) = (sink.batch_layout(), sink.encoder_factory());
    let transport = if context.mode == Mode::Replay && sink.is_inline() {
        Transport::Inline(Arc::new(Mutex::new(sink)))
    } else {
        let queue = Arc::new(BatchQueue::new(context.clone()));
        let thread_queue = queue.clone();
        let run = move || {
            thread_queue.run_sink(sink);
            drop(running);
        };
        thread::Builder::new().name("export".into()).spawn(run).map_err(Error::Start)?;
        Transport::Queue(queue)
    };
    Ok(SinkHandle { transport, layout, encoder_factory, context })
}
