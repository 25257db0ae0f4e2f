//! The part of a session that workers read.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;
use tapline_record::{Record, Timestamp};
use triomphe::ThinArc;

use super::pool::{AddressPool, AtomicTimestamp, Nas};
use crate::identity::{
    ATTRIBUTE_COUNT, Attribute, Attributes, Identity, MAX_ATTRIBUTE_BYTES, NAME_ATTRIBUTES, is_other_account,
    iterate_bits,
};
use crate::update::TunnelEndpoint;

/// A snapshot's id is its session's serial number, followed by this many bits that count changes of attributes.
const REVISION_BITS: u32 = 20;

/// The resolution of `traffic_time`, so that workers seldom write to a snapshot.
const TRAFFIC_RESOLUTION: Duration = Duration::from_secs(5);

/// Flags, a TEID, and an IPv4 address. An IPv6 address follows in two more rows instead.
type Row = [u8; 9];
const BEARER_MASK: u8 = 0x3f;
const AT_GATEWAY_FLAG: u8 = 0x40;
const IPV6_FLAG: u8 = 0x80;
const MAX_ROWS_PER_ADDRESS: usize = 3;
const MAX_TUNNELS: usize = u8::MAX as usize / MAX_ROWS_PER_ADDRESS - 1;

/// A length of this or more continues in a second byte.
const LONG_LENGTH: usize = 0x80;

const _: () = assert!(ATTRIBUTE_COUNT <= u16::BITS as usize && MAX_ATTRIBUTE_BYTES < LONG_LENGTH << 8);

struct Header {
    id: u64,
    pool: Arc<AddressPool>,
    expiry: AtomicTimestamp,
    /// The digest of the PPPoE session or uplink tunnel that the session's traffic first used, or zero.
    access_link: AtomicU32,
    /// When its own tunnel or access link last carried traffic, in seconds.
    traffic_seconds: AtomicU32,
    /// One bit for each attribute that has a value. The values follow the rows, each behind its length.
    attribute_mask: u16,
    row_count: u8,
    /// Whether the rows hold a translator's inside address instead of tunnels.
    is_translation: bool,
}

/// The immutable part of a snapshot, apart from its attributes.
pub(crate) struct SnapshotContent<'a> {
    pub pool: Arc<AddressPool>,
    pub tunnels: &'a [TunnelEndpoint],
    pub inside_address: Option<IpAddr>,
}

fn encode_row(tunnel: &TunnelEndpoint, bytes: &mut SmallVec<u8, 192>) {
    let mut rows = [Row::default(); MAX_ROWS_PER_ADDRESS];
    rows[0][0] = tunnel.bearer & BEARER_MASK | if tunnel.is_at_gateway { AT_GATEWAY_FLAG } else { 0 };
    rows[0][1..5].copy_from_slice(&tunnel.teid.to_ne_bytes());
    match tunnel.address {
        IpAddr::V4(address) => {
            rows[0][5..].copy_from_slice(&address.octets());
            bytes.extend_from_slice_copy(&rows[0]);
        }
        IpAddr::V6(address) => {
            rows[0][0] |= IPV6_FLAG;
            rows[1..].as_flattened_mut()[..16].copy_from_slice(&address.octets());
            bytes.extend_from_slice_copy(rows.as_flattened());
        }
    }
}

/// A session's attributes, pool and tunnels for as long as none of them changes, in one allocation.
#[derive(Clone)]
pub(crate) struct SessionSnapshot(ThinArc<Header, u8>);

