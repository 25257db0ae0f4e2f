//! The interface between a signalling protocol and the session table.

use tapline_net::{Datagram, Transport};
use tapline_record::Timestamp;

use super::trust::SenderValidator;
use crate::policy::Source;
use crate::session::{Prefetcher, RecordSink, SessionTable};
use crate::update::SessionUpdate;
use crate::{Outcome, Settings};

/// Where the first message of a TCP stream ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// Its length, which may exceed the bytes so far.
    Length(usize),
    /// The bytes so far do not show its length.
    Incomplete,
    /// The bytes do not start a message.
    Invalid,
}

impl Framing {
    pub fn fits(self, bytes: &[u8]) -> bool {
        matches!(self, Self::Length(length) if length <= bytes.len())
    }
}

/// Turns one protocol's messages into session updates.
pub(super) trait SignallingProtocol: Send {
    /// The policy under which the state machine treats its sessions.
    fn source(&self) -> Source;

    /// Its name in `--signalling-port`.
    fn name(&self) -> &'static str {
        self.source().0.name
    }

    fn transports(&self) -> &'static [Transport] {
        &[Transport::Udp]
    }

    /// The ports on which its servers listen. Packets to and from them are read.
    fn default_ports(&self) -> &'static [u16];

    /// Needed only over TCP. After a lost segment it is called on arbitrary bytes, so it checks all that it can.
    fn measure_message(&self, _bytes: &[u8]) -> Framing {
        Framing::Invalid
    }

    /// Whether an irrelevant message is counted. The routine other half of an exchange need not be.
    fn counts_irrelevant(&self, _message: &Datagram) -> bool {
        true
    }

    /// Parses a complete message, validates its sender, and applies its updates. The error is the reason for refusing it.
    fn handle_message(&mut self, message: &Datagram, context: &mut Context) -> Result<Outcome, Outcome>;

    /// Parses a UDP datagram of a batch in advance, and names the sessions and addresses that it probably concerns.
    /// Returns an index for [`Self::handle_prepared`], or `None` to leave it to [`Self::handle_message`].
    fn prepare(&mut self, _datagram: &Datagram, _settings: &Settings, _prefetcher: &mut Prefetcher) -> Option<usize> {
        None
    }

    /// Does the rest of [`Self::handle_message`] for a datagram that was prepared.
    fn handle_prepared(
        &mut self,
        _index: usize,
        message: &Datagram,
        context: &mut Context,
    ) -> Result<Outcome, Outcome> {
        self.handle_message(message, context)
    }

    /// Discards the previous batch.
    fn clear_prepared(&mut self) {}

    /// Sees each of its sessions that a store returns.
    fn register_restored(&mut self, _update: &SessionUpdate) {}

    /// Visits datagrams that would teach another process how to read later messages.
    fn export_templates(&self, _visit: &mut dyn FnMut(&Datagram)) {}

    /// Frees a bounded share of the state that is no longer needed at `now`.
    fn purge(&mut self, _now: Timestamp) {}
}

/// What a protocol can do while it handles a message.
pub(super) struct Context<'a, 'b> {
    pub settings: &'a Settings,
    pub table: &'a mut SessionTable,
    pub validator: &'a mut SenderValidator,
    pub sink: RecordSink<'a, 'b>,
}

impl Context<'_, '_> {
    /// Call it once a message is known to be of the protocol, and before it changes any state. `is_authenticated` says
    /// that a shared secret proves its sender.
    pub fn validate_source(&mut self, message: &Datagram, is_authenticated: bool) -> Result<(), Outcome> {
        self.validator.validate(message, &self.settings.trust, is_authenticated)
    }

    /// The same check, without recording the sender.
    pub fn check_source(&self, message: &Datagram) -> Result<(), Outcome> {
        self.validator.check(message, &self.settings.trust, false)
    }

    /// For a message that a subscriber may send: refuses it only if it is inside an access link or a subscriber's tunnel.
    pub fn validate_path(&self, message: &Datagram) -> Result<(), Outcome> {
        self.validator.check_path(message, &self.settings.trust)
    }

    pub fn apply_update(&mut self, update: &SessionUpdate) -> Outcome {
        self.table.apply_update(update, self.sink)
    }
}
