//! GTPv1-C (TS 29.060), and GTPv0 (GSM 09.60), which differs in its header and a few lengths.

use super::message::{Content, Message, Procedure};
use crate::signalling::mobile;
use crate::signalling::wire::{compute_fingerprint, parse_address, read_uint};
use crate::update::TunnelEndpoint;
use crate::{Attribute, Outcome};

const PROTOCOL_TYPE_FLAG: u8 = 0x10;
const EXTENSION_FLAG: u8 = 0x04;

const CAUSE: u8 = 1;
const IMSI: u8 = 2;
const TEID_DATA: u8 = 16;
const TEID_CONTROL: u8 = 17;
const TEARDOWN: u8 = 19;
const NSAPI: u8 = 20;
const END_USER_ADDRESS: u8 = 128;
const APN: u8 = 131;
const GSN_ADDRESS: u8 = 133;
const MSISDN: u8 = 134;
const USER_LOCATION: u8 = 152;
const IMEI: u8 = 154;

/// Elements below 128 do not state their length (TS 29.060 section 7.7).
fn get_fixed_length(type_code: u8, version: u8) -> Option<usize> {
    Some(match (type_code, version) {
        (6, 0) => 3,
        (16 | 17, 0) => 2,
        (1 | 8 | 11 | 13..=15 | 19..=21 | 23 | 24 | 29, _) => 1,
        (25..=28, _) => 2,
        (12, _) => 3,
        (4 | 5 | 16 | 17 | 127, _) => 4,
        (18, _) => 5,
        (3, _) => 6,
        (2, _) => 8,
        (22, _) => 9,
        (9, _) => 28,
        _ => return None,
    })
}

pub(super) fn parse_datagram(payload: &[u8]) -> Result<Message, Outcome> {
    let &[flags, type_code] = payload.first_chunk().ok_or(Outcome::Irrelevant)?;
    let procedure = match type_code {
        // Without the protocol type bit it is GTP', for charging.
        _ if flags & PROTOCOL_TYPE_FLAG == 0 => return Err(Outcome::Irrelevant),
        // Create PDP Context.
        16 | 17 => Procedure::Create,
        // Update PDP Context, and MS Info Change Notification.
        18 | 19 | 128 | 129 => Procedure::Modify,
        // Delete PDP Context.
        20 | 21 => Procedure::Delete,
        _ => return Err(Outcome::Irrelevant),
    };
    parse_message(payload, flags, type_code, procedure).ok_or(Outcome::Malformed)
}

fn parse_message(payload: &[u8], flags: u8, type_code: u8, mut procedure: Procedure) -> Option<Message> {
    let (version, length, is_response) = (flags >> 5, read_uint(payload.get(2..4)?) as usize, type_code & 1 == 1);
    let (teid, sequence, elements) = if version == 0 {
        (payload.get(12..20)?, &payload[4..6], payload.get(20..20 + length)?)
    } else {
        let mut rest = payload.get(12..8 + length)?;
        let mut next_extension = if flags & EXTENSION_FLAG == 0 { 0 } else { payload[11] };
        while next_extension != 0 {
            let (extension, tail) = rest.split_at_checked(usize::from(*rest.first()?) * 4)?;
            (next_extension, rest) = (*extension.last()?, tail);
        }
        (&payload[4..8], &payload[8..10], rest)
    };
    let mut content = parse_content(elements, version, is_response)?;
    if version == 0 {
        // The tunnel id is the IMSI, and the NSAPI in place of a sixteenth digit.
        let mut imsi: [u8; 8] = teid.try_into().ok()?;
        imsi[7] |= 0xf0;
        content = Content { control: None, tunnels: Default::default(), ..content };
        content.identity[Attribute::Imsi] = mobile::decode_tbcd(&imsi);
    }
    if procedure == Procedure::Create && content.linked_bearer.is_some() {
        procedure = Procedure::Modify;
    }
    Some(Message {
        version,
        request_type: type_code & !1,
        procedure,
        is_response,
        teid: read_uint(teid),
        sequence: read_uint(sequence) as u32,
        fingerprint: compute_fingerprint(payload),
        content,
        piggybacked: None,
    })
}

fn parse_content(mut elements: &[u8], version: u8, is_response: bool) -> Option<Content> {
    let mut content = Content::default();
    let (mut control, mut data, mut gsns) = (None, None, Vec::new());
    while let Some((&type_code, rest)) = elements.split_first() {
        let value;
        (value, elements) = match type_code {
            ..128 => rest.split_at_checked(get_fixed_length(type_code, version)?)?,
            _ => rest.get(2..)?.split_at_checked(read_uint(&rest[..2]) as usize)?,
        };
        match type_code {
            CAUSE => {
                (content.is_accepted, content.is_context_missing) = ((128..192).contains(&value[0]), value[0] == 192)
            }
            IMSI => content.identity[Attribute::Imsi] = mobile::decode_tbcd(value),
            TEID_DATA => data = Some(read_uint(value) as u32),
            TEID_CONTROL => control = Some(read_uint(value) as u32),
            TEARDOWN => content.is_teardown = value[0] & 1 == 1,
            NSAPI if content.bearers.is_empty() => content.bearers.push(value[0] & 15),
            NSAPI => content.linked_bearer = Some(value[0] & 15),
            END_USER_ADDRESS => {
                let addresses = value.get(2..).unwrap_or_default();
                let (first, second) = addresses.split_at(if addresses.len() == 20 { 4 } else { 0 });
                [first, second].into_iter().filter_map(parse_address).for_each(|address| content.add_address(address));
            }
            APN => content.apn = Some(mobile::decode_apn(value)),
            GSN_ADDRESS => gsns.push(parse_address(value)),
            // After a byte for the numbering plan.
            MSISDN => content.identity[Attribute::Msisdn] = value.get(1..).and_then(mobile::decode_tbcd),
            USER_LOCATION => content.identity[Attribute::Cell] = Some(mobile::decode_location(value)),
            IMEI => content.identity[Attribute::Imei] = mobile::decode_tbcd(value),
            _ => {}
        }
    }
    // The address for signalling comes first, then the one for user traffic.
    content.control = control.map(|teid| (teid, gsns.first().copied().flatten()));
    if let (Some(teid), Some(&Some(address))) = (data, gsns.get(1)) {
        let bearer = content.bearers.first().copied().unwrap_or(0);
        content.tunnels.push(TunnelEndpoint { address, teid, bearer, is_at_gateway: is_response });
    }
    Some(content)
}
