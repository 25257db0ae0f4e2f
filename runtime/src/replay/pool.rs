//! Several replay workers. The reading thread decodes and reassembles, and sends each worker its packets in order.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::{Scope, ScopedJoinHandle};

use tapline_dpi::{Epoch, Now, Packet, PacketBatch, PacketDecoder, PacketSink, ServiceRequest};
use tapline_exporter::{Exporter, Writer};
use tapline_net::{Frame, TunnelHeader};
use tapline_subscriber::{Progress, Sessions};

use super::pipeline::Pipeline;
use super::session_thread::{SessionThread, WorkerLink, create_link};
use super::signalling::{SignallingBuffer, SignallingStage};
use crate::config::WorkerConfig;
use crate::thread::{join_worker, spawn_worker};
use crate::worker::{EpochTransition, PacketRouter, Worker, WorkerCounts, find_owner};

const WORK_ITEM_BYTES: usize = 128 << 10;
const QUEUE_DEPTH: usize = 8;
/// Signalling that waits for the session table may take this fraction of one worker's memory.
const SIGNALLING_MEMORY_DIVISOR: usize = 8;

/// A consecutive part of one worker's input.
#[derive(Default)]
struct WorkItem {
    batch: PacketBatch,
    /// Each tick, with the index in `batch` of the packet that follows it.
    ticks: Vec<(usize, Now)>,
    /// With whether it emits an epoch that no earlier one did.
    transition: Option<(EpochTransition, bool)>,
    is_flush_requested: bool,
}

struct PoolWorker {
    worker: Worker<Writer>,
    link: WorkerLink,
    /// Those of the current epoch.
    service_requests: Vec<ServiceRequest>,
}

impl PoolWorker {
    fn execute(&mut self, item: &WorkItem) {
        let (packets, tunnels, worker) = (Vec::from_iter(item.batch.packets()), item.batch.tunnels(), &mut self.worker);
        let mut start = 0;
        for &(index, now) in &item.ticks {
            worker.process_packets(&packets[start..index], tunnels);
            worker.tick(now);
            start = index;
        }
        worker.process_packets(&packets[start..], tunnels);
        self.service_requests.extend(worker.engine.drain_service_requests());
        if let Some((transition, is_emitting)) = item.transition {
            // A delay queue that overflows emits at once, and relies on the signalling of earlier epochs.
            let reads_table = is_emitting || worker.engine.is_queue_half_full();
            self.link.end_epoch(std::mem::take(&mut self.service_requests), reads_table);
            worker.begin_epoch(transition);
            self.link.complete_transition();
        }
        if item.is_flush_requested {
            worker.output.flush();
        }
    }

    fn finish(mut self) -> WorkerCounts {
        self.link.end_epoch(self.service_requests, true);
        self.worker.finish();
        self.worker.counts()
    }
}

struct WorkerHandle<'scope> {
    next_item: WorkItem,
    sender: SyncSender<WorkItem>,
    completed: Receiver<WorkItem>,
    free_list: Vec<WorkItem>,
    /// The number of items that were sent and not yet recycled.
    pending_count: usize,
    thread: ScopedJoinHandle<'scope, WorkerCounts>,
}

impl WorkerHandle<'_> {
    fn send_item(&mut self) {
        while let Ok(item) = self.completed.try_recv() {
            self.recycle_item(item);
        }
        let item = std::mem::replace(&mut self.next_item, self.free_list.pop().unwrap_or_default());
        self.sender.send(item).expect("a worker runs until its sender is dropped");
        self.pending_count += 1;
    }

    fn wait_until_idle(&mut self) {
        while self.pending_count > 0 {
            let item = self.completed.recv().expect("a worker runs until its sender is dropped");
            self.recycle_item(item);
        }
    }

    fn recycle_item(&mut self, mut item: WorkItem) {
        self.pending_count -= 1;
        item.batch.clear();
        item.ticks.clear();
        (item.transition, item.is_flush_requested) = (None, false);
        self.free_list.push(item);
    }
}

pub(super) struct WorkerPool<'scope> {
    decoder: PacketDecoder,
    handles: Vec<WorkerHandle<'scope>>,
    last_emitted: Option<Epoch>,
    /// When the replay finishes, the thread is replaced by its table.
    session_thread: Option<SessionThread<'scope>>,
    sessions: Option<Sessions>,
}

