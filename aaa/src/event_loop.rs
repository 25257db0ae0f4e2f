//! The loop of the thread that owns the sessions.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tapline_record::{Record, Timestamp};
use tapline_subscriber::{Counts, Outcome, Progress, ServerResponse, Sessions};

use crate::listener::{Listener, Packet};
use crate::peer::{Message, Peer, PeerLink, Stage};
use crate::queue::{QueuedDatagram, ReorderBuffer};
use crate::redis::ReplicationEvent;
use crate::storage::{Backend, Storage, split_items};
use crate::{Error, Output, SignallingQueue, read_clock};

/// Workers do not wake this thread, since that is a system call.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How many messages of one source are processed before those of the others.
const BATCH_SIZE: usize = 2048;
/// How much older than the attribution delay the time of a look-up can be.
const MAX_RECORD_AGE: Duration = Duration::from_secs(600);
/// How long after the attribution delay workers have done their look-ups.
const ATTRIBUTION_LAG: Duration = Duration::from_secs(2);
/// A smaller difference between the wall clock's progress and the monotonic clock's is not a step.
const MIN_CLOCK_STEP: Duration = Duration::from_secs(2);
/// How long untrusted senders are collected after the first, so that one warning names them all.
const UNTRUSTED_WARNING_DELAY: Duration = Duration::from_secs(2);
const MAX_LOGGED_CLIENTS: usize = 32;

enum UntrustedWarning {
    NotNeeded,
    PendingSince(Instant),
    Logged,
}

/// The steps of a takeover.
pub(crate) enum Command {
    ConnectSuccessor(PeerLink),
    HandOver,
    TakeOwnership,
}

/// Declares how far signalling has been applied, and does a share of the maintenance that is due at `now`.
pub(crate) fn maintain_sessions(
    sessions: &mut Sessions,
    now: Timestamp,
    applied_until: Timestamp,
    sink: &mut impl FnMut(&Record),
) {
    let attributed_until = now - sessions.settings().attribution_delay - ATTRIBUTION_LAG;
    sessions.set_applied_until(applied_until);
    sessions.maintain(Progress { now, attributed_until, purge_before: attributed_until - MAX_RECORD_AGE }, sink);
}

/// The inputs of the event loop, apart from the workers' queue.
pub(crate) struct Inputs {
    pub requests: Receiver<Packet>,
    pub replication: Receiver<ReplicationEvent>,
    pub commands: Receiver<Command>,
    pub listener: Option<Arc<Listener>>,
}

pub(crate) struct EventLoop<O> {
    sessions: Sessions,
    output: O,
    queue: SignallingQueue,
    reorder_buffer: ReorderBuffer,
    inputs: Inputs,
    storage: Option<Storage>,
    /// The other process of a takeover.
    peer: Option<Peer>,
    /// Read by the listeners.
    is_owner: Arc<AtomicBool>,
    /// Responses that wait until the restarts which they acknowledge have been applied in full.
    restart_responses: Vec<Packet>,
    last_clock_reading: (Timestamp, Instant),
    untrusted_warning: UntrustedWarning,
    refused_clients: HashSet<IpAddr>,
}

impl<O: Output> EventLoop<O> {
    pub fn new(
        sessions: Sessions,
        output: O,
        queue: SignallingQueue,
        inputs: Inputs,
        is_owner: Arc<AtomicBool>,
    ) -> Self {
        Self {
            sessions,
            output,
            queue,
            reorder_buffer: ReorderBuffer::default(),
            inputs,
            storage: None,
            peer: None,
            is_owner,
            restart_responses: Vec::new(),
            last_clock_reading: (read_clock(), Instant::now()),
            untrusted_warning: UntrustedWarning::NotNeeded,
            refused_clients: HashSet::new(),
        }
    }

    pub fn run(
        &mut self,
        backend: Option<Box<dyn Backend>>,
        predecessor: Option<Peer>,
        stop: &AtomicBool,
    ) -> Result<(), Error> {
        self.peer = predecessor;
        if self.peer.is_some() && !self.follow_predecessor(stop) {
            return Ok(());
        }
        self.storage = backend.map(|backend| Storage::start(backend, self.inputs.listener.clone())).transpose()?;
        self.is_owner.store(true, Relaxed);
        let is_handing_over = self.run_as_owner(stop);
        let result = self.storage.take().map_or(Ok(()), |storage| storage.finish(&mut self.sessions));
        if is_handing_over {
            self.peer.iter_mut().for_each(|peer| peer.send(&Message::HandOver));
            while self.follow_peer() || !stop.load(Acquire) {}
        }
        // The workers have stopped capturing, and all that they queued has been applied.
        self.sessions.set_applied_until(Timestamp::MAX);
        result
    }

