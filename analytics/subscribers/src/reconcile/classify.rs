//! What the history says about one traffic record.
//!
//! A probe also sees tunnels and fixed addresses, which the history lacks. So the history overrules a probe only
//! where it shows why the probe was wrong, and where it cannot tell, the record stays as it is.

use anyhow::Result;
use datafusion::arrow::array::{Array, AsArray, BooleanArray, Int32Array, RecordBatch};
use datafusion::arrow::datatypes::Int32Type;
use hashbrown::{HashMap, HashSet};
use tapline_analytics_ingest::CORRECTION_KEY_COLUMN;
use tapline_analytics_store::Snapshot;
use tapline_analytics_store::time::{HOUR, Micros, SECOND, TimeRange};
use tapline_record::Field;

use crate::columns::{TextColumn, get_times, hash_text};
use crate::history::{Address, AddressIndex, Ending, Endpoint, History, Match, parse_protocol, select_holder};

/// How long after its last record a session is taken to have its address, if no later record confirms that.
pub const MAX_EXTRAPOLATION: Micros = HOUR;
/// A probe attributes a NAT's port from this long before its event.
const NAT_LEAD_TIME: Micros = SECOND / 2;

/// The columns that [`TrafficBatch`] reads.
pub const TRAFFIC_COLUMNS: [&str; 12] = [
    Field::ForeignAddresses.name(),
    Field::Inbound.name(),
    Field::Type.name(),
    Field::Time.name(),
    Field::ClientIp.name(),
    Field::ClientPort.name(),
    Field::ServerIp.name(),
    Field::ServerPort.name(),
    Field::Protocol.name(),
    Field::Subscriber.name(),
    Field::UnconfirmedSubscriber.name(),
    CORRECTION_KEY_COLUMN,
];
pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowAction<'a> {
    Keep,
    /// A later `session` record may yet attribute it.
    Await,
    /// With the side that stays the direction of `up`.
    Clear(usize),
    /// With the side that is the subscriber's.
    Assign(Match<'a>, usize),
}

pub struct TrafficBatch<'a> {
    pub times: &'a [Micros],
    record_types: TextColumn,
    addresses: [TextColumn; 2],
    ports: [Option<&'a Int32Array>; 2],
    protocols: TextColumn,
    subscribers: TextColumn,
    unconfirmed_subscribers: TextColumn,
    inbound_flags: Option<&'a BooleanArray>,
    foreign_flags: Option<&'a BooleanArray>,
    correction_keys: Option<&'a dyn Array>,
}

impl<'a> TrafficBatch<'a> {
    pub fn new(batch: &'a RecordBatch) -> Result<Self> {
        let get_ports = |field: Field| batch.column_by_name(field.name())?.as_primitive_opt::<Int32Type>();
        let get_flags = |field: Field| batch.column_by_name(field.name())?.as_boolean_opt();
        Ok(Self {
            times: get_times(batch, Field::Time.name())?,
            record_types: TextColumn::new(batch, Field::Type)?,
            addresses: [TextColumn::new(batch, Field::ClientIp)?, TextColumn::new(batch, Field::ServerIp)?],
            ports: [Field::ClientPort, Field::ServerPort].map(get_ports),
            protocols: TextColumn::new(batch, Field::Protocol)?,
            subscribers: TextColumn::new(batch, Field::Subscriber)?,
            unconfirmed_subscribers: TextColumn::new(batch, Field::UnconfirmedSubscriber)?,
            inbound_flags: get_flags(Field::Inbound),
            foreign_flags: get_flags(Field::ForeignAddresses),
            correction_keys: batch.column_by_name(CORRECTION_KEY_COLUMN).map(|column| &**column),
        })
    }

    pub fn get_address_text(&self, row: usize, side: usize) -> Option<&str> {
        self.addresses[side].get(row)
    }
}

fn is_flag_set(flags: Option<&BooleanArray>, row: usize) -> bool {
    flags.is_some_and(|flags| flags.is_valid(row) && flags.value(row))
}

/// The bindings of the address of the previous row, since a file is sorted by subscriber and address.
#[derive(Default)]
struct SideCursor<'a> {
    text: String,
    endpoint: Option<Endpoint>,
    index: AddressIndex,
    matches: Vec<Match<'a>>,
}

/// The first time at which a probe named each session's subscriber in a traffic record, by the session's id.
pub type FirstAttributions = HashMap<u64, Micros>;

