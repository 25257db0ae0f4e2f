//! Reading `session` records: as compact observations for building a history, and with their identities.

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::prelude::{Expr, ident, lit};
use futures::TryStreamExt;
use hashbrown::HashSet;
use tapline_analytics_ingest::session_history;
use tapline_analytics_store::Store;
use tapline_analytics_store::time::{Micros, TimeRange};
use tapline_record::Field;

use super::scope::{Address, Key, Scope, parse_protocol};
use crate::columns::{ListColumn, TableVersion, TextColumn, build_membership_filter, get_times, hash_text};

/// In the order in which a probe prefers the sessions of one line.
const SOURCES: [&str; 8] = ["gtp", "diameter", "radius", "pfcp", "pppoe", "dhcp", "dhcpv6", "nat"];
/// The text fields of an [`Observation`].
const OBSERVED_FIELDS: [Field; 12] = {
    use Field::*;
    [Subscriber, SessionId, Nas, Source, Apn, Event, EndReason, Protocol, ClientIp, Imsi, Mac, CircuitId]
};
/// The further text fields of a [`SessionRecord`].
const DETAIL_FIELDS: [Field; 5] = [Field::Msisdn, Field::Imei, Field::Cell, Field::Terminal, Field::Region];
/// A filter of more values takes longer to plan than it saves.
pub const MAX_FILTER_VALUES: usize = 20_000;

/// Of one session's events at one time, the earlier variant is applied first: a session whose id is reused ends at
/// the time of its successor's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Timeout,
    Displaced,
    NasRestart,
    Start,
    Update,
    Stop,
}

impl Event {
    fn parse(event: Option<&str>, end_reason: Option<&str>) -> Self {
        match (event, end_reason) {
            (Some("start"), _) => Self::Start,
            (Some("stop"), Some("timeout")) => Self::Timeout,
            (Some("stop"), Some("displaced")) => Self::Displaced,
            (Some("stop"), Some("nas_restart")) => Self::NasRestart,
            (Some("stop"), _) => Self::Stop,
            _ => Self::Update,
        }
    }

    pub fn is_end(self) -> bool {
        !matches!(self, Self::Start | Self::Update)
    }
}

/// A session's attributes, as hashes. An absent one is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Session {
    pub id: u64,
    pub subscriber: u64,
    /// Of a NAT's mapping; otherwise the default.
    pub inside_address: Address,
    pub nas: u32,
    pub pool: u32,
    /// The IMSI, the MAC address and the circuit id.
    pub line: [u16; 3],
    /// An index in [`SOURCES`].
    pub source: u8,
}

impl Session {
    pub fn get_inside_address(&self) -> Option<Address> {
        Some(self.inside_address).filter(|&address| address != Address::default())
    }
}

/// One item of one `session` record's `addresses`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Observation {
    pub session: Session,
    pub time: Micros,
    /// The time of the earliest record that this observation stands for.
    pub since: Micros,
    pub event: Event,
    /// `None` if the record has no usable address.
    pub scope: Option<Scope>,
}

/// One `session` record.
#[derive(Clone, Debug)]
pub struct SessionRecord {
    pub session: Session,
    pub time: Micros,
    values: Vec<Option<Box<str>>>,
}

impl SessionRecord {
    pub fn get(&self, field: Field) -> Option<&str> {
        self.values[OBSERVED_FIELDS.iter().chain(&DETAIL_FIELDS).position(|&other| other == field)?].as_deref()
    }
}

/// A batch of `session` records.
pub struct SessionBatch<'a> {
    pub times: &'a [Micros],
    texts: Vec<TextColumn>,
    addresses: ListColumn<'a>,
}

impl<'a> SessionBatch<'a> {
    fn new(batch: &'a RecordBatch) -> Result<Self> {
        let texts = OBSERVED_FIELDS.iter().chain(&DETAIL_FIELDS).map(|&field| TextColumn::new(batch, field));
        Ok(Self {
            times: get_times(batch, Field::Time.name())?,
            texts: texts.collect::<Result<_>>()?,
            addresses: ListColumn::new(batch.column_by_name(Field::Addresses.name()))?,
        })
    }

    fn get_values(&self, row: usize) -> [Option<&str>; OBSERVED_FIELDS.len()] {
        std::array::from_fn(|index| self.texts[index].get(row))
    }