    /// Returns once everything is applied after a stop, or with true after [`Command::HandOver`].
    fn run_as_owner(&mut self, stop: &AtomicBool) -> bool {
        let mut is_handing_over = false;
        loop {
            let is_stopping = stop.load(Acquire);
            for command in self.inputs.commands.try_iter() {
                match command {
                    Command::ConnectSuccessor(link) => self.peer = Some(Peer::for_successor(link)),
                    Command::HandOver => is_handing_over = true,
                    Command::TakeOwnership => {}
                }
            }
            let (is_ending, now) = (is_stopping || is_handing_over, self.check_clock());
            if let Some(gap) = self.queue.take_gap() {
                self.peer.iter_mut().for_each(|peer| peer.send(&Message::Gap { start: gap.start, end: gap.end }));
                self.sessions.report_gap(gap);
            }
            let has_input = self.apply_datagrams(now, is_ending) | self.serve_requests() | self.apply_replication();
            self.maintain(now);
            let is_exporting = self.peer.as_mut().is_some_and(|peer| peer.continue_snapshot(&mut self.sessions));
            self.peer.iter_mut().for_each(Peer::flush);
            self.peer.take_if(|peer| peer.is_broken);
            self.warn_of_untrusted_senders(is_ending);
            match (has_input || is_exporting || self.sessions.has_backlog(), is_ending) {
                (true, _) => {}
                (false, false) => thread::park_timeout(POLL_INTERVAL),
                (false, true) => return is_handing_over,
            }
        }
    }

    /// Returns true once this process is to be the owner, or false if it stops before it has the rings.
    fn follow_predecessor(&mut self, stop: &AtomicBool) -> bool {
        let mut has_rings = false;
        loop {
            let is_stopping = stop.load(Acquire);
            has_rings = has_rings || matches!(self.inputs.commands.try_recv(), Ok(Command::TakeOwnership));
            match &self.peer {
                _ if is_stopping && !has_rings => return false,
                Some(peer) if has_rings && peer.stage == Stage::HandedOver => return true,
                Some(peer) if has_rings && peer.is_broken => {
                    tracing::warn!("the previous probe did not hand over its last signalling");
                    self.sessions.report_gap(peer.applied_until..read_clock());
                    return true;
                }
                _ => _ = self.follow_peer(),
            }
        }
    }

    /// One iteration of a standby, which has no output. Returns true if there was input, and otherwise waits for some.
    fn follow_peer(&mut self) -> bool {
        self.peer.iter_mut().for_each(Peer::flush);
        let has_input = self.peer.as_mut().is_some_and(|peer| peer.follow_owner(&mut self.sessions));
        self.sessions.take_changes();
        self.output.tick(read_clock());
        self.queue.publish(self.sessions.counts(), self.sessions.untrusted_senders());
        if !has_input {
            thread::park_timeout(POLL_INTERVAL);
        }
        has_input
    }

    pub fn into_output(self) -> O {
        // Freeing millions of sessions one by one would only delay the exit.
        std::mem::forget(self.sessions);
        self.output
    }

    /// Returns the time of day, and reports a step of it. A suspended machine shows as one.
    fn check_clock(&mut self) -> Timestamp {
        let (before, now, after) = (Instant::now(), read_clock(), Instant::now());
        let (last_time, last_instant) = self.last_clock_reading;
        let expected = last_time + (after - last_instant);
        // The thread may have been descheduled between the readings.
        if after - before < MIN_CLOCK_STEP / 2 {
            self.last_clock_reading = (now, after);
            let step = now.since(expected).max(expected.since(now));
            if step >= MIN_CLOCK_STEP {
                tracing::warn!(
                    "the clock stepped by {} s, so sessions are unconfirmed until their next message",
                    step.as_secs()
                );
                self.sessions.report_clock_step(expected, now);
            }
        }
        now
    }

    fn maintain(&mut self, now: Timestamp) {
        let applied_until = self.reorder_buffer.find_watermark(now);
        maintain_sessions(&mut self.sessions, now, applied_until, &mut |record| self.output.record(record));
        if !self.sessions.has_backlog() {
            std::mem::take(&mut self.restart_responses)
                .into_iter()
                .for_each(|response| self.respond_when_stored(response));
        }
        let changes = self.sessions.take_changes();
        if let Some(peer) = &mut self.peer {
            peer.send_changes(&changes);
            peer.send(&Message::Progress { now, applied_until });
        }
        if let Some(storage) = &mut self.storage {
            storage.poll(changes, &self.sessions);
        }
        self.output.tick(now);
        let counts = Counts { is_store_failing: self.is_store_failing(), ..self.sessions.counts() };
        self.queue.publish(counts, self.sessions.untrusted_senders());
    }

