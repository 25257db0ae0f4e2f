//! Finds out which protocols a sample of traffic holds, on any port, and who sends them. It names no protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::net::IpAddr;

use tapline_net::{CounterArray, Datagram, SignallingPort};

use super::Dispatcher;
use crate::session::SessionTable;
use crate::{Outcome, Sessions, Settings};

/// How many of the first packets in each direction of a connection are tried as signalling.
const TRIALS_PER_CONNECTION: u8 = 8;
const TRIAL_COUNTER_COUNT: usize = 1 << 22;
/// The trials' state is discarded after this many, which bounds its memory.
const TRIALS_PER_TABLE: usize = 100_000;
const MAX_DETECTED_PORTS: usize = 64;
const MAX_SENDERS_PER_PORT: usize = 4096;

/// The signalling of one protocol on one port.
#[derive(Clone, Debug, Default)]
pub struct ObservedSignalling {
    /// The name in `--signalling-port`.
    pub protocol: &'static str,
    /// The port, if the protocol is read there only with `--signalling-port`.
    pub extra_port: Option<u16>,
    pub outcomes: CounterArray<Outcome>,
    /// The senders that have to be trusted.
    pub senders: BTreeSet<IpAddr>,
}

impl ObservedSignalling {
    /// Returns how many packets completed a well-formed message about sessions.
    pub fn count_messages(&self) -> u64 {
        self.outcomes.iter().filter(|&(outcome, _)| is_recognized(outcome)).map(|(_, count)| count).sum()
    }

    /// Whether a message took effect, or would have if its session had been known.
    pub fn is_effective(&self) -> bool {
        [Outcome::Applied, Outcome::Overdue, Outcome::UnknownSession].iter().any(|&outcome| self.outcomes[outcome] > 0)
    }
}

fn is_recognized(outcome: Outcome) -> bool {
    outcome < Outcome::Irrelevant
}

/// Parses packets as each protocol, with no effect on the real sessions.
struct Trials {
    dispatcher: Dispatcher,
    table: SessionTable,
    count: usize,
}

impl Trials {
    fn new(settings: &Settings) -> Self {
        let settings = Settings { nat_patterns: settings.nat_patterns.clone(), ..Settings::default() };
        let table = SessionTable::new(&settings);
        Self { dispatcher: Dispatcher::new(settings, table.create_reader()), table, count: 0 }
    }

    fn detect_protocol(&mut self, datagram: &Datagram) -> Option<usize> {
        if self.count >= TRIALS_PER_TABLE {
            *self = Self::new(self.dispatcher.settings());
        }
        self.count += 1;
        let indexes = self.dispatcher.list_protocols(datagram.transport);
        indexes.into_iter().find(|&index| {
            self.dispatcher.observe_as(index, datagram, &mut self.table, &mut None).is_some_and(is_recognized)
        })
    }
}

/// What a dispatcher has passed to each protocol, by the protocol's name and extra port.
#[derive(Default)]
pub(crate) struct SignallingLog(BTreeMap<(&'static str, Option<u16>), ObservedSignalling>);

impl Dispatcher {
    pub(super) fn log_outcome(
        &mut self,
        protocol: &'static str,
        extra_port: Option<u16>,
        sender: IpAddr,
        outcome: Outcome,
    ) {
        let is_known_sender = self.log.is_some() && self.is_known_sender(sender);
        let Some(SignallingLog(entries)) = &mut self.log else { return };
        let observed = entries.entry((protocol, extra_port)).or_insert_with(|| ObservedSignalling {
            protocol,
            extra_port,
            ..Default::default()
        });
        observed.outcomes[outcome] += 1;
        if is_recognized(outcome) && is_known_sender && observed.senders.len() < MAX_SENDERS_PER_PORT {
            observed.senders.insert(sender);
        }
    }
}

pub struct Survey {
    trials: Trials,
    /// By the hash of a connection and direction, how many of its packets were tried.
    trial_counts: Vec<u8>,
    /// Each with the index of its protocol.
    detected_ports: Vec<(SignallingPort, usize)>,
}

impl Survey {
    /// From now on, logs all signalling that `sessions` observes.
    pub fn start(sessions: &mut Sessions) -> Self {
        sessions.dispatcher.log = Some(SignallingLog::default());
        Self {
            trials: Trials::new(sessions.settings()),
            trial_counts: vec![0; TRIAL_COUNTER_COUNT],
            detected_ports: Vec::new(),
        }
    }

    /// Takes any packet, and applies it to `sessions` if it is signalling on a port that is not configured.
    pub fn inspect_packet(&mut self, datagram: &Datagram, sessions: &mut Sessions) {
        let (dispatcher, table) = (&mut sessions.dispatcher, &mut sessions.table);
        if dispatcher.find_protocol(datagram).is_none()
            && let Some((index, port)) = self.find_extra_port(datagram)
            && let Some(outcome) = dispatcher.observe_as(index, datagram, table, &mut None)
        {
            dispatcher.log_outcome(dispatcher.get_name(index), Some(port), datagram.from.ip, outcome);
        }
    }

    /// Returns the protocol and server port of a packet that has no configured signalling port.
    fn find_extra_port(&mut self, datagram: &Datagram) -> Option<(usize, u16)> {
        let (transport, ports) = (datagram.transport, [datagram.to.port?, datagram.from.port?]);
        let is_match =
            |(entry, _): &&(SignallingPort, usize)| entry.transport == transport && ports.contains(&entry.port);
        if let Some(&(entry, index)) = self.detected_ports.iter().find(is_match) {
            return Some((index, entry.port));
        }
        let hash = foldhash::fast::FixedState::default().hash_one((datagram.from, datagram.to));
        let trial_count = &mut self.trial_counts[hash as usize % TRIAL_COUNTER_COUNT];
        if datagram.is_in_access_link
            || *trial_count >= TRIALS_PER_CONNECTION
            || self.detected_ports.len() >= MAX_DETECTED_PORTS
        {
            return None;
        }
        *trial_count += 1;
        let index = self.trials.detect_protocol(datagram)?;
        self.detected_ports.push((SignallingPort { transport, port: ports[0] }, index));
        Some((index, ports[0]))
    }

    /// Returns what was found. One well-formed message on an unusual port may be chance, so there it must take effect.
    pub fn finish(self, sessions: &mut Sessions) -> Vec<ObservedSignalling> {
        let is_reported = |observed: &ObservedSignalling| match observed.extra_port {
            Some(_) => observed.is_effective(),
            None => observed.count_messages() + observed.outcomes[Outcome::BadAuthenticator] > 0,
        };
        sessions.dispatcher.log.take().unwrap_or_default().0.into_values().filter(is_reported).collect()
    }
}
