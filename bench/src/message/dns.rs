//! DNS queries and responses (RFC 1035).

use std::net::IpAddr;
use std::ops::Range;

use super::{encode_labels, prefix_length};

pub const PORT: u16 = 53;

pub const A: u16 = 1;
pub const CNAME: u16 = 5;
pub const AAAA: u16 = 28;
pub const HTTPS: u16 = 65;

pub const NOERROR: u8 = 0;
pub const NXDOMAIN: u8 = 3;

const QUESTION_OFFSET: usize = 12;
const FLAGS: Range<usize> = 2..4;
const ANSWER_COUNT: Range<usize> = 6..8;
const RECURSION_DESIRED: u16 = 0x0100;
const COMPRESSION_POINTER: u16 = 0xc000;
const CLASS_IN: [u8; 2] = [0, 1];

/// A query for one name, with recursion desired.
pub fn query(id: u16, name: &str, query_type: u16) -> Vec<u8> {
    let header = [id, RECURSION_DESIRED, 1, 0, 0, 0].map(u16::to_be_bytes);
    [header.as_flattened(), &encode_labels(name), &[0], &query_type.to_be_bytes(), &CLASS_IN].concat()
}

/// The response to `query`. An answer that is not an address is a CNAME, and owns the answers after it.
pub fn response(query: &[u8], rcode: u8, answers: &[&str]) -> Vec<u8> {
    let mut message = query.to_vec();
    message[FLAGS].copy_from_slice(&[0x81, 0x80 | rcode]);
    message[ANSWER_COUNT].copy_from_slice(&(answers.len() as u16).to_be_bytes());
    let mut owner = QUESTION_OFFSET;
    for answer in answers {
        let (record_type, data) = match answer.parse() {
            Ok(IpAddr::V4(address)) => (A, address.octets().to_vec()),
            Ok(IpAddr::V6(address)) => (AAAA, address.octets().to_vec()),
            Err(_) => (CNAME, [encode_labels(answer), vec![0]].concat()),
        };
        let (pointer, time_to_live) = (COMPRESSION_POINTER | owner as u16, 300u32.to_be_bytes());
        message.extend([&pointer.to_be_bytes()[..], &record_type.to_be_bytes(), &CLASS_IN, &time_to_live].concat());
        if record_type == CNAME {
            owner = message.len() + 2;
        }
        message.extend(prefix_length(2, &data));
    }
    message
}

/// A message as TCP carries it.
pub fn over_tcp(message: &[u8]) -> Vec<u8> {
    prefix_length(2, message)
}
