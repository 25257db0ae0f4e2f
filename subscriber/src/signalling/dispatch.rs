//! Passes each message to the protocol that uses its port.

use std::cell::RefCell;
use std::net::IpAddr;

use tapline_net::{Datagram, SignallingPort, Transport};
use tapline_record::Timestamp;

use super::ports::assign_ports;
use super::protocol::{Context, SignallingProtocol};
use super::survey::SignallingLog;
use super::transport::StreamTable;
use super::trust::SenderValidator;
use super::{create_protocols, sbi};
use crate::policy::Source;
use crate::session::{PREFETCH_BATCH_SIZE, Prefetcher, RecordSink, SessionTable};
use crate::update::SessionUpdate;
use crate::{Outcome, Settings, Subscribers};

/// A datagram that its protocol has parsed in advance.
#[derive(Clone, Copy)]
pub(crate) struct Prepared {
    protocol: u8,
    index: u16,
}

pub(crate) struct Dispatcher {
    settings: Settings,
    protocols: Vec<Box<dyn SignallingProtocol>>,
    /// Each with the index of its protocol.
    ports: Vec<(SignallingPort, usize)>,
    streams: StreamTable,
    validator: SenderValidator,
    /// Kept only during a survey.
    pub log: Option<SignallingLog>,
}

