//! The information elements of a data record. One list gives both a template and the encoding of its records.

use tapline_record::Field;

/// The source of an element's value. A pair of fields is for the directions up and down.
#[derive(Clone, Copy)]
pub(super) enum ElementValue {
    StartMillis,
    EndMillis,
    SourceAddress,
    DestinationAddress,
    SourcePort,
    DestinationPort,
    Protocol,
    /// 0 (ingress) for up and 1 (egress) for down, as on an interface that faces the subscriber.
    Direction,
    /// Zero where there is no field or it has no value.
    Number([Option<Field>; 2]),
    Text(Field),
}

#[derive(Clone, Copy)]
pub(super) struct Element {
    id: u16,
    /// `None` for an element in IANA's registry.
    enterprise: Option<u32>,
    pub len: u16,
    pub source: ElementValue,
}

const VARIABLE_LEN: u16 = u16::MAX;
const ENTERPRISE_BIT: u16 = 0x8000;

/// The discriminant is the template id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Ipv4 = 256,
    Ipv6 = 257,
}

const fn select_by_direction(up: Field, down: Field) -> ElementValue {
    ElementValue::Number([Some(up), Some(down)])
}

const fn select_number(field: Field) -> ElementValue {
    select_by_direction(field, field)
}

/// Elements of IANA's registry, after the addresses: id, length and source.
const STANDARD_ELEMENTS: [(u16, u16, ElementValue); 18] = [
    (7, 2, ElementValue::SourcePort),                                  // sourceTransportPort
    (11, 2, ElementValue::DestinationPort),                            // destinationTransportPort
    (4, 1, ElementValue::Protocol),                                    // protocolIdentifier
    (6, 1, select_number(Field::TcpFlags)),                            // tcpControlBits, in reduced size
    (61, 1, ElementValue::Direction),                                  // flowDirection
    (152, 8, ElementValue::StartMillis),                               // flowStartMilliseconds
    (153, 8, ElementValue::EndMillis),                                 // flowEndMilliseconds
    (1, 8, select_by_direction(Field::BytesUp, Field::BytesDown)),     // octetDeltaCount
    (2, 4, select_by_direction(Field::PacketsUp, Field::PacketsDown)), // packetDeltaCount, in reduced size
    (16, 4, ElementValue::Number([None, Some(Field::RemoteAsn)])),     // bgpSourceAsNumber
    (17, 4, ElementValue::Number([Some(Field::RemoteAsn), None])),     // bgpDestinationAsNumber
    (371, VARIABLE_LEN, ElementValue::Text(Field::Subscriber)),        // userName
    (455, VARIABLE_LEN, ElementValue::Text(Field::Imsi)),              // mobileIMSI
    (456, VARIABLE_LEN, ElementValue::Text(Field::Msisdn)),            // mobileMSISDN
    (96, VARIABLE_LEN, ElementValue::Text(Field::Application)),        // applicationName
    (372, VARIABLE_LEN, ElementValue::Text(Field::Category)),          // applicationCategoryName
    (374, VARIABLE_LEN, ElementValue::Text(Field::Service)),           // applicationGroupName
    (460, VARIABLE_LEN, ElementValue::Text(Field::Host)),              // httpRequestHost
];

/// The fields that have no standard element. An element's id is the protobuf number of its first field.
const ENTERPRISE_NUMBERS: [(u16, Field, Field); 7] = [
    (4, Field::AccessRttUs, Field::AccessRttUs),
    (4, Field::AccessRttMinUs, Field::AccessRttMinUs),
    (4, Field::RemoteRttUs, Field::RemoteRttUs),
    (4, Field::RemoteRttMinUs, Field::RemoteRttMinUs),
    (4, Field::RetransmissionsUp, Field::RetransmissionsDown),
    (4, Field::SequenceGapsUp, Field::SequenceGapsDown),
    (8, Field::PeakBpsUp, Field::PeakBpsDown),
];
const ENTERPRISE_TEXTS: [Field; 10] = [
    Field::Imei,
    Field::Cell,
    Field::Nas,
    Field::Domain,
    Field::Terminal,
    Field::Region,
    Field::UnconfirmedSubscriber,
    Field::ResolvedHost,
    Field::RemoteNetwork,
    Field::RemoteCountry,
];

/// Returns the elements of a template, which include those of `enterprise` if that is given.
pub(super) fn list_elements(family: Family, enterprise: Option<u32>) -> Vec<Element> {
    let addresses = match family {
        // sourceIPv4Address, destinationIPv4Address, and the same for IPv6
        Family::Ipv4 => [(8, 4, ElementValue::SourceAddress), (12, 4, ElementValue::DestinationAddress)],
        Family::Ipv6 => [(27, 16, ElementValue::SourceAddress), (28, 16, ElementValue::DestinationAddress)],
    };
    let standard = addresses.into_iter().chain(STANDARD_ELEMENTS);
    let mut elements = Vec::from_iter(standard.map(|(id, len, source)| Element { id, enterprise: None, len, source }));
    if enterprise.is_some() {
        let numbers = ENTERPRISE_NUMBERS.map(|(len, up, down)| (up, len, select_by_direction(up, down)));
        let texts = ENTERPRISE_TEXTS.map(|field| (field, VARIABLE_LEN, ElementValue::Text(field)));
        let sources = numbers.into_iter().chain(texts);
        elements.extend(sources.map(|(field, len, source)| Element { id: field as u16, enterprise, len, source }));
    }
    elements
}

/// Returns the template records of both families (RFC 7011 section 3.4.1).
pub(super) fn encode_templates(enterprise: Option<u32>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for family in [Family::Ipv4, Family::Ipv6] {
        let elements = list_elements(family, enterprise);
        bytes.extend([family as u16, elements.len() as u16].into_iter().flat_map(u16::to_be_bytes));
        for Element { id, enterprise, len, .. } in elements {
            let id = if enterprise.is_some() { id | ENTERPRISE_BIT } else { id };
            bytes.extend([id, len].into_iter().flat_map(u16::to_be_bytes));
            bytes.extend(enterprise.into_iter().flat_map(u32::to_be_bytes));
        }
    }
    bytes
}
