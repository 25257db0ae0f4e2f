//! GTPv2-C (TS 29.274).

use std::net::IpAddr;

use compact_str::CompactString;

use super::message::{Content, Message, Procedure};
use crate::signalling::mobile::{self, CellType};
use crate::signalling::wire::{compute_fingerprint, parse_address, read_uint, take_addresses};
use crate::update::TunnelEndpoint;
use crate::{Attribute, Outcome};

const PIGGYBACK_FLAG: u8 = 0x10;
const TEID_FLAG: u8 = 0x08;

const IMSI: u8 = 1;
const CAUSE: u8 = 2;
const APN: u8 = 71;
const BEARER_ID: u8 = 73;
const MEI: u8 = 75;
const MSISDN: u8 = 76;
const PDN_ADDRESS: u8 = 79;
const USER_LOCATION: u8 = 86;
const F_TEID: u8 = 87;
const BEARER_CONTEXT: u8 = 93;

pub(super) fn parse_datagram(payload: &[u8]) -> Result<Box<Message>, Outcome> {
    let (mut message, rest) = parse_message(payload)?;
    if payload[0] & PIGGYBACK_FLAG != 0 {
        message.piggybacked = parse_message(rest).ok().map(|(second, _)| second);
    }
    Ok(message)
}

fn parse_message(payload: &[u8]) -> Result<(Box<Message>, &[u8]), Outcome> {
    let &[flags, type_code, high, low] = payload.first_chunk().ok_or(Outcome::Irrelevant)?;
    let (procedure, request_type) = match type_code {
        // Create Session.
        32 | 33 => (Procedure::Create, 32),
        // Modify Bearer, Change Notification, Create Bearer, Update Bearer, Modify Access Bearers.
        34 | 35 => (Procedure::Modify, 34),
        38 | 39 => (Procedure::Modify, 38),
        95 | 96 => (Procedure::Modify, 95),
        97 | 98 => (Procedure::Modify, 97),
        211 | 212 => (Procedure::Modify, 211),
        // Delete Session, Delete Bearer.
        36 | 37 => (Procedure::Delete, 36),
        99 | 100 => (Procedure::Delete, 99),
        _ => return Err(Outcome::Irrelevant),
    };
    let length = 4 + usize::from(u16::from_be_bytes([high, low]));
    let split = payload.split_at_checked(length).filter(|_| flags & TEID_FLAG != 0 && length >= 12);
    let (bytes, rest) = split.ok_or(Outcome::Malformed)?;
    let mut message = Box::write(
        Box::new_uninit(),
        Message {
            version: 2,
            request_type,
            procedure,
            is_response: type_code != request_type,
            teid: read_uint(&bytes[4..8]),
            sequence: read_uint(&bytes[8..11]) as u32,
            fingerprint: compute_fingerprint(bytes),
            content: Content::default(),
            piggybacked: None,
        },
    );
    parse_content(&bytes[12..], type_code != request_type, procedure, &mut message.content)
        .ok_or(Outcome::Malformed)?;
    Ok((message, rest))
}

/// Visits each element's type, instance and value. `None` if one does not fit.
fn visit_elements(mut elements: &[u8], mut visit: impl FnMut(u8, u8, &[u8]) -> Option<()>) -> Option<()> {
    while !elements.is_empty() {
        let (&[type_code, high, low, instance], rest) = elements.split_first_chunk()?;
        let value;
        (value, elements) = rest.split_at_checked(u16::from_be_bytes([high, low]).into())?;
        visit(type_code, instance & 15, value)?;
    }
    Some(())
}