pub struct RowClassifier<'a> {
    history: &'a History,
    records: &'a Snapshot,
    pub first_attributions: FirstAttributions,
    /// The session and time that were last put in `first_attributions`.
    last_attribution: (u64, Micros),
    /// The subscribers that have any binding. Only a rare case needs them.
    known_subscribers: Option<HashSet<u64>>,
    sides: [SideCursor<'a>; 2],
}

impl<'a> RowClassifier<'a> {
    pub fn new(history: &'a History, records: &'a Snapshot, first_attributions: FirstAttributions) -> Self {
        let (last_attribution, known_subscribers, sides) = Default::default();
        Self { history, records, first_attributions, last_attribution, known_subscribers, sides }
    }

    /// The address of `side` in the last row, and the inside addresses that it was translated from.
    pub fn list_addresses(&self, side: usize) -> impl Iterator<Item = Address> {
        let cursor = &self.sides[side];
        let inside_addresses = cursor.matches.iter().filter_map(|found| found.binding.session.get_inside_address());
        cursor.endpoint.map(|endpoint| endpoint.address).into_iter().chain(inside_addresses)
    }

    #[inline]
    fn resolve_side(&mut self, batch: &TrafficBatch<'_>, row: usize, side: usize, protocol: u8) {
        let (cursor, text) = (&mut self.sides[side], batch.addresses[side].get(row).unwrap_or_default());
        if cursor.text != text {
            text.clone_into(&mut cursor.text);
            cursor.endpoint = Address::parse(text).map(|address| Endpoint { address, port: None, protocol });
            match cursor.endpoint {
                Some(endpoint) => self.history.locate_address(endpoint.address, &mut cursor.index),
                None => cursor.index = AddressIndex::default(),
            }
        }
        cursor.matches.clear();
        if let Some(endpoint) = cursor.endpoint.as_mut().filter(|_| !cursor.index.is_empty()) {
            let port = batch.ports[side].filter(|ports| ports.is_valid(row)).map(|ports| ports.value(row) as u16);
            (endpoint.port, endpoint.protocol) = (port, protocol);
            self.history.find_matches(&cursor.index, *endpoint, batch.times[row], &mut cursor.matches);
        }
    }

    #[inline]
    pub fn classify_row(&mut self, batch: &TrafficBatch<'_>, row: usize) -> RowAction<'a> {
        let protocol = match batch.record_types.get(row) {
            Some("flow") => parse_protocol(batch.protocols.get(row)),
            Some("http" | "tls") => parse_protocol(Some("tcp")),
            Some("quic") => parse_protocol(Some("udp")),
            Some("dns") => 0,
            _ => return RowAction::Keep,
        };
        if is_flag_set(batch.foreign_flags, row) {
            return RowAction::Keep;
        }
        let (time, stored) = (batch.times[row], hash_text(batch.subscribers.get(row)));
        let is_corrected = batch.correction_keys.is_some_and(|keys| keys.is_valid(row));
        for side in [CLIENT, SERVER] {
            self.resolve_side(batch, row, side, protocol);
            let mut matches = self.sides[side].matches.iter();
            if let Some(found) = matches.find(|found| found.subscriber == stored && stored != 0 && !is_corrected) {
                self.note_attribution(found.binding.session.id, time);
                return RowAction::Keep;
            }
        }
        // A flow between two subscribers has a record for each, and the server's must not become the client's.
        let has_client = !self.sides[CLIENT].matches.is_empty();
        let is_inbound = is_flag_set(batch.inbound_flags, row);
        let side = if has_client && !is_inbound { CLIENT } else { SERVER };
        let clear = RowAction::Clear(if has_client { side } else { CLIENT });
        let holder = select_holder(&self.sides[side].matches);
        let is_unconfirmed = batch.unconfirmed_subscribers.get(row).is_some();
        match holder {
            Some(found) if found.subscriber == stored => {
                let is_inferred = found.get_last_seen() < time && self.history.has_superseded(found.binding.scope.key);
                if is_inferred { RowAction::Await } else { RowAction::Keep }
            }
            // The probe's own evidence is gone, so an ambiguous history gives no subscriber.
            None if stored != 0 && is_corrected && !self.sides[side].matches.is_empty() => clear,
            _ if stored != 0 => self.classify_named_row(stored, time, holder, side, clear),
            None if is_unconfirmed && self.sides[side].matches.is_empty() => {
                self.classify_unconfirmed_row(batch, row, clear)
            }
            None => RowAction::Keep,
            Some(found) if is_unconfirmed && found.get_last_seen() >= time => RowAction::Assign(found, side),
            Some(found) if is_unconfirmed && hash_text(batch.unconfirmed_subscribers.get(row)) == found.subscriber => {
                RowAction::Await
            }
            Some(found)
                if self.is_certain(&found, time)
                    && ((is_corrected && side == CLIENT) || !self.was_declined(&found, time)) =>
            {
                RowAction::Assign(found, side)
            }
            Some(_) => RowAction::Await,
        }
    }

    #[inline]
    fn note_attribution(&mut self, session_id: u64, time: Micros) {
        if self.last_attribution.0 != session_id || time < self.last_attribution.1 {
            let first = self.first_attributions.entry(session_id).or_insert(time);
            *first = time.min(*first);
            self.last_attribution = (session_id, *first);
        }
    }

    fn has_loss(&self, start: Micros, time: Micros) -> bool {
        self.records.has_loss(TimeRange::new(start, time + 1))
    }

    /// Whether records on both sides of `time` show the binding, or a recent one does and none can be missing since.
    fn is_certain(&self, found: &Match<'_>, time: Micros) -> bool {
        let last_seen = found.get_last_seen();
        last_seen >= time || (time - last_seen <= MAX_EXTRAPOLATION && !self.has_loss(last_seen, time))
    }

    /// Whether the probe already knew the session, and so had another reason to name no subscriber, such as a foreign tunnel.
    fn was_declined(&self, found: &Match<'_>, time: Micros) -> bool {
        let first_attribution = self.first_attributions.get(&found.binding.session.id);
        first_attribution
            .is_some_and(|&first| first <= time && found.binding.last_start <= first && !self.has_loss(first, time))
    }

    /// For a row whose `unconfirmed_subscriber` has no binding at its time.
    fn classify_unconfirmed_row(&self, batch: &TrafficBatch<'_>, row: usize, clear: RowAction<'a>) -> RowAction<'a> {
        let (name, time) = (hash_text(batch.unconfirmed_subscribers.get(row)), batch.times[row]);
        let bindings =
            self.sides.iter().filter_map(|side| self.history.find_binding_of(name, &side.index, side.endpoint?, time));
        match bindings.max_by_key(|binding| binding.end).map(|binding| binding.ending) {
            Some(Ending::Stop | Ending::Displaced | Ending::NasRestart | Ending::Released) => clear,
            Some(_) => RowAction::Keep,
            None => RowAction::Await,
        }
    }

