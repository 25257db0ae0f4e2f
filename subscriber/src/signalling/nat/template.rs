//! Templates of NetFlow v9 (RFC 3954 section 5.2) and IPFIX (RFC 7011 section 3.4), and the records that they describe.

use std::net::{IpAddr, Ipv4Addr};

const ENTERPRISE_BIT: u16 = 0x8000;
const VARIABLE_LENGTH: u16 = 0xffff;
/// In place of a variable length, it means that two more bytes hold the length (RFC 7011 section 7).
const LONG_LENGTH_MARKER: u8 = 255;
/// Several times the largest template of any known exporter.
const MAX_FIELD_COUNT: u16 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Version {
    NetflowV9,
    Ipfix,
}

macro_rules! elements {
    ($($name:ident = $id:literal,)*) => {
        /// The information elements that are read, named as in IANA's IPFIX registry.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Element {
            $($name,)*
        }

        impl Element {
            const COUNT: usize = [$($id,)*].len();

            fn from_id(id: u16) -> Option<Self> {
                match id {
                    $($id => Some(Self::$name),)*
                    _ => None,
                }
            }

            fn to_id(self) -> u16 {
                [$($id,)*][self as usize]
            }
        }
    };
}

elements! {
    ProtocolIdentifier = 4,
    SourceTransportPort = 7,
    SourceIpv4Address = 8,
    DestinationTransportPort = 11,
    DestinationIpv4Address = 12,
    FlowEndSysUpTime = 21,
    FlowStartSysUpTime = 22,
    SourceIpv6Address = 27,
    FlowStartSeconds = 150,
    FlowEndSeconds = 151,
    FlowStartMilliseconds = 152,
    FlowEndMilliseconds = 153,
    SystemInitTimeMilliseconds = 160,
    PostNatSourceIpv4Address = 225,
    PostNatDestinationIpv4Address = 226,
    PostNaptSourceTransportPort = 227,
    PostNaptDestinationTransportPort = 228,
    NatEvent = 230,
    FirewallEvent = 233,
    ObservationTimeSeconds = 322,
    ObservationTimeMilliseconds = 323,
    PortRangeStart = 361,
    PortRangeEnd = 362,
    PortRangeStepSize = 363,
    PortRangeNumPorts = 364,
}

pub(super) fn read_u16(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?))
}

pub(super) fn read_u32(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

#[derive(Clone, Copy, Debug)]
struct Field {
    element: Option<Element>,
    length: u16,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Template {
    /// Empty if its records have no translated address, so that they are skipped unread.
    fields: Box<[Field]>,
    /// Fewer bytes at the end of a set are padding.
    min_record_length: usize,
}

impl Template {
    /// Consumes `field_count` field specifiers. Returns `None` if they are truncated, or describe an empty record.
    pub fn parse(bytes: &mut &[u8], field_count: u16, version: Version) -> Option<Self> {
        let parse_field = |_| {
            let (id, length) = (read_u16(bytes)?, read_u16(bytes)?);
            if version == Version::Ipfix && id & ENTERPRISE_BIT != 0 {
                read_u32(bytes)?;
            }
            Some(Field { element: Element::from_id(id), length })
        };
        let fields: Box<[Field]> = (0..field_count).map(parse_field).collect::<Option<_>>()?;
        if !fields.iter().any(|field| field.element == Some(Element::PostNatSourceIpv4Address)) {
            return Some(Self::default());
        }
        let get_min_length = |field: &Field| if field.length == VARIABLE_LENGTH { 1 } else { field.length.into() };
        let min_record_length: usize = fields.iter().map(get_min_length).sum();
        // Fields without bytes would make the work for a message unbounded by its length.
        (field_count <= MAX_FIELD_COUNT && min_record_length >= fields.len())
            .then_some(Self { fields, min_record_length })
    }

    /// Returns a field count and field specifiers that parse to this template. Fields that are not read get id 0.
    pub fn encode(&self) -> impl Iterator<Item = u16> {
        let specifiers = self.fields.iter().flat_map(|field| [field.element.map_or(0, Element::to_id), field.length]);
        [self.fields.len() as u16].into_iter().chain(specifiers)
    }

    pub fn has_translation(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Yields the records of a data set. `None` is a truncated record, and is the last item.
    pub fn read_records<'a>(&self, mut bytes: &'a [u8]) -> impl Iterator<Item = Option<DataRecord<'a>>> {
        std::iter::from_fn(move || {
            (self.has_translation() && bytes.len() >= self.min_record_length).then(|| {
                let record = self.read_record(&mut bytes);
                bytes = if record.is_some() { bytes } else { &[] };
                record
            })
        })
    }

    fn read_record<'a>(&self, bytes: &mut &'a [u8]) -> Option<DataRecord<'a>> {
        let mut record = DataRecord([&[]; Element::COUNT]);
        for field in &self.fields {
            let length = match field.length {
                VARIABLE_LENGTH => match *bytes.split_off_first()? {
                    LONG_LENGTH_MARKER => read_u16(bytes)?,
                    length => length.into(),
                },
                length => length,
            };
            let value = bytes.split_off(..usize::from(length))?;
            if let Some(element) = field.element {
                record.0[element as usize] = value;
            }
        }
        Some(record)
    }
}

/// The value of each [`Element`], which is empty if the record lacks it.
pub(super) struct DataRecord<'a>([&'a [u8]; Element::COUNT]);

impl DataRecord<'_> {
    /// Returns an unsigned integer, in any reduced-size encoding (RFC 7011 section 6.2).
    pub fn get_integer<T: TryFrom<u64>>(&self, element: Element) -> Option<T> {
        let bytes = Some(self.0[element as usize]).filter(|bytes| (1..=8).contains(&bytes.len()))?;
        bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)).try_into().ok()
    }

    /// This and the next return `None` for the unspecified address, with which exporters fill an unused field.
    pub fn get_ipv4(&self, element: Element) -> Option<Ipv4Addr> {
        <[u8; 4]>::try_from(self.0[element as usize]).ok().map(Ipv4Addr::from).filter(|it| !it.is_unspecified())
    }

    /// In NAT64 and DS-Lite the IPv6 source identifies the subscriber. DS-Lite's IPv4 source is any private address.
    pub fn get_inside_address(&self) -> Option<IpAddr> {
        let ipv6 = <[u8; 16]>::try_from(self.0[Element::SourceIpv6Address as usize]).ok().map(IpAddr::from);
        let ipv6 = ipv6.map(|address| address.to_canonical()).filter(|address| !address.is_unspecified());
        ipv6.or_else(|| self.get_ipv4(Element::SourceIpv4Address).map(IpAddr::from))
    }
}