impl SessionSnapshot {
    /// `values` yields each attribute's index and value, in order.
    #[inline]
    pub fn new<'a>(serial: u64, values: impl Iterator<Item = (usize, &'a str)>, content: SnapshotContent) -> Self {
        Self::build(serial << REVISION_BITS, values, content)
    }

    /// Returns the same session's next snapshot.
    pub fn revise(&self, attributes: &Attributes, content: SnapshotContent) -> Self {
        let revision = (self.id() + u64::from(!attributes.iterate_values().eq(self.values()))) % (1 << REVISION_BITS);
        let next = Self::build(self.serial() << REVISION_BITS | revision, attributes.iterate_values(), content);
        next.set_expiry(self.expiry());
        // No other thread has the new snapshot yet.
        next.header().access_link.store(self.access_link(), Relaxed);
        next.header().traffic_seconds.store(self.header().traffic_seconds.load(Relaxed), Relaxed);
        next
    }

    /// Returns the next snapshot, which differs only in its attributes and pool.
    pub fn revise_attributes(&self, attributes: &Attributes, pool: Arc<AddressPool>) -> Self {
        let tunnels: SmallVec<TunnelEndpoint, 4> = self.tunnels().collect();
        self.revise(attributes, SnapshotContent { pool, tunnels: &tunnels, inside_address: self.inside_address() })
    }

    #[inline]
    fn build<'a>(id: u64, values: impl Iterator<Item = (usize, &'a str)>, content: SnapshotContent) -> Self {
        let SnapshotContent { pool, tunnels, inside_address } = content;
        let mut bytes = SmallVec::new();
        match inside_address {
            Some(address) => {
                encode_row(&TunnelEndpoint { address, teid: 0, bearer: 0, is_at_gateway: false }, &mut bytes)
            }
            None => tunnels.iter().take(MAX_TUNNELS).for_each(|tunnel| encode_row(tunnel, &mut bytes)),
        }
        let (row_count, mut attribute_mask) = ((bytes.len() / size_of::<Row>()) as u8, 0);
        for (index, value) in values {
            match value.len() {
                length @ 1..LONG_LENGTH => bytes.push(length as u8),
                length @ LONG_LENGTH..=MAX_ATTRIBUTE_BYTES => {
                    bytes.extend([(length >> 8 | LONG_LENGTH) as u8, length as u8])
                }
                _ => continue,
            }
            bytes.extend_from_slice_copy(value.as_bytes());
            attribute_mask |= 1 << index;
        }
        let header = Header {
            id,
            pool,
            expiry: AtomicTimestamp::new(Timestamp::MAX),
            access_link: AtomicU32::new(0),
            traffic_seconds: AtomicU32::new(0),
            attribute_mask,
            row_count,
            is_translation: inside_address.is_some(),
        };
        Self(ThinArc::from_header_and_slice(header, &bytes))
    }

    #[inline]
    fn header(&self) -> &Header {
        &self.0.header.header
    }

    #[inline]
    fn split_rows(&self) -> (&[Row], &[u8]) {
        let (rows, values) = self.0.slice.split_at(usize::from(self.header().row_count) * size_of::<Row>());
        (rows.as_chunks().0, values)
    }

    /// Equal for two snapshots of one session with the same attributes.
    #[inline]
    pub fn id(&self) -> u64 {
        self.header().id
    }

    /// Equal for all snapshots of one session. Sessions are numbered from 1, in order of opening.
    #[inline]
    pub fn serial(&self) -> u64 {
        self.id() >> REVISION_BITS
    }

    #[inline]
    pub fn prefetch(&self) {
        tapline_net::cache::prefetch_lines(self.0.heap_ptr(), 3);
    }

    /// Yields each value with the index of its attribute, in order.
    #[inline(always)]
    #[allow(unsafe_code, reason = "validating the text again for each record would cost as much as the look-up")]
    fn values(&self) -> impl Iterator<Item = (usize, &str)> {
        let mut bytes = self.split_rows().1;
        iterate_bits(self.header().attribute_mask).map_while(move |index| {
            let mut length = usize::from(*bytes.split_off_first()?);
            if length >= LONG_LENGTH {
                length = (length - LONG_LENGTH) << 8 | usize::from(*bytes.split_off_first()?);
            }
            let value = bytes.split_off(..length)?;
            // SAFETY: for each bit of the mask, `build` wrote a length and then a complete `str` of that length.
            Some((index, unsafe { str::from_utf8_unchecked(value) }))
        })
    }

    #[inline]
    pub fn attributes(&self) -> Attributes<'_> {
        let mut attributes = Attributes::default();
        self.values().for_each(|(index, value)| attributes.0[index] = value);
        attributes
    }

    #[inline]
    fn has_attribute(&self, attribute: Attribute) -> bool {
        self.header().attribute_mask & 1 << attribute as u8 != 0
    }

    #[inline]
    pub fn get_attribute(&self, attribute: Attribute) -> Option<&str> {
        let mut values = self.has_attribute(attribute).then(|| self.values())?;
        values.find(|&(index, _)| index == attribute as usize).map(|(_, value)| value)
    }

    #[inline]
    pub fn session_id(&self) -> &str {
        self.get_attribute(Attribute::SessionId).unwrap_or_default()
    }

    #[inline]
    pub fn has_name(&self) -> bool {
        NAME_ATTRIBUTES.into_iter().any(|attribute| self.has_attribute(attribute))
    }

    /// Whether every attribute of `identity` has the same value here.
    pub fn contains(&self, identity: &Identity) -> bool {
        let (mut values, mask) = (self.values(), self.header().attribute_mask);
        identity.iterate_values().all(|(index, new)| match mask >> index & 1 {
            0 => new.is_empty(),
            _ => values.find(|&(other, _)| other == index).is_some_and(|(_, value)| value == new),
        })
    }

    /// Whether `identity` names another subscriber.
    pub fn conflicts_with(&self, identity: &Identity) -> bool {
        let attribute = if self.has_attribute(Attribute::Imsi) { Attribute::Imsi } else { Attribute::UserName };
        is_other_account(self.get_attribute(attribute).unwrap_or_default(), identity[attribute].as_deref())
    }

    #[inline]
    pub fn pool(&self) -> &Arc<AddressPool> {
        &self.header().pool
    }

    #[inline]
    pub fn nas(&self) -> &Nas {
        &self.pool().nas
    }

    #[inline]
    fn decode_rows(mut rows: &[Row]) -> impl Iterator<Item = TunnelEndpoint> {
        std::iter::from_fn(move || {
            let &[flags, a, b, c, d, ref ipv4 @ ..] = rows.split_off_first()?;
            let address = match flags & IPV6_FLAG {
                0 => IpAddr::from(*ipv4),
                _ => IpAddr::from(*rows.split_off(..2)?.as_flattened().first_chunk::<16>()?),
            };
            let teid = u32::from_ne_bytes([a, b, c, d]);
            Some(TunnelEndpoint {
                address,
                teid,
                bearer: flags & BEARER_MASK,
                is_at_gateway: flags & AT_GATEWAY_FLAG != 0,
            })
        })
    }

    #[inline]
    pub fn tunnels(&self) -> impl Iterator<Item = TunnelEndpoint> {
        Self::decode_rows(if self.header().is_translation { &[] } else { self.split_rows().0 })
    }

    /// Whether one of `tunnels` is an endpoint at this session's gateway.
    pub fn shares_uplink(&self, mut tunnels: impl Iterator<Item = TunnelEndpoint>) -> bool {
        tunnels.any(|theirs| {
            self.tunnels().any(|ours| ours.is_at_gateway && TunnelEndpoint { bearer: ours.bearer, ..theirs } == ours)
        })
    }

    /// For a translator's session, the address whose subscriber its port blocks belong to.
    #[inline]
    pub fn inside_address(&self) -> Option<IpAddr> {
        let rows = self.header().is_translation.then(|| self.split_rows().0)?;
        Some(Self::decode_rows(rows).next()?.address)
    }

    /// From this time on, the session's bindings apply only to traffic in its own tunnel or access link.
    #[inline]
    pub fn expiry(&self) -> Timestamp {
        self.header().expiry.load()
    }

    pub fn set_expiry(&self, expiry: Timestamp) {
        self.header().expiry.store(expiry);
    }

    #[inline]
    pub fn access_link(&self) -> u32 {
        self.header().access_link.load(Relaxed)
    }

    pub fn traffic_time(&self) -> Timestamp {
        Timestamp::from_secs(self.header().traffic_seconds.load(Relaxed).into())
    }

    /// Sets the access link unless one is known, and advances the traffic time. Any thread may call it.
    pub fn merge_traffic(&self, access_link: u32, time: Timestamp) {
        _ = self.header().access_link.compare_exchange(0, access_link, Relaxed, Relaxed);
        let seconds = u32::try_from(time.since(Timestamp::ZERO).as_secs()).unwrap_or(u32::MAX);
        self.header().traffic_seconds.fetch_max(seconds, Relaxed);
    }

    /// Whether traffic at `time` would advance the traffic time by more than its resolution.
    #[inline]
    pub fn is_traffic_time_stale(&self, time: Timestamp) -> bool {
        self.traffic_time() + TRAFFIC_RESOLUTION <= time
    }

    /// Whether both are one session, have one subscriber, or are linked by their NAS.
    pub fn is_same_subscriber(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.attributes(), other.attributes());
        let is_equal = |ours: &str, theirs: &str| !ours.is_empty() && ours == theirs;
        let shares = |attribute| is_equal(ours.get(attribute), theirs.get(attribute));
        self.serial() == other.serial()
            || is_equal(ours.subscriber(), theirs.subscriber())
            || (shares(Attribute::MultiSessionId) && self.nas().index == other.nas().index)
            // A proxy that rewrites the NAS's name leaves the session id.
            || (shares(Attribute::SessionId) && crate::identity::is_same_account(ours.subscriber(), theirs.subscriber()))
    }

    /// Sets the record's `subscriber`, `msisdn`, `imsi`, `imei`, `cell` and `nas`.
    #[inline]
    pub fn fill_record<'a>(&'a self, record: &mut Record<'a>) {
        let mut values = [None; Attribute::Name as usize + 1];
        for (index, value) in self.values().take_while(|&(index, _)| index <= Attribute::Name as usize) {
            values[index] = Some(value);
        }
        let get = |attribute: Attribute| values[attribute as usize];
        record.subscriber = NAME_ATTRIBUTES.into_iter().find_map(get);
        (record.imsi, record.msisdn) = (get(Attribute::Imsi), get(Attribute::Msisdn));
        (record.imei, record.cell) = (get(Attribute::Imei), get(Attribute::Cell));
        record.nas = Some(&*self.nas().label).filter(|label| !label.is_empty());
    }
}