fn parse_content(elements: &[u8], is_response: bool, procedure: Procedure, content: &mut Content) -> Option<()> {
    visit_elements(elements, |type_code, instance, value| {
        match (type_code, instance) {
            (CAUSE, 0) => {
                (content.is_accepted, content.is_context_missing) = ((16..64).contains(value.first()?), value[0] == 64)
            }
            (IMSI, 0) => content.identity[Attribute::Imsi] = mobile::decode_tbcd(value),
            (MSISDN, 0) => content.identity[Attribute::Msisdn] = mobile::decode_tbcd(value),
            (MEI, 0) => content.identity[Attribute::Imei] = mobile::decode_tbcd(value),
            (APN, 0) => content.apn = Some(mobile::decode_apn(value)),
            (USER_LOCATION, 0) => content.identity[Attribute::Cell] = Some(parse_cell(value).unwrap_or_default()),
            (BEARER_ID, 0) => content.linked_bearer = Some(value.first()? & 15),
            (BEARER_ID, _) => content.bearers.push(value.first()? & 15),
            (PDN_ADDRESS, 0) => {
                // After the type, IPv6 has a prefix length and comes before IPv4 (section 8.14).
                let addresses = match value.first()? & 7 {
                    1 => [value.get(1..5), None],
                    2 => [None, value.get(2..18)],
                    3 => [value.get(18..22), value.get(2..18)],
                    _ => [None, None],
                };
                for bytes in addresses {
                    bytes.and_then(parse_address).into_iter().for_each(|address| content.add_address(address));
                }
            }
            (F_TEID, _) => {
                // On S5 the response has the PGW's alone, as instance 1.
                let (_, teid, [v4, v6]) = parse_f_teid(value)?;
                if instance == 0 || (instance == 1 && is_response && content.control.is_none()) {
                    content.control = Some((teid, v4.xor(v6)));
                }
            }
            (BEARER_CONTEXT, 0) => parse_bearer_context(value, procedure, content)?,
            _ => {}
        }
        Some(())
    })
}

fn parse_bearer_context(elements: &[u8], procedure: Procedure, content: &mut Content) -> Option<()> {
    let (mut bearer, first) = (0, content.tunnels.len());
    visit_elements(elements, |type_code, _, value| {
        match type_code {
            BEARER_ID => bearer = value.first()? & 15,
            F_TEID if procedure != Procedure::Delete => {
                let (interface, teid, addresses) = parse_f_teid(value)?;
                // Section 8.22: the SGW on S1-U, S12, S4 and S11-U, and the PGW on S5, S2b and S2a.
                let is_at_gateway = matches!(interface, 1 | 3 | 16 | 39 | 5 | 33 | 37);
                for address in addresses.iter().flatten() {
                    content.tunnels.push(TunnelEndpoint { address: *address, teid, bearer, is_at_gateway });
                }
            }
            _ => {}
        }
        Some(())
    })?;
    content.tunnels[first..].iter_mut().for_each(|tunnel| tunnel.bearer = bearer);
    content.bearers.push(bearer);
    Some(())
}

/// An F-TEID's interface type, TEID, and IPv4 and IPv6 addresses (section 8.22).
fn parse_f_teid(value: &[u8]) -> Option<(u8, u32, [Option<IpAddr>; 2])> {
    let (&flags, rest) = value.split_first()?;
    let (teid, mut rest) = rest.split_first_chunk()?;
    Some((flags & 0x3f, u32::from_be_bytes(*teid), take_addresses(&mut rest, flags & 0x80 != 0, flags & 0x40 != 0)?))
}

/// The most exact cell in a User Location Information element (section 8.21).
fn parse_cell(value: &[u8]) -> Option<CompactString> {
    // CGI, SAI, RAI, TAI and ECGI follow in this order, each if its flag is set.
    const LENGTHS: [usize; 5] = [7, 7, 7, 5, 7];
    let (&flags, fields) = value.split_first()?;
    let is_present = |field: &usize| flags >> field & 1 == 1;
    let (field, cell_type) = [(4, CellType::Ecgi), (0, CellType::Cgi), (1, CellType::Sai)]
        .into_iter()
        .find(|(field, _)| is_present(field))?;
    cell_type.format_cell(fields.get((0..field).filter(is_present).map(|field| LENGTHS[field]).sum::<usize>()..)?)
}
