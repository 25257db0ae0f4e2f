//! The writer's interface: signalling and stored states in, `session` records and changes out.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use compact_str::{CompactString, format_compact};
use tapline_net::Datagram;
use tapline_record::{Record, Timestamp};

use crate::policy::Source;
use crate::session::{Change, Cursor, PREFETCH_BATCH_SIZE, Progress, SessionTable};
use crate::signalling::{Dispatcher, ServerResponse, dhcp, dhcpv6, radius};
use crate::update::{Channel, NasName, Replica, SessionUpdate};
use crate::{AddressAssignment, Attribute, Counts, Identity, Outcome, Settings, Subscribers, Trust};

/// A session that was open when a RADIUS accounting database was exported.
#[derive(Clone, Debug)]
pub struct AccountingRow {
    pub nas: IpAddr,
    /// With the session id.
    pub identity: Identity,
    pub called_station_id: Option<CompactString>,
    pub assignments: Vec<AddressAssignment>,
    pub start_time: Timestamp,
    pub update_time: Timestamp,
}

/// A lease in a DHCP server's database.
#[derive(Clone, Debug)]
pub struct LeaseRow {
    pub is_ipv6: bool,
    pub mac: Option<[u8; 6]>,
    /// The client identifier or DUID.
    pub client_id: Vec<u8>,
    /// The sub-options of option 82, or the DHCPv6 options of each relay from the client on.
    pub relay_options: Vec<Vec<u8>>,
    pub assignments: Vec<AddressAssignment>,
    pub renewal_time: Timestamp,
    pub lifetime_seconds: u32,
}

/// All sessions, and the only way to change them. It has no thread or clock of its own.
pub struct Sessions {
    pub(crate) dispatcher: Dispatcher,
    pub(crate) table: SessionTable,
}

impl Default for Sessions {
    fn default() -> Self {
        Self::new(Settings::default())
    }
}

impl Sessions {
    pub fn new(settings: Settings) -> Self {
        let table = SessionTable::new(&settings);
        Self { dispatcher: Dispatcher::new(settings, table.create_reader()), table }
    }

    pub fn subscribers(&self) -> Subscribers {
        self.table.create_reader()
    }

    pub fn settings(&self) -> &Settings {
        self.dispatcher.settings()
    }

    pub fn trust(&self) -> &Trust {
        &self.settings().trust
    }

    pub fn max_age(&self) -> Duration {
        self.table.max_age()
    }

    pub fn counts(&self) -> Counts {
        self.table.counts
    }

    /// Whether a source is in use whose sessions may have no name. Until one is, service requests have no effect.
    pub fn has_unnamed_sessions(&self) -> bool {
        self.table.has_unnamed_sessions()
    }

    /// The first few senders whose signalling was ignored because they are not trusted.
    pub fn untrusted_senders(&self) -> &[IpAddr] {
        self.dispatcher.untrusted_senders()
    }

    /// Applies a packet with one of the [`crate::list_signalling_ports`]. Returns the outcome of the last message that it
    /// completes.
    pub fn observe(&mut self, datagram: &Datagram, sink: &mut impl FnMut(&Record)) -> Option<Outcome> {
        self.dispatcher.observe(datagram, &mut self.table, &mut Some(sink))
    }

    /// The same as [`Self::observe`] for each of `datagrams`, but faster. It calls `before_each` with each one's time.
    pub fn observe_all<S: FnMut(&Record)>(
        &mut self,
        datagrams: &[Datagram],
        sink: &mut S,
        mut before_each: impl FnMut(&mut Self, Timestamp, &mut S),
    ) {
        for batch in datagrams.chunks(PREFETCH_BATCH_SIZE) {
            for (datagram, prepared) in batch.iter().zip(self.dispatcher.prepare_batch(batch, &self.table)) {
                before_each(self, datagram.time, sink);
                match prepared {
                    Some(prepared) => {
                        self.dispatcher.observe_prepared(prepared, datagram, &mut self.table, &mut Some(sink))
                    }
                    None => _ = self.observe(datagram, sink),
                }
            }
        }
    }

    /// Declares this process an accounting server. Call it after loading the store.
    pub fn start_serving(&mut self, now: Timestamp) {
        self.table.start_serving(now);
    }

    /// Applies a request that was sent to this host as an accounting server. The client's secret alone authorizes it.
    pub fn serve(
        &mut self,
        client: IpAddr,
        payload: &[u8],
        now: Timestamp,
        sink: &mut impl FnMut(&Record),
    ) -> Result<ServerResponse, Outcome> {
        let (outcome, response) =
            radius::serve_request(client, payload, now, self.dispatcher.settings(), &mut self.table, &mut Some(sink));
        self.table.counts.messages[outcome] += 1;
        response.ok_or(outcome)
    }

    /// Does a bounded share of the work that is due: `stop` records for timeouts and restarts, heartbeats, and purging.
    /// Look-ups are right however seldom it is called.
    pub fn maintain(&mut self, progress: Progress, sink: &mut impl FnMut(&Record)) {
        self.dispatcher.maintain(progress.now, &mut self.table, &mut Some(&mut *sink));
        self.table.maintain(progress, &mut Some(sink));
    }

    /// Whether [`Self::maintain`] has more to do at once. Until it has not, a restart may not be among the changes in full.
    pub fn has_backlog(&self) -> bool {
        self.table.has_backlog()
    }

    /// Completes all work that is due at `now`, once workers have attributed everything before it.
    pub fn finish(&mut self, now: Timestamp, sink: &mut impl FnMut(&Record)) {
        self.table.finish(now, &mut Some(sink));
    }