    pub fn get_subscriber(&self, row: usize) -> Option<&str> {
        self.texts[0].get(row)
    }

    pub fn get_session(&self, row: usize) -> Session {
        let [subscriber, session_id, nas, source, apn, _, _, _, client_ip, imsi, mac, circuit_id] =
            self.get_values(row);
        let inside_address = client_ip.filter(|_| source == Some("nat")).and_then(Address::parse);
        let source = SOURCES.iter().position(|&name| Some(name) == source).unwrap_or(SOURCES.len());
        // `[fields]` may have omitted the id.
        let id = match session_id {
            Some(_) => hash_text(session_id),
            None => hash_text(subscriber).rotate_left(7) ^ hash_text(client_ip),
        };
        Session {
            id: (id ^ hash_text(nas).rotate_left(21)).wrapping_add(source as u64),
            subscriber: hash_text(subscriber),
            inside_address: inside_address.unwrap_or_default(),
            nas: hash_text(nas) as u32,
            pool: hash_text(apn) as u32,
            line: [imsi, mac, circuit_id].map(|text| hash_text(text) as u16),
            source: source as u8,
        }
    }

    pub fn push_observations(&self, row: usize, observations: &mut Vec<Observation>) {
        let [.., event, end_reason, protocol, _, _, _, _] = self.get_values(row);
        let (session, time, count) = (self.get_session(row), self.times[row], observations.len());
        let observation =
            Observation { session, time, since: time, event: Event::parse(event, end_reason), scope: None };
        let scopes = self.addresses.list_items(row).filter_map(|item| Scope::parse(item, parse_protocol(protocol)));
        observations.extend(scopes.map(|scope| Observation { scope: Some(scope), ..observation }));
        if observations.len() == count {
            observations.push(observation);
        }
    }

    pub fn get_record(&self, row: usize) -> SessionRecord {
        let values = self.texts.iter().map(|column| column.get(row).map(Into::into)).collect();
        SessionRecord { session: self.get_session(row), time: self.times[row], values }
    }
}

/// Which `session` records to read. More may be returned, and one record several times.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    All,
    /// Those with an item of `addresses` that has the network or the address of one of these keys.
    Keys(&'a HashSet<Key>),
    SessionIds(&'a [&'a str]),
}

/// The table `session_history` or, in a store that does not have it yet, `records`.
pub struct HistorySource(pub TableVersion);

impl HistorySource {
    pub async fn open(store: &Store) -> Result<Self> {
        Ok(Self(match TableVersion::open(store, session_history::TABLE).await? {
            Some(history) => history,
            None => TableVersion::open_records(store).await?,
        }))
    }

    /// True for one row of each `session` record.
    pub fn build_record_filter(&self) -> Expr {
        if self.is_indexed() {
            ident(session_history::ADDRESS_INDEX_COLUMN).eq(lit(0))
        } else {
            ident("type").eq(lit("session"))
        }
    }

    fn is_indexed(&self) -> bool {
        self.0.table.name() == session_history::TABLE
    }

    /// Calls `visit` for each batch. Without `with_details`, a [`SessionRecord`] lacks the fields that only it has.
    pub async fn visit_batches(
        &self,
        time_range: TimeRange,
        selection: Selection<'_>,
        with_details: bool,
        mut visit: impl FnMut(&SessionBatch<'_>),
    ) -> Result<()> {
        let filter = match selection {
            Selection::Keys(keys) if self.is_indexed() && keys.len() <= MAX_FILTER_VALUES => {
                build_membership_filter(session_history::ADDRESS_COLUMN, keys.iter().map(Key::to_string))
            }
            Selection::SessionIds(ids) => {
                build_membership_filter(Field::SessionId.name(), ids).and(self.build_record_filter())
            }
            _ => self.build_record_filter(),
        };
        let fields = OBSERVED_FIELDS.iter().chain(DETAIL_FIELDS.iter().filter(|_| with_details));
        let columns: Vec<_> = fields.chain(&[Field::Time, Field::Addresses]).map(|field| field.name()).collect();
        let mut batches = self.0.read_rows(time_range, Some(filter), &columns).await?;
        while let Some(batch) = batches.try_next().await? {
            visit(&SessionBatch::new(&batch)?);
        }
        Ok(())
    }
}
