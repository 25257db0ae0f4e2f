//! DNS messages (RFC 1035 section 4).

use std::cell::Cell;
use std::io::Write;
use std::net::IpAddr;

use tapline_record::Field;

use crate::app::cursor::Cursor;
use crate::fields::{BufferPool, FieldBuffer, append_list_item};

pub(super) const PORT: u16 = 53;
pub(super) const HEADER_LEN: usize = 12;
const FLAG_RESPONSE: u8 = 0x80;
/// The offset of the byte whose low four bits are the response code.
const RCODE_OFFSET: usize = 3;
/// The offset of the four section counts.
const COUNTS_OFFSET: usize = 4;
const QUESTION_SECTION: usize = 0;
const ANSWER_SECTION: usize = 1;
/// The type and class that follow a question's name.
const QUESTION_TAIL_LEN: usize = 4;
/// A label length from this value on begins a compression pointer.
const POINTER_TAG: usize = 0xc0;
const POINTER_OFFSET_MASK: usize = 0x3fff;

const TYPE_A: usize = 1;
const TYPE_NS: usize = 2;
const TYPE_CNAME: usize = 5;
const TYPE_PTR: usize = 12;
const TYPE_MX: usize = 15;
const TYPE_AAAA: usize = 28;
const TYPE_SRV: usize = 33;
const TYPE_DNAME: usize = 39;
const TYPE_OPT: u8 = 41;

const MAX_QUESTIONS: usize = 16;
const MAX_ANSWERS: usize = 64;
const MAX_NAME_LEN: usize = 255;

enum Answer {
    Address(IpAddr),
    Name { offset: usize },
}

/// A message with a plausible header.
pub(crate) struct Message<'a> {
    pub id: u16,
    pub is_response: bool,
    bytes: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let &[high, low, flags, ..] = bytes.first_chunk::<HEADER_LEN>()?;
        let message = Self { id: u16::from_be_bytes([high, low]), is_response: flags & FLAG_RESPONSE != 0, bytes };
        // The opcode is query, inverse query, status, notify or update, and every entry takes at least five bytes.
        let entries: usize = (0..4).map(|section| message.count_entries(section)).sum();
        (matches!(flags >> 3 & 15, 0..=2 | 4 | 5)
            && message.count_entries(QUESTION_SECTION) <= MAX_QUESTIONS
            && entries <= 65_535 / 5)
            .then_some(message)
    }

    fn count_entries(&self, section: usize) -> usize {
        usize::from(u16::from_be_bytes(self.bytes[COUNTS_OFFSET..].as_chunks().0[section]))
    }

    /// Returns the first question's name and type, or `None` if the question is invalid.
    pub fn build_query_fields(&self, buffers: &mut BufferPool) -> Option<FieldBuffer> {
        if self.count_entries(QUESTION_SECTION) == 0 {
            // RFC 7873 section 5.4: a query for a server cookie has an OPT record and no question.
            return self.bytes[HEADER_LEN..].starts_with(&[0, 0, TYPE_OPT]).then(FieldBuffer::default);
        }
        let query_type = Cell::new(None);
        let parse_question = |text: &mut Vec<u8>| {
            let end = self.append_name(HEADER_LEN, text)?;
            Cursor(self.bytes.get(end..end + QUESTION_TAIL_LEN)?).read_uint::<2>()
        };
        let append_type = |text: &mut Vec<u8>| {
            if let Some(code) = query_type.get() {
                append_mnemonic(get_type_name(code), "TYPE", code, text);
            }
        };
        let fields = FieldBuffer::new(
            buffers,
            [(Field::Host, &|text| query_type.set(parse_question(text))), (Field::QueryType, &append_type)],
        );
        query_type.get().map(|_| fields)
    }

    /// Whether the question, if the message has one, is for `host`.
    pub fn has_question_for(&self, host: &[u8], scratch: &mut Vec<u8>) -> bool {
        scratch.clear();
        self.count_entries(QUESTION_SECTION) == 0 || self.append_name(HEADER_LEN, scratch).is_none() || scratch == host
    }

    /// Returns the response code, and the addresses and names among the answers.
    pub fn build_response_fields(&self, buffers: &mut BufferPool) -> FieldBuffer {
        let code = usize::from(self.bytes[RCODE_OFFSET] & 0x0f);
        FieldBuffer::new(
            buffers,
            [
                (Field::Rcode, &|text| append_mnemonic(RCODES.get(code).copied(), "RCODE", code, text)),
                (Field::Answers, &|text| self.append_answers(text)),
            ],
        )
    }

    /// Returns the addresses among the answers.
    pub fn list_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.list_answers().filter_map(|answer| match answer {
            Answer::Address(address) => Some(address),
            Answer::Name { .. } => None,
        })
    }

    /// Returns the answers that are addresses or names, up to the first that is malformed.
    fn list_answers(&self) -> impl Iterator<Item = Answer> {
        let mut cursor = Cursor(&self.bytes[HEADER_LEN..]);
        let has_questions = (0..self.count_entries(QUESTION_SECTION))
            .all(|_| skip_name(&mut cursor).and_then(|()| cursor.read_bytes(QUESTION_TAIL_LEN)).is_some());
        let answer_count = if has_questions { self.count_entries(ANSWER_SECTION).min(MAX_ANSWERS) } else { 0 };
        let read_answer = move |_| {
            skip_name(&mut cursor)?;
            let (record_type, _class_and_ttl, data) =
                (cursor.read_uint::<2>()?, cursor.read_bytes(6)?, cursor.read_vector::<2>()?);
            let offset = self.bytes.len() - cursor.0.len() - data.len();
            Some(match (record_type, <[u8; 4]>::try_from(data), <[u8; 16]>::try_from(data)) {
                (TYPE_A, Ok(octets), _) => Some(Answer::Address(octets.into())),
                (TYPE_AAAA, _, Ok(octets)) => Some(Answer::Address(octets.into())),
                (TYPE_NS | TYPE_CNAME | TYPE_PTR | TYPE_DNAME, ..) => Some(Answer::Name { offset }),
                // The name follows a preference in MX, and a priority, weight and port in SRV.
                (TYPE_MX, ..) => Some(Answer::Name { offset: offset + 2 }),
                (TYPE_SRV, ..) => Some(Answer::Name { offset: offset + 6 }),
                _ => None,
            })
        };
        (0..answer_count).map_while(read_answer).flatten()
    }

    fn append_answers(&self, text: &mut Vec<u8>) {
        let start = text.len();
        for answer in self.list_answers() {
            let (before, mut is_valid) = (text.len(), true);
            append_list_item(text, start, |text| match answer {
                Answer::Address(address) => _ = write!(text, "{address}"),
                Answer::Name { offset } => is_valid = self.append_name(offset, text).is_some(),
            });
            if !is_valid {
                text.truncate(before);
            }
        }
    }

    /// Appends the name at `offset` in lower case, and returns the offset after it.
    fn append_name(&self, mut offset: usize, text: &mut Vec<u8>) -> Option<usize> {
        let (start, mut end) = (text.len(), None);
        // A name has at most 127 labels, and needs no more pointers than labels.
        for _ in 0..MAX_NAME_LEN {
            match usize::from(*self.bytes.get(offset)?) {
                0 if text.len() == start => text.push(b'.'),
                0 => _ = text.pop(),
                length @ 1..=63 if text.len() - start + length < MAX_NAME_LEN => {
                    text.extend(self.bytes.get(offset + 1..offset + 1 + length)?.iter().map(u8::to_ascii_lowercase));
                    text.push(b'.');
                    offset += 1 + length;
                    continue;
                }
                POINTER_TAG.. => {
                    end.get_or_insert(offset + 2);
                    offset = Cursor(&self.bytes[offset..]).read_uint::<2>()? & POINTER_OFFSET_MASK;
                    continue;
                }
                _ => return None,
            }
            return Some(end.unwrap_or(offset + 1));
        }
        None
    }
}