    /// Records that signalling in the traffic may have been missed during `gap`. Each session that was observed there is
    /// unconfirmed from its start, until it has evidence from after its end.
    pub fn report_gap(&mut self, gap: Range<Timestamp>) {
        self.table.report_gap(&gap);
    }

    /// Records that the clock stepped, which makes all sessions of this process unconfirmed.
    pub fn report_clock_step(&mut self, before: Timestamp, after: Timestamp) {
        self.table.report_clock_step(before, after);
    }

    /// Declares up to which packet time the signalling in the traffic has been applied. Sessions are unconfirmed for
    /// later times, so a backlog cannot give a wrong subscriber. Without a call, all times count as applied.
    pub fn set_applied_until(&mut self, time: Timestamp) {
        self.table.set_applied_until(time);
    }

    /// From now on, keeps each local change for [`Self::take_changes`]. `process_id` must be far from that of any other
    /// process that has written to the store.
    pub fn track_changes(&mut self, process_id: u64) {
        self.table.track_changes(process_id);
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.table.take_changes()
    }

    /// Returns the states of the next `count` sessions at most, or `None` after the last. Sessions may change between
    /// calls. `is_local_only` leaves out those whose latest state came from a store.
    pub fn export(&self, cursor: &mut Cursor, count: u32, is_local_only: bool) -> Option<Vec<Change>> {
        self.table.export(cursor, count, is_local_only)
    }

    /// For a successor: returns the states of the observation periods, and the id for [`Self::continue_period`].
    pub fn export_periods(&mut self, now: Timestamp) -> (Vec<Change>, Option<u64>) {
        self.table.export_periods(now)
    }

    /// Keeps the sessions of a predecessor's period confirmed, since this table gets all signalling that follows.
    pub fn continue_period(&mut self, id: u64) {
        self.table.continue_period(id);
    }

    /// For a successor: visits datagrams that define the templates without which later messages cannot be read.
    pub fn export_templates(&self, visit: &mut dyn FnMut(&Datagram)) {
        self.dispatcher.export_templates(visit);
    }

    /// Merges stored states, in any order and any number of times. Without `sink`, it loads a store: it emits no record,
    /// and [`Self::finish_loading`] must follow. Returns how many states were damaged or of a later format.
    pub fn restore<'a>(
        &mut self,
        states: impl IntoIterator<Item = &'a [u8]>,
        now: Timestamp,
        mut sink: Option<&mut dyn FnMut(&Record)>,
    ) -> usize {
        let sources = self.dispatcher.list_sources();
        self.table.restore(states, now, &sources, |update| self.dispatcher.register_restored(update), &mut sink)
    }

    /// Makes loaded sessions unconfirmed, as no process updated their store during `gap`. Those that were sent to an
    /// accounting server are included only on request, since their NASes retransmit.
    pub fn report_downtime(&mut self, gap: Range<Timestamp>, includes_acknowledged: bool) {
        self.table.end_restored_periods(&gap, includes_acknowledged);
    }

    pub fn finish_loading(&mut self, now: Timestamp) {
        self.table.finish_loading(now);
    }

    /// Call before restoring all of a shared store again, and [`Self::finish_reload`] after. `last_contact` is when its
    /// changes were last read: later local changes may not be stored yet.
    pub fn begin_reload(&mut self, last_contact: Timestamp) {
        self.table.begin_reload(last_contact);
    }

    /// Ends the sessions that the store no longer has.
    pub fn finish_reload(&mut self, last_contact: Timestamp, sink: &mut impl FnMut(&Record)) {
        self.table.finish_reload(last_contact, &mut Some(sink));
    }

    /// Opens a session, unless something newer is known of it or of its addresses.
    pub fn add_accounting_row(&mut self, row: AccountingRow) {
        let is_mobile = row.identity[Attribute::Imsi].is_some();
        self.table.insert_session(SessionUpdate {
            time: row.update_time.max(row.start_time),
            arrival: row.update_time,
            start_time: Some(row.start_time),
            nas: NasName { source: radius::SOURCE, address: Some(row.nas), identifier: None },
            pool: row.called_station_id.and_then(|called| radius::parse_called_station_id(&called, is_mobile)),
            identity: row.identity,
            assignments: row.assignments.into_iter().collect(),
            ..SessionUpdate::default()
        });
    }

    /// Opens a session that lasts as long as the lease.
    pub fn add_lease_row(&mut self, row: &LeaseRow) {
        self.table.insert_session(if row.is_ipv6 { dhcpv6::convert_row(row) } else { dhcp::convert_row(row) });
    }

    /// Binds an address or network permanently. A session's binding of the same prefix length takes precedence.
    pub fn add_fixed_address(&mut self, assignment: AddressAssignment, identity: Identity) {
        self.insert_fixed_session(assignment, identity, None);
    }

    /// Binds a block of ports permanently to whichever subscriber has `inside_address`.
    pub fn add_fixed_translation(&mut self, ports: AddressAssignment, inside_address: IpAddr) {
        if ports.is_port_block() {
            self.insert_fixed_session(ports, Identity::default(), Some(inside_address));
        }
    }

    fn insert_fixed_session(
        &mut self,
        assignment: AddressAssignment,
        identity: Identity,
        inside_address: Option<IpAddr>,
    ) {
        let protocol = assignment.ports.get_protocol_name().unwrap_or_default();
        self.table.insert_session(SessionUpdate {
            nas: NasName { source: Source::FIXED, address: None, identifier: None },
            identity: identity.with(Attribute::SessionId, Some(format_compact!("{assignment}{protocol}"))),
            assignments: [assignment].into_iter().collect(),
            channel: Channel::Replica(Box::new(Replica { inside_address, ..Replica::default() })),
            ..SessionUpdate::default()
        });
    }
}