impl<'scope> WorkerPool<'scope> {
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        config: &WorkerConfig,
        stage: SignallingStage<Writer>,
        exporter: &Exporter,
    ) -> Self {
        let dns_answers = config.create_dns_answers();
        let start_worker = |index| {
            let mut worker = Worker::new(config, stage.sessions.subscribers(), exporter.create_writer());
            worker.engine.share_dns_answers(dns_answers.clone());
            let (link, table_link) = create_link();
            let mut worker = PoolWorker { worker, link, service_requests: Vec::new() };
            let ((sender, items), (completed_sender, completed)) = (sync_channel::<WorkItem>(QUEUE_DEPTH), channel());
            let thread = spawn_worker(scope, index, &config.cpus, move || {
                for item in items {
                    worker.execute(&item);
                    _ = completed_sender.send(item);
                }
                worker.finish()
            });
            let (next_item, free_list) = Default::default();
            (WorkerHandle { next_item, sender, completed, free_list, pending_count: 0, thread }, table_link)
        };
        let (handles, links) = (0..config.worker_count).map(start_worker).unzip();
        let max_queued_bytes = config.engine.budget.0 / SIGNALLING_MEMORY_DIVISOR;
        let session_thread = Some(SessionThread::start(scope, stage, links, max_queued_bytes));
        Self { decoder: config.create_decoder(), handles, last_emitted: None, session_thread, sessions: None }
    }
}

impl Pipeline for WorkerPool<'_> {
    #[inline(never)]
    fn process_frames(&mut self, frames: &[Frame<'_>], signalling: &mut SignallingBuffer) {
        self.decoder.decode_frames(frames.iter().copied(), &mut Dispatcher { handles: &mut self.handles, signalling });
    }

    fn tick(&mut self, now: Now) {
        self.decoder.tick(now.tick);
        for WorkerHandle { next_item, .. } in &mut self.handles {
            next_item.ticks.push((next_item.batch.len(), now));
        }
    }

    fn end_epoch(&mut self, signalling: &mut PacketBatch, progress: Progress, transition: EpochTransition) {
        let is_emitting = std::mem::replace(&mut self.last_emitted, transition.emit_through) != transition.emit_through;
        for handle in &mut self.handles {
            handle.next_item.transition = Some((transition, is_emitting));
            handle.send_item();
        }
        self.session_thread.iter_mut().for_each(|thread| thread.submit_epoch(signalling, progress, is_emitting));
    }

    fn finish(&mut self, signalling: &mut PacketBatch, progress: Progress) -> WorkerCounts {
        self.decoder.finish();
        self.handles.iter_mut().for_each(WorkerHandle::send_item);
        // The last records of one worker may need a DNS answer from the last packets of another.
        self.handles.iter_mut().for_each(WorkerHandle::wait_until_idle);
        // Dropping every sender first lets the workers finish in parallel.
        let threads: Vec<_> = self.handles.drain(..).map(|handle| handle.thread).collect();
        let mut session_thread = self.session_thread.take().expect("a replay finishes once");
        session_thread.submit_epoch(signalling, progress, true);
        let mut stage = session_thread.join();
        let mut counts = WorkerCounts { packets: *self.decoder.counters(), ..WorkerCounts::default() };
        threads.into_iter().for_each(|thread| counts += join_worker(thread));
        counts.records += stage.finish(progress.now);
        self.sessions = Some(stage.sessions);
        counts
    }

    fn flush_output(&mut self) {
        self.session_thread.iter().for_each(SessionThread::flush_output);
        for handle in &mut self.handles {
            handle.next_item.is_flush_requested = true;
            handle.send_item();
        }
    }

    fn get_unknown_link_type(&self) -> Option<u16> {
        self.decoder.unknown_link()
    }

    fn into_sessions(self) -> Sessions {
        self.sessions.expect("the replay has finished")
    }
}

struct Dispatcher<'a, 'scope> {
    handles: &'a mut [WorkerHandle<'scope>],
    signalling: &'a mut SignallingBuffer,
}

impl PacketSink for Dispatcher<'_, '_> {
    fn observe_ppp(&mut self, message: &Packet<'_>, tunnels: &[TunnelHeader]) {
        self.signalling.submit_ppp(message, tunnels);
    }

    #[inline]
    fn divert(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        self.signalling.route(packet, tunnels)
    }

    fn process(&mut self, packets: &[Packet<'_>], tunnels: &[TunnelHeader]) {
        for packet in packets {
            let handle = &mut self.handles[find_owner(packet, self.handles.len())];
            handle.next_item.batch.push(packet, tunnels);
            if handle.next_item.batch.size() > WORK_ITEM_BYTES {
                handle.send_item();
            }
        }
    }
}