fn skip_name(cursor: &mut Cursor<'_>) -> Option<()> {
    loop {
        match cursor.read_uint::<1>()? {
            0 => return Some(()),
            POINTER_TAG.. => return cursor.read_bytes(1).map(drop),
            length => cursor.read_bytes(length)?,
        };
    }
}

/// A code without a mnemonic is written in the form of RFC 3597 section 5.
fn append_mnemonic(name: Option<&str>, prefix: &str, code: usize, text: &mut Vec<u8>) {
    match name {
        Some(name) => text.extend_from_slice(name.as_bytes()),
        None => _ = write!(text, "{prefix}{code}"),
    }
}

const RCODES: [&str; 11] = [
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET", "NXRRSET", "NOTAUTH",
    "NOTZONE",
];

fn get_type_name(record_type: usize) -> Option<&'static str> {
    Some(match record_type {
        1 => "A",
        2 => "NS",
        5 => "CNAME",
        6 => "SOA",
        10 => "NULL",
        12 => "PTR",
        13 => "HINFO",
        15 => "MX",
        16 => "TXT",
        28 => "AAAA",
        29 => "LOC",
        33 => "SRV",
        35 => "NAPTR",
        39 => "DNAME",
        43 => "DS",
        44 => "SSHFP",
        46 => "RRSIG",
        47 => "NSEC",
        48 => "DNSKEY",
        50 => "NSEC3",
        52 => "TLSA",
        64 => "SVCB",
        65 => "HTTPS",
        99 => "SPF",
        249 => "TKEY",
        251 => "IXFR",
        252 => "AXFR",
        255 => "ANY",
        256 => "URI",
        257 => "CAA",
        _ => return None,
    })
}