impl Dispatcher {
    pub fn new(settings: Settings, subscribers: Subscribers) -> Self {
        let protocols = create_protocols();
        let ports = assign_ports(&protocols, &settings.extra_ports);
        Self {
            settings,
            protocols,
            ports,
            streams: StreamTable::default(),
            log: None,
            validator: SenderValidator::new(subscribers),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn untrusted_senders(&self) -> &[IpAddr] {
        self.validator.untrusted_senders()
    }

    pub fn list_sources(&self) -> Vec<Source> {
        self.protocols.iter().map(|protocol| protocol.source()).chain([Source::NAT_CONNECTION]).collect()
    }

    /// Returns the index of each protocol that runs over `transport`.
    pub fn list_protocols(&self, transport: Transport) -> Vec<usize> {
        (0..self.protocols.len()).filter(|&index| self.protocols[index].transports().contains(&transport)).collect()
    }

    pub fn get_name(&self, index: usize) -> &'static str {
        self.protocols[index].name()
    }

    /// Whether a protocol has had to trust `sender`.
    pub fn is_known_sender(&self, sender: IpAddr) -> bool {
        self.validator.is_known_sender(sender)
    }

    /// The destination port decides first, since the other may be ephemeral.
    pub fn find_protocol(&self, datagram: &Datagram) -> Option<usize> {
        if matches!(datagram.transport, Transport::Pppoe | Transport::L2tp) {
            return self.protocols.iter().position(|protocol| protocol.transports().contains(&datagram.transport));
        }
        let find = |port| {
            self.ports.iter().find(|(entry, _)| entry.transport == datagram.transport && Some(entry.port) == port)
        };
        find(datagram.to.port).or_else(|| find(datagram.from.port)).map(|&(_, index)| index)
    }

    /// `batch` has at most [`PREFETCH_BATCH_SIZE`] datagrams. The results are valid until the next call.
    pub fn prepare_batch(
        &mut self,
        batch: &[Datagram],
        table: &SessionTable,
    ) -> [Option<Prepared>; PREFETCH_BATCH_SIZE] {
        self.protocols.iter_mut().for_each(|protocol| protocol.clear_prepared());
        let (mut prefetcher, mut results) = (Prefetcher::new(table), [None; PREFETCH_BATCH_SIZE]);
        for (datagram, result) in batch.iter().zip(&mut results) {
            if datagram.transport == Transport::Udp
                && let Some(protocol) = self.find_protocol(datagram)
            {
                let index = self.protocols[protocol].prepare(datagram, &self.settings, &mut prefetcher);
                *result = index.map(|index| Prepared { protocol: protocol as u8, index: index as u16 });
            }
        }
        prefetcher.finish();
        results
    }

    #[inline]
    pub fn observe_prepared(
        &mut self,
        prepared: Prepared,
        datagram: &Datagram,
        table: &mut SessionTable,
        sink: RecordSink,
    ) {
        let mut context = Context { settings: &self.settings, table, validator: &mut self.validator, sink };
        let result = self.protocols[usize::from(prepared.protocol)].handle_prepared(
            prepared.index.into(),
            datagram,
            &mut context,
        );
        let outcome = result.unwrap_or_else(|refusal| refusal);
        table.counts.messages[outcome] += 1;
        self.log_outcome(self.get_name(prepared.protocol.into()), None, datagram.from.ip, outcome);
    }

    /// Counts each message that `datagram` completes, and returns the outcome of the last.
    pub fn observe(&mut self, datagram: &Datagram, table: &mut SessionTable, sink: RecordSink) -> Option<Outcome> {
        if datagram.transport == Transport::Http {
            let mut context = Context { settings: &self.settings, table, validator: &mut self.validator, sink };
            let outcome = sbi::handle_request(datagram, &mut context).unwrap_or_else(|refusal| refusal);
            table.counts.messages[outcome] += 1;
            self.log_outcome("5g-service", None, datagram.from.ip, outcome);
            return Some(outcome);
        }
        let index = self.find_protocol(datagram)?;
        let outcome = self.observe_as(index, datagram, table, sink)?;
        self.log_outcome(self.get_name(index), None, datagram.from.ip, outcome);
        Some(outcome)
    }

    /// The same for the protocol at `index`, whatever the ports.
    pub fn observe_as(
        &mut self,
        index: usize,
        datagram: &Datagram,
        table: &mut SessionTable,
        sink: RecordSink,
    ) -> Option<Outcome> {
        let mut context = Context { settings: &self.settings, table, validator: &mut self.validator, sink };
        // No stream is reassembled for a sender whose messages would be refused.
        let refusal = (datagram.transport != Transport::Udp).then(|| context.check_source(datagram).err()).flatten();
        let (protocol, mut last_outcome) = (RefCell::new(&mut self.protocols[index]), None);
        let mut deliver = |message: &Datagram| {
            let outcome = protocol.borrow_mut().handle_message(message, &mut context).unwrap_or_else(|refusal| refusal);
            context.table.counts.messages[outcome] +=
                u64::from(outcome != Outcome::Irrelevant || protocol.borrow().counts_irrelevant(message));
            last_outcome = Some(outcome);
        };
        let is_stored = match (datagram.transport, refusal) {
            (Transport::Sctp, _) => self.streams.add_chunks(datagram, &mut deliver),
            (Transport::Tcp, None) => {
                self.streams.add_segment(datagram, |bytes| protocol.borrow().measure_message(bytes), &mut deliver)
            }
            (Transport::Tcp, Some(_))
                if !protocol.borrow().measure_message(datagram.payload).fits(datagram.payload) =>
            {
                true
            }
            _ => {
                deliver(datagram);
                true
            }
        };
        if !is_stored {
            table.counts.messages[Outcome::TableFull] += 1;
            table.report_gap(&(datagram.time..datagram.time));
        }
        last_outcome
    }

    pub fn register_restored(&mut self, update: &SessionUpdate) {
        let protocol = self.protocols.iter_mut().find(|protocol| protocol.source() == update.nas.source);
        protocol.into_iter().for_each(|protocol| protocol.register_restored(update));
    }

    pub fn export_templates(&self, visit: &mut dyn FnMut(&Datagram)) {
        self.protocols.iter().for_each(|protocol| protocol.export_templates(visit));
    }

    pub fn maintain(&mut self, now: Timestamp, table: &mut SessionTable, sink: RecordSink) {
        self.protocols.iter_mut().for_each(|protocol| protocol.purge(now));
        for ([from, to], sequence) in self.streams.purge(now) {
            self.observe(
                &Datagram { transport: Transport::Tcp, sequence, ..Datagram::new(now, from, to, &[]) },
                table,
                sink,
            );
        }
    }
}
