//! The link between the session tables of two processes during a takeover.
//!
//! The owner applies, stores and reports signalling, and sends its inputs and their results to the standby, which
//! repeats them without any output. The successor is the standby first: it gets a snapshot, and sees the requests whose
//! responses it will have to pair. After [`Message::HandOver`] the predecessor is, until its delayed records have
//! their subscribers.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError};

use serde::{Deserialize, Serialize};
use tapline_net::{Datagram, Endpoint, Transport, TunnelHeader};
use tapline_record::{Record, Timestamp};
use tapline_subscriber::{Change, Cursor, Sessions};

use crate::event_loop::maintain_sessions;
use crate::read_clock;
use crate::storage::{append_item, split_items};

/// How many sessions of the snapshot are exported between two batches of signalling.
const SNAPSHOT_CHUNK_SIZE: u32 = 4096;
/// A peer that is further behind than this is disconnected.
const MAX_BACKLOG_BYTES: usize = 512 << 20;

/// The channels to the other process, whose items are opaque.
pub struct PeerLink {
    pub sender: SyncSender<Vec<u8>>,
    pub receiver: Receiver<Vec<u8>>,
}

/// Encoded by position, so a change needs a new takeover protocol version.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message<'a> {
    /// Packed states of the snapshot, or of changes during it.
    Snapshot(&'a [u8]),
    /// With the owner's current period of signalling in the traffic.
    SnapshotEnd {
        mirror_period_id: Option<u64>,
    },
    /// Packed states. They complete the exchanges whose first half the standby did not see.
    Changes(&'a [u8]),
    Datagram {
        time: Timestamp,
        endpoints: [Endpoint; 2],
        transport: Transport,
        sequence: u32,
        tunnels: Cow<'a, [TunnelHeader]>,
        is_in_access_link: bool,
        payload: &'a [u8],
    },
    Request {
        client: IpAddr,
        time: Timestamp,
        payload: &'a [u8],
    },
    Gap {
        start: Timestamp,
        end: Timestamp,
    },
    /// The owner has done the maintenance that was due at `now`.
    Progress {
        now: Timestamp,
        applied_until: Timestamp,
    },
    /// The sender has released the store, and is the standby from now on.
    HandOver,
}

impl<'a> From<&Datagram<'a>> for Message<'a> {
    fn from(datagram: &Datagram<'a>) -> Self {
        let Datagram { time, from, to, transport, sequence, tunnels, is_in_access_link, payload } = *datagram;
        let (endpoints, tunnels) = ([from, to], tunnels.into());
        Self::Datagram { time, endpoints, transport, sequence, tunnels, is_in_access_link, payload }
    }
}

/// What the standby has received, in order of progress.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Connected,
    SnapshotEnded,
    HandedOver,
}

pub(crate) struct Peer {
    link: PeerLink,
    /// The position of the snapshot that is being sent.
    snapshot: Option<Cursor>,
    batch: Vec<u8>,
    backlog: VecDeque<Vec<u8>>,
    backlog_bytes: usize,
    pub stage: Stage,
    /// The packet time up to which the owner has applied signalling.
    pub applied_until: Timestamp,
    pub is_broken: bool,
}

fn pack_states(changes: &[Change]) -> Vec<u8> {
    let mut packed = Vec::new();
    let states = changes.iter().filter(|change| !Change::is_removal(&change.state));
    states.for_each(|change| append_item(&mut packed, &change.state));
    packed
}

impl Peer {
    pub fn for_predecessor(link: PeerLink) -> Self {
        Self {
            link,
            snapshot: None,
            batch: Vec::new(),
            backlog: VecDeque::new(),
            backlog_bytes: 0,
            stage: Stage::Connected,
            applied_until: Timestamp::ZERO,
            is_broken: false,
        }
    }

    pub fn for_successor(link: PeerLink) -> Self {
        Self { snapshot: Some(Cursor::default()), ..Self::for_predecessor(link) }
    }

    fn append(&mut self, message: &Message) {
        postcard::to_extend(message, &mut self.batch).expect("serializing plain data to a vector cannot fail");
    }

    /// Sends an input of the owner. During the snapshot, only the resulting changes are sent.
    pub fn send(&mut self, message: &Message) {
        if self.snapshot.is_none() {
            self.append(message);
        }
    }

