//! Credit-Control messages (RFC 6733, RFC 8506) on Gx (TS 29.212) and Gy (TS 32.299).

use std::net::{IpAddr, Ipv4Addr};

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::signalling::exchange::ExchangeMessage;
use crate::signalling::wire::{compute_fingerprint, parse_address, read_uint};
use crate::signalling::{mobile, radius};
use crate::update::Event;
use crate::{AddressAssignment, AddressClass, Attribute, Identity, Outcome};

pub(super) const VERSION: u8 = 1;
pub(super) const HEADER_LENGTH: usize = 20;
const REQUEST_FLAG: u8 = 0x80;
const VENDOR_FLAG: u8 = 0x80;
const CREDIT_CONTROL: u64 = 272;
const GY: u64 = 4;
const GX: u64 = 16_777_238;

/// A vendor and a code.
type AvpType = (u32, u32);
const FRAMED_IP_ADDRESS: AvpType = (0, 8);
const CALLED_STATION_ID: AvpType = (0, 30);
const FRAMED_IPV6_PREFIX: AvpType = (0, 97);
const SESSION_ID: AvpType = (0, 263);
const ORIGIN_HOST: AvpType = (0, 264);
const RESULT_CODE: AvpType = (0, 268);
const ORIGIN_STATE_ID: AvpType = (0, 278);
const EXPERIMENTAL_RESULT: AvpType = (0, 297);
const EXPERIMENTAL_RESULT_CODE: AvpType = (0, 298);
const CC_REQUEST_TYPE: AvpType = (0, 416);
const SUBSCRIPTION_ID: AvpType = (0, 443);
const SUBSCRIPTION_ID_DATA: AvpType = (0, 444);
const SUBSCRIPTION_ID_TYPE: AvpType = (0, 450);
const USER_EQUIPMENT_INFO: AvpType = (0, 458);
const USER_EQUIPMENT_INFO_TYPE: AvpType = (0, 459);
const USER_EQUIPMENT_INFO_VALUE: AvpType = (0, 460);
const USER_EQUIPMENT_INFO_EXTENSION: AvpType = (0, 653);
const USER_EQUIPMENT_INFO_IMEISV: AvpType = (0, 654);
const USER_EQUIPMENT_INFO_IMEI: AvpType = (0, 658);
const THREE_GPP: u32 = 10415;
const THREE_GPP_IMSI: AvpType = (THREE_GPP, 1);
const THREE_GPP_USER_LOCATION_INFO: AvpType = (THREE_GPP, 22);
const SERVICE_INFORMATION: AvpType = (THREE_GPP, 873);
const PS_INFORMATION: AvpType = (THREE_GPP, 874);
const EVENT_TRIGGER: AvpType = (THREE_GPP, 1006);
const PDP_ADDRESS: AvpType = (THREE_GPP, 1227);
const PDP_ADDRESS_PREFIX_LENGTH: AvpType = (THREE_GPP, 2606);

const UNKNOWN_SESSION_ID: u64 = 5002;
const UE_IP_ADDRESS_RELEASE: u64 = 19;
/// PS-Information is inside Service-Information.
const MAX_GROUP_DEPTH: u8 = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Message {
    pub is_response: bool,
    /// Whether it is of Gx. If not, it is of Gy.
    pub is_policy_control: bool,
    /// The hop-by-hop and end-to-end identifiers.
    pub identifiers: u64,
    pub event: Option<Event>,
    pub is_accepted: bool,
    pub is_session_missing: bool,
    pub session_id: CompactString,
    pub origin_host: Option<CompactString>,
    pub origin_state: Option<u32>,
    pub identity: Identity,
    pub apn: Option<CompactString>,
    pub assignments: SmallVec<AddressAssignment, 2>,
    /// Whether `assignments` are addresses that the UE no longer has.
    pub releases_addresses: bool,
    pdp_prefix: (Option<IpAddr>, Option<u8>),
}

impl ExchangeMessage for Message {
    /// The identifiers and a hash of the Session-Id. It has no address, since SCTP may answer on another path.
    type Key = (u64, u32);

    fn is_response(&self) -> bool {
        self.is_response
    }

    /// An error from one server may be followed by the answer of another.
    fn fingerprint(&self) -> u32 {
        1 + u32::from(self.is_accepted)
    }

    fn is_unconditional(&self) -> bool {
        self.event == Some(Event::Stop)
    }
}

