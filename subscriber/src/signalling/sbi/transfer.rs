//! The multipart body of N1N2MessageTransfer: a NAS message for the UE, and an NGAP container for its base station.

use memchr::memmem;

use crate::AddressAssignment;
use crate::signalling::mobile;
use crate::signalling::wire::{parse_address, read_uint, take_addresses};
use crate::update::{IdentityReport, PoolName};

const SESSION_MANAGEMENT: u8 = 0x2e;
const ESTABLISHMENT_ACCEPT: u8 = 0xc2;

const DNN: u8 = 0x25;
const PDU_ADDRESS: u8 = 0x29;
const RQ_TIMER: u8 = 0x56;
const SM_CAUSE: u8 = 0x59;

/// id-UL-NGU-UP-TNLInformation (TS 38.413 section 9.4.7).
const UPLINK_TUNNEL: u64 = 139;

/// Returns `None` unless `body` has a PDU Session Establishment Accept.
pub(super) fn parse_body(body: &[u8], report: &mut IdentityReport) -> Option<()> {
    // The first delimiter gives the boundary, so the Content-Type, which HPACK may have elided, is not needed.
    let start = memmem::find(body, b"\n--")?;
    let delimiter = body[start..start + 1 + memchr::memchr(b'\n', &body[start + 1..])?].trim_ascii_end();
    let (mut part_start, mut has_accept) = (start, false);
    for part_end in memmem::find_iter(body, delimiter).skip(1) {
        let part = &body[std::mem::replace(&mut part_start, part_end)..part_end];
        let Some(offset) = memmem::find(part, b"\r\n\r\n") else { continue };
        let (headers, content) = (&part[..offset], &part[offset + 4..]);
        if let [SESSION_MANAGEMENT, _, _, ESTABLISHMENT_ACCEPT, _, elements @ ..] = content {
            has_accept = true;
            parse_accept(elements, report);
        } else if memmem::find(&headers.to_ascii_lowercase(), b"vnd.3gpp.ngap").is_some() {
            report.assignments.extend(find_uplink_tunnel(content).into_iter().flatten());
        }
    }
    has_accept.then_some(())
}

/// Removes a value whose length precedes it in `length_size` bytes.
fn take_value<'a>(bytes: &mut &'a [u8], length_size: usize) -> Option<&'a [u8]> {
    let length = read_uint(bytes.split_off(..length_size)?);
    bytes.split_off(..length as usize)
}

/// Reads the elements of TS 24.501 table 8.3.2.1.1, up to the first that does not fit.
fn parse_accept(mut elements: &[u8], report: &mut IdentityReport) -> Option<()> {
    let _qos_rules = take_value(&mut elements, 2)?;
    let _session_ambr = take_value(&mut elements, 1)?;
    loop {
        let element_id = *elements.split_off_first()?;
        // The identifier implies the format (TS 24.007 section 11.2.4).
        let value = match element_id {
            0x80.. => continue,
            RQ_TIMER | SM_CAUSE => elements.split_off(..1)?,
            0x70.. => take_value(&mut elements, 2)?,
            _ => take_value(&mut elements, 1)?,
        };
        match element_id {
            // For IPv6 it has only an interface identifier, before any IPv4 address (section 9.11.4.10).
            PDU_ADDRESS => {
                let ipv4 = match value.first()? & 7 {
                    1 => value.get(1..5),
                    3 => value.get(9..13),
                    _ => None,
                };
                report.assignments.extend(ipv4.and_then(parse_address).and_then(mobile::assign_address));
            }
            DNN => report.pool = PoolName::address_space(mobile::decode_apn(value)),
            _ => {}
        }
    }
}

/// Returns the UP function's tunnel in a PDU Session Resource Setup Request Transfer (TS 38.413 section 9.3.4.1), which is
/// in aligned PER. It identifies a session that has no IPv4 address.
fn find_uplink_tunnel(container: &[u8]) -> Option<impl Iterator<Item = AddressAssignment>> {
    let mut fields = container.get(3..)?;
    loop {
        // An id, a criticality and a length.
        let header = fields.split_off(..4)?;
        let length = match header[3] {
            short @ ..0x80 => usize::from(short),
            long => usize::from(long & 0x3f) << 8 | usize::from(*fields.split_off_first()?),
        };
        let mut value = fields.split_off(..length)?;
        if read_uint(&header[..2]) == UPLINK_TUNNEL {
            // After four bits of choice and presence flags comes the address length in bits, less one.
            let bit_count = (read_uint(value.split_off(..2)?) >> 4 & 0xff) + 1;
            let addresses = take_addresses(&mut value, matches!(bit_count, 32 | 160), matches!(bit_count, 128 | 160))?;
            let teid = u32::from_be_bytes(*value.first_chunk()?);
            return Some(
                addresses.into_iter().flatten().map(move |address| AddressAssignment::from_tunnel(address, teid)),
            );
        }
    }
}