    pub fn send_changes(&mut self, changes: &[Change]) {
        if !changes.is_empty() {
            let packed = pack_states(changes);
            self.append(&if self.snapshot.is_some() { Message::Snapshot(&packed) } else { Message::Changes(&packed) });
        }
    }

    /// Adds a chunk of the snapshot if the link has capacity. Returns whether it did.
    pub fn continue_snapshot(&mut self, sessions: &mut Sessions) -> bool {
        let Some(cursor) = self.snapshot.as_mut().filter(|_| self.backlog.is_empty()) else { return false };
        if let Some(chunk) = sessions.export(cursor, SNAPSHOT_CHUNK_SIZE, false) {
            self.send_changes(&chunk);
            return true;
        }
        let (heartbeats, mirror_period_id) = sessions.export_periods(read_clock());
        self.send_changes(&heartbeats);
        self.snapshot = None;
        self.send(&Message::SnapshotEnd { mirror_period_id });
        sessions.export_templates(&mut |datagram| self.send(&datagram.into()));
        true
    }

    /// Passes the messages to the link, without blocking.
    pub fn flush(&mut self) {
        if !self.batch.is_empty() {
            self.backlog_bytes += self.batch.len();
            self.backlog.push_back(std::mem::take(&mut self.batch));
        }
        while let Some(batch) = self.backlog.pop_front() {
            let length = batch.len();
            match self.link.sender.try_send(batch) {
                Ok(()) => self.backlog_bytes -= length,
                Err(TrySendError::Full(batch)) => {
                    self.backlog.push_front(batch);
                    self.is_broken |= self.backlog_bytes > MAX_BACKLOG_BYTES;
                    return;
                }
                Err(TrySendError::Disconnected(_)) => return self.is_broken = true,
            }
        }
    }

    /// Applies the owner's snapshot. Returns false if it is incomplete or unreadable.
    pub fn load_snapshot(&mut self, sessions: &mut Sessions) -> bool {
        while self.stage == Stage::Connected && !self.is_broken {
            self.is_broken = !self.link.receiver.recv().is_ok_and(|batch| self.apply_batch(&batch, sessions).is_some());
        }
        !self.is_broken
    }

    /// Applies the owner's next batch of messages, and returns whether there was one.
    pub fn follow_owner(&mut self, sessions: &mut Sessions) -> bool {
        match self.link.receiver.try_recv() {
            Ok(batch) => self.is_broken |= self.apply_batch(&batch, sessions).is_none(),
            Err(error) => {
                self.is_broken |= error == std::sync::mpsc::TryRecvError::Disconnected;
                return false;
            }
        }
        true
    }

    /// Returns `None` if a message or a state of the snapshot cannot be decoded.
    fn apply_batch(&mut self, mut batch: &[u8], sessions: &mut Sessions) -> Option<()> {
        let discard = &mut |_: &Record| {};
        while !batch.is_empty() {
            let message;
            (message, batch) = postcard::take_from_bytes(batch).ok()?;
            match message {
                Message::Snapshot(states) => {
                    (sessions.restore(split_items(states), read_clock(), None) == 0).then_some(())?
                }
                Message::SnapshotEnd { mirror_period_id } => {
                    mirror_period_id.into_iter().for_each(|id| sessions.continue_period(id));
                    sessions.finish_loading(read_clock());
                    self.stage = Stage::SnapshotEnded;
                }
                // A predecessor may be unable to read a later format, and has the inputs.
                Message::Changes(states) => _ = sessions.restore(split_items(states), read_clock(), Some(discard)),
                Message::Datagram {
                    time,
                    endpoints: [from, to],
                    transport,
                    sequence,
                    tunnels,
                    is_in_access_link,
                    payload,
                } => {
                    let tunnels = &tunnels;
                    sessions.observe(
                        &Datagram { time, from, to, transport, sequence, tunnels, is_in_access_link, payload },
                        discard,
                    );
                }
                Message::Request { client, time, payload } => _ = sessions.serve(client, payload, time, discard),
                Message::Gap { start, end } => sessions.report_gap(start..end),
                Message::Progress { now, applied_until } => {
                    self.applied_until = applied_until;
                    maintain_sessions(sessions, now, applied_until, discard);
                    // The owner reports the rest of a backlog before it hands over.
                    while sessions.has_backlog() {
                        maintain_sessions(sessions, now, applied_until, discard);
                    }
                }
                Message::HandOver => self.stage = Stage::HandedOver,
            }
        }
        Some(())
    }
}