    fn is_store_failing(&self) -> bool {
        self.storage.as_ref().is_some_and(Storage::is_failing)
    }

    /// This and the next two return whether more input may be waiting.
    fn apply_datagrams(&mut self, now: Timestamp, is_stopping: bool) -> bool {
        self.reorder_buffer.fill(&self.queue, now);
        let due = Vec::from_iter(std::iter::from_fn(|| self.reorder_buffer.pop(now, is_stopping)).take(BATCH_SIZE));
        let datagrams = Vec::from_iter(due.iter().map(QueuedDatagram::as_datagram));
        if let Some(peer) = &mut self.peer {
            datagrams.iter().for_each(|datagram| peer.send(&Message::from(datagram)));
        }
        self.sessions.observe_all(&datagrams, &mut |record| self.output.record(record), |_, _, _| {});
        due.len() == BATCH_SIZE
    }

    fn serve_requests(&mut self) -> bool {
        for _ in 0..BATCH_SIZE {
            let Ok(request) = self.inputs.requests.try_recv() else { return false };
            let client = request.client.ip().to_canonical();
            let message = Message::Request { client, time: request.time, payload: &request.payload };
            self.peer.iter_mut().for_each(|peer| peer.send(&message));
            match self.sessions.serve(client, &request.payload, request.time, &mut |record| self.output.record(record))
            {
                Ok(ServerResponse::Status(_)) if self.is_store_failing() => {}
                Ok(ServerResponse::Accounting(payload) | ServerResponse::Status(payload)) => {
                    self.respond_when_stored(request.into_response(payload));
                }
                Ok(ServerResponse::Restart(payload)) => self.restart_responses.push(request.into_response(payload)),
                Err(outcome) => self.warn_of_refused_client(client, outcome),
            }
        }
        true
    }

    fn respond_when_stored(&mut self, response: Packet) {
        match &mut self.storage {
            Some(storage) => storage.add_response(response),
            None => self.inputs.listener.iter().for_each(|listener| listener.send(&response)),
        }
    }

    fn apply_replication(&mut self) -> bool {
        let Ok(event) = self.inputs.replication.try_recv() else { return false };
        let sink = &mut |record: &Record| self.output.record(record);
        match event {
            ReplicationEvent::States(states) => {
                if self.sessions.restore(split_items(&states), read_clock(), Some(sink)) > 0 {
                    tracing::warn!("Redis has sessions that this version cannot read; run one version on all hosts");
                }
            }
            ReplicationEvent::Reloading { last_contact } => self.sessions.begin_reload(last_contact),
            ReplicationEvent::Reloaded { last_contact } => self.sessions.finish_reload(last_contact, sink),
            ReplicationEvent::DataLost => {
                tracing::warn!("Redis has lost sessions; storing those known here again");
                // An accounting server has missed nothing that it acknowledged. A probe stores only what it observed.
                let is_local_only = self.inputs.listener.is_none();
                self.storage.iter_mut().for_each(|storage| storage.start_export(is_local_only));
            }
        }
        true
    }

    fn warn_of_refused_client(&mut self, client: IpAddr, outcome: Outcome) {
        let reason = match outcome {
            Outcome::Untrusted => "the secrets file has no network for it",
            Outcome::BadAuthenticator => "it does not use the secret that the secrets file has for it",
            Outcome::Malformed => "its request is truncated, or lacks Acct-Status-Type or Acct-Session-Id",
            Outcome::TableFull => "the session table is full",
            _ => "it sent neither an Accounting-Request nor a Status-Server",
        };
        if self.refused_clients.len() < MAX_LOGGED_CLIENTS && self.refused_clients.insert(client) {
            tracing::warn!("not answering {client}: {reason}");
        }
    }

    fn warn_of_untrusted_senders(&mut self, is_stopping: bool) {
        let senders = self.sessions.untrusted_senders();
        match self.untrusted_warning {
            UntrustedWarning::Logged => {}
            _ if senders.is_empty() => {}
            UntrustedWarning::NotNeeded if !is_stopping => {
                self.untrusted_warning = UntrustedWarning::PendingSince(Instant::now())
            }
            UntrustedWarning::PendingSince(first) if !is_stopping && first.elapsed() < UNTRUSTED_WARNING_DELAY => {}
            _ => {
                let senders = senders.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
                tracing::warn!(
                    "ignoring signalling from {senders}; if these are your access servers or gateways, name their networks \
                     with --aaa-from"
                );
                self.untrusted_warning = UntrustedWarning::Logged;
            }
        }
    }
}