/// Visits the type and data of each AVP. Returns `None` if one does not fit.
fn visit_avps<'a>(mut avps: &'a [u8], mut visit: impl FnMut(AvpType, &'a [u8]) -> Option<()>) -> Option<()> {
    while !avps.is_empty() {
        let header = avps.get(..8)?;
        let length = read_uint(&header[5..]) as usize;
        let (vendor, data) = avps.get(8..length)?.split_at_checked(if header[4] & VENDOR_FLAG == 0 { 0 } else { 4 })?;
        visit((read_uint(vendor) as u32, read_uint(&header[..4]) as u32), data)?;
        avps = avps.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(())
}

fn find_avp(group: &[u8], expected: AvpType) -> Option<&[u8]> {
    let mut found = None;
    visit_avps(group, |avp_type, data| {
        found = found.or((avp_type == expected).then_some(data));
        Some(())
    })?;
    found
}

impl Message {
    pub fn parse(payload: &[u8]) -> Result<Self, Outcome> {
        let header = payload.get(..HEADER_LENGTH).filter(|header| header[0] == VERSION).ok_or(Outcome::Irrelevant)?;
        let (CREDIT_CONTROL, application @ (GX | GY)) = (read_uint(&header[5..8]), read_uint(&header[8..12])) else {
            return Err(Outcome::Irrelevant);
        };
        let mut message = Self {
            is_response: header[4] & REQUEST_FLAG == 0,
            is_policy_control: application == GX,
            identifiers: read_uint(&header[12..]),
            ..Self::default()
        };
        let avps = payload.get(HEADER_LENGTH..read_uint(&header[1..4]) as usize);
        avps.and_then(|avps| message.add_avps(avps, 0)).ok_or(Outcome::Malformed)?;
        if let (Some(address), prefix_length) = message.pdp_prefix {
            message.assignments.extend(mobile::assign_prefix(address, prefix_length.unwrap_or(64)));
        }
        if message.session_id.is_empty() { Err(Outcome::Malformed) } else { Ok(message) }
    }

    pub fn compute_key(&self) -> <Self as ExchangeMessage>::Key {
        (self.identifiers, compute_fingerprint(self.session_id.as_bytes()))
    }

    fn add_avps(&mut self, avps: &[u8], depth: u8) -> Option<()> {
        visit_avps(avps, |avp_type, data| match avp_type {
            SERVICE_INFORMATION | PS_INFORMATION | EXPERIMENTAL_RESULT | USER_EQUIPMENT_INFO_EXTENSION
                if depth < MAX_GROUP_DEPTH =>
            {
                self.add_avps(data, depth + 1)
            }
            _ => {
                self.add_avp(avp_type, data);
                Some(())
            }
        })
    }

    fn add_avp(&mut self, avp_type: AvpType, data: &[u8]) {
        match avp_type {
            SESSION_ID => self.session_id = radius::parse_text(data).unwrap_or_default(),
            ORIGIN_HOST => self.origin_host = radius::parse_text(data),
            ORIGIN_STATE_ID => self.origin_state = Some(read_uint(data) as u32).filter(|&state| state != 0),
            RESULT_CODE | EXPERIMENTAL_RESULT_CODE => {
                self.is_accepted = (2000..3000).contains(&read_uint(data));
                self.is_session_missing = (avp_type, read_uint(data)) == (RESULT_CODE, UNKNOWN_SESSION_ID);
            }
            CC_REQUEST_TYPE => {
                self.event =
                    [Event::Start, Event::Interim, Event::Stop].get(read_uint(data).wrapping_sub(1) as usize).copied()
            }
            SUBSCRIPTION_ID => _ = self.add_subscription_id(data),
            THREE_GPP_IMSI => self.identity[Attribute::Imsi] = mobile::parse_digits(data),
            USER_EQUIPMENT_INFO if find_avp(data, USER_EQUIPMENT_INFO_TYPE).map(read_uint) == Some(0) => {
                self.identity[Attribute::Imei] = find_avp(data, USER_EQUIPMENT_INFO_VALUE).and_then(parse_imei)
            }
            USER_EQUIPMENT_INFO_IMEISV | USER_EQUIPMENT_INFO_IMEI => self.identity[Attribute::Imei] = parse_imei(data),
            THREE_GPP_USER_LOCATION_INFO => self.identity[Attribute::Cell] = Some(mobile::decode_location(data)),
            CALLED_STATION_ID => self.apn = radius::parse_text(data).map(|apn| mobile::normalize_apn(&apn)),
            FRAMED_IP_ADDRESS => self.assignments.extend(parse_framed_address(data).and_then(mobile::assign_address)),
            FRAMED_IPV6_PREFIX => {
                self.assignments.extend(radius::parse_prefix(AddressClass::Ipv6Prefix, data).and_then(widen_to_link))
            }
            // Two bytes give the address family.
            PDP_ADDRESS => match data.get(2..).and_then(parse_address) {
                Some(address @ IpAddr::V6(_)) => self.pdp_prefix.0 = Some(address),
                address => self.assignments.extend(address.and_then(mobile::assign_address)),
            },
            PDP_ADDRESS_PREFIX_LENGTH => self.pdp_prefix.1 = read_uint(data).try_into().ok(),
            EVENT_TRIGGER => self.releases_addresses |= read_uint(data) == UE_IP_ADDRESS_RELEASE,
            _ => {}
        }
    }

    /// RFC 8506 section 8.47.
    fn add_subscription_id(&mut self, group: &[u8]) -> Option<()> {
        let data = find_avp(group, SUBSCRIPTION_ID_DATA)?;
        let (attribute, value) = match read_uint(find_avp(group, SUBSCRIPTION_ID_TYPE)?) {
            0 => (Attribute::Msisdn, mobile::parse_digits(data)),
            1 => (Attribute::Imsi, mobile::parse_digits(data)),
            3 => (Attribute::UserName, radius::parse_text(data)),
            _ => return None,
        };
        self.identity[attribute] = Some(value?);
        Some(())
    }
}

/// Some gateways send the UE's complete address, although it has the /64.
fn widen_to_link(prefix: AddressAssignment) -> Option<AddressAssignment> {
    mobile::assign_prefix(prefix.address, prefix.prefix_length.min(64))
}

/// Four bytes, as RFC 7155 specifies, or with the address family of the Address type, or as text.
fn parse_framed_address(data: &[u8]) -> Option<IpAddr> {
    match *data {
        [a, b, c, d] | [0, 1, a, b, c, d] => Some([a, b, c, d].into()),
        _ => str::from_utf8(data).ok()?.parse::<Ipv4Addr>().ok().map(IpAddr::V4),
    }
}

/// Gateways send an IMEI as packed digits, as text, or with the value of one digit in each byte.
fn parse_imei(data: &[u8]) -> Option<CompactString> {
    if data.len() == 8 {
        return mobile::decode_tbcd(data);
    }
    let text: SmallVec<u8, 16> = data.iter().map(|&byte| if byte < 10 { b'0' + byte } else { byte }).collect();
    mobile::parse_digits(&text)
}
