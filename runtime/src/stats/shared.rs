//! The counts that the threads of a live capture publish, readable from any thread.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tapline_aaa::SignallingQueue;
use tapline_dpi::RecordCounts;
use tapline_exporter::Monitor;

use super::report::{CaptureStats, Report, find_ipfix_index};
use crate::sync::lock;
use crate::worker::WorkerCounts;

/// A worker's counts as of its last tick.
#[derive(Clone, Copy, Debug)]
pub struct WorkerStats {
    pub counts: WorkerCounts,
    pub flow_capacity: usize,
    /// The time that was not spent waiting for packets.
    pub busy_time: Duration,
    pub updated_at: Instant,
}

impl WorkerStats {
    pub(crate) fn new(flow_capacity: usize) -> Self {
        Self { counts: WorkerCounts::default(), flow_capacity, busy_time: Duration::ZERO, updated_at: Instant::now() }
    }
}

pub struct SharedStats {
    pub(crate) started_at: Instant,
    pub(crate) workers: Vec<Arc<Mutex<WorkerStats>>>,
    pub(crate) capture: Mutex<CaptureStats>,
    pub(crate) session_records: Arc<Mutex<RecordCounts>>,
    pub(crate) health_records: Mutex<RecordCounts>,
    pub(crate) signalling: SignallingQueue,
    pub(crate) export: Monitor,
}

impl SharedStats {
    pub fn read_workers(&self) -> impl Iterator<Item = WorkerStats> {
        self.workers.iter().map(|stats| *lock(stats))
    }

    pub fn build_report(&self) -> Report {
        let mut counts = WorkerCounts { records: *lock(&self.session_records), ..WorkerCounts::default() };
        counts.records += *lock(&self.health_records);
        self.read_workers().for_each(|worker| counts += worker.counts);
        Report {
            elapsed: self.started_at.elapsed(),
            packets: counts.packets,
            capture: *lock(&self.capture),
            records: counts.records,
            export: self.export.totals(),
            ipfix: find_ipfix_index(&self.export).map(|index| self.export.sinks()[index].totals()),
            sessions: self.signalling.counts(),
        }
    }
}