    /// For a row whose subscriber `stored` has neither of its endpoints at `time`.
    fn classify_named_row(
        &mut self,
        stored: u64,
        time: Micros,
        holder: Option<Match<'a>>,
        side: usize,
        clear: RowAction<'a>,
    ) -> RowAction<'a> {
        let history = self.history;
        let find_binding = |side: usize, time| {
            history.find_binding_of(stored, &self.sides[side].index, self.sides[side].endpoint?, time)
        };
        let find_either = |time| find_binding(CLIENT, time).or_else(|| find_binding(SERVER, time));
        if find_either(time + NAT_LEAD_TIME)
            .is_some_and(|binding| binding.start > time && binding.scope.key.is_port_block())
        {
            return RowAction::Keep;
        }
        let holder =
            holder.filter(|found| self.is_certain(found, time) && (side == CLIENT || !self.was_declined(found, time)));
        let Some(binding) = find_either(time) else {
            // Without any session, `stored` is the address's previous holder from before the history began.
            let is_late_start = |found: &Match<'_>| {
                side == CLIENT
                    && found.binding.session.pool == 0
                    && !found.binding.scope.key.is_network()
                    && time - found.binding.start <= MAX_EXTRAPOLATION
                    && !self.was_declined(found, time)
            };
            let Some(found) = holder.filter(is_late_start) else { return RowAction::Keep };
            let list_subscribers =
                || history.list_bindings().iter().map(|binding| binding.session.subscriber).collect();
            let is_known = self.known_subscribers.get_or_insert_with(list_subscribers).contains(&stored);
            return if is_known { RowAction::Keep } else { RowAction::Assign(found, side) };
        };
        // Traffic in a session's own tunnel outlives its timeout.
        let has_ended = binding.end <= time && !matches!(binding.ending, Ending::Open | Ending::Timeout);
        match holder.filter(|found| found.binding.session.pool == binding.session.pool) {
            Some(found) if side == CLIENT || has_ended => RowAction::Assign(found, side),
            // After a loss, the start of the subscriber's next session may be missing.
            _ if has_ended && !self.has_loss(binding.end, time) => clear,
            _ => RowAction::Keep,
        }
    }
}
