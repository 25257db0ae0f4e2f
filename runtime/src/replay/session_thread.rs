//! The session table's thread in a replay with several workers.
//!
//! A worker reads the table only in an epoch transition that emits records. Such a transition waits until the epoch's
//! signalling has been applied, and the next epoch's signalling waits for it. So each look-up sees the same table as on
//! one thread, while packets are processed beside the signalling.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, Scope, ScopedJoinHandle};

use tapline_dpi::{PacketBatch, ServiceRequest};
use tapline_exporter::Writer;
use tapline_subscriber::Progress;

use super::service_requests::ServiceRequestSource;
use super::signalling::SignallingStage;
use crate::thread::join_worker;

const RUNS_UNTIL_FINISHED: &str = "the session table's thread runs until the replay finishes";

/// A worker's end of its link to the session table's thread. Each channel has one message for each epoch.
pub(super) struct WorkerLink {
    service_requests: Sender<Vec<ServiceRequest>>,
    completed_transitions: Sender<()>,
    applied_epochs: Receiver<()>,
    /// The number of epochs that have ended, and whose signalling is not known to have been applied.
    unapplied_count: usize,
}

impl WorkerLink {
    /// Reports that the worker has processed all of an epoch's packets. With `reads_table`, it returns once that epoch's
    /// signalling has been applied.
    pub fn end_epoch(&mut self, service_requests: Vec<ServiceRequest>, reads_table: bool) {
        _ = self.service_requests.send(service_requests);
        self.unapplied_count += 1;
        self.unapplied_count -= match reads_table {
            true => self.applied_epochs.iter().take(self.unapplied_count).count(),
            false => self.applied_epochs.try_iter().take(self.unapplied_count).count(),
        };
    }

    pub fn complete_transition(&self) {
        _ = self.completed_transitions.send(());
    }
}

/// The other end of a [`WorkerLink`]. The counts are of the messages that are due and have not been received.
pub(super) struct TableLink {
    service_requests: Receiver<Vec<ServiceRequest>>,
    due_request_count: usize,
    completed_transitions: Receiver<()>,
    due_transition_count: usize,
    applied_epochs: Sender<()>,
}

pub(super) fn create_link() -> (WorkerLink, TableLink) {
    let (requests, transitions, epochs) = (channel(), channel(), channel());
    let worker_link = WorkerLink {
        service_requests: requests.0,
        completed_transitions: transitions.0,
        applied_epochs: epochs.1,
        unapplied_count: 0,
    };
    let table_link = TableLink {
        service_requests: requests.1,
        due_request_count: 0,
        completed_transitions: transitions.1,
        due_transition_count: 0,
        applied_epochs: epochs.0,
    };
    (worker_link, table_link)
}

impl ServiceRequestSource for Vec<TableLink> {
    fn take_service_requests(&mut self, is_complete: bool, requests: &mut Vec<ServiceRequest>) {
        for TableLink { service_requests, due_request_count, .. } in self {
            let receive = || if is_complete { service_requests.recv().ok() } else { service_requests.try_recv().ok() };
            for mut received in std::iter::from_fn(receive).take(*due_request_count) {
                requests.append(&mut received);
                *due_request_count -= 1;
            }
        }
    }
}

enum Command {
    /// `is_emitting` is true if the transition at the epoch's end reads the table.
    ApplyEpoch {
        batch: PacketBatch,
        progress: Progress,
        is_emitting: bool,
    },
    FlushOutput,
}

fn execute_commands(
    stage: &mut SignallingStage<Writer>,
    commands: Receiver<Command>,
    applied_batches: &Sender<PacketBatch>,
    mut links: Vec<TableLink>,
) {
    let mut was_emitting = false;
    for command in commands {
        let Command::ApplyEpoch { batch, progress, is_emitting } = command else {
            stage.session_records.sink.flush();
            continue;
        };
        for link in &mut links {
            // Before an emission it also bounds how far another worker, with its DNS answers, can lag.
            if was_emitting || is_emitting {
                link.completed_transitions.iter().take(std::mem::take(&mut link.due_transition_count)).for_each(drop);
            }
            link.due_request_count += 1;
            link.due_transition_count += 1;
        }
        stage.apply_epoch(&batch, progress, &mut links);
        links.iter().for_each(|link| _ = link.applied_epochs.send(()));
        _ = applied_batches.send(batch);
        was_emitting = is_emitting;
    }
}

pub(super) struct SessionThread<'scope> {
    commands: Sender<Command>,
    applied_batches: Receiver<PacketBatch>,
    queued_bytes: usize,
    max_queued_bytes: usize,
    thread: ScopedJoinHandle<'scope, SignallingStage<Writer>>,
}

impl<'scope> SessionThread<'scope> {
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        mut stage: SignallingStage<Writer>,
        links: Vec<TableLink>,
        max_queued_bytes: usize,
    ) -> Self {
        let ((commands, command_receiver), (batch_sender, applied_batches)) = (channel(), channel());
        let work = move || {
            execute_commands(&mut stage, command_receiver, &batch_sender, links);
            stage
        };
        let thread = Builder::new().name("sessions".into()).spawn_scoped(scope, work);
        let thread = thread.expect("cannot spawn the session table's thread");
        Self { commands, applied_batches, queued_bytes: 0, max_queued_bytes, thread }
    }

    /// Queues an epoch's signalling, and leaves `batch` empty. Every worker must have been sent the epoch's end.
    pub fn submit_epoch(&mut self, batch: &mut PacketBatch, progress: Progress, is_emitting: bool) {
        self.queued_bytes += batch.size();
        let command = Command::ApplyEpoch { batch: std::mem::take(batch), progress, is_emitting };
        self.commands.send(command).expect(RUNS_UNTIL_FINISHED);
        while let Some(applied) = match self.queued_bytes > self.max_queued_bytes {
            true => Some(self.applied_batches.recv().expect(RUNS_UNTIL_FINISHED)),
            false => self.applied_batches.try_recv().ok(),
        } {
            self.queued_bytes -= applied.size();
            *batch = applied;
        }
        batch.clear();
    }

    pub fn flush_output(&self) {
        self.commands.send(Command::FlushOutput).expect(RUNS_UNTIL_FINISHED);
    }

    /// Returns once all signalling has been applied.
    pub fn join(self) -> SignallingStage<Writer> {
        drop((self.commands, self.applied_batches));
        join_worker(self.thread)
    }
}
