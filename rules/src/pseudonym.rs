//! Keyed hashes that replace subscribers' identifiers and addresses, according to each field's [`Privacy`] class.
//!
//! Stored records are joined by these values, so the derivation must never change: the key is the first half of the
//! SHA-256 of the secret, and a pseudonym is 96 bits of SipHash-2-4-128 over a tag byte and the value.

use std::fmt::Write;
use std::hash::Hasher;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use sha2::{Digest, Sha256};
use siphasher::sip128::{Hasher128, SipHasher24};
use tapline_record::{Field, List, Privacy, Record, Value};

use super::identifier_scan;

const MIN_SECRET_BYTES: usize = 16;
const MSISDN_SUFFIX_DIGITS: usize = 8;
const IMEI_DIGITS: usize = 14;
const HASH_BITS: u32 = 96;

/// Within ORCHIDv2 (RFC 7343), the block for hashes that are not routed, so that none is taken for a real address.
const ADDRESS_PREFIX: Ipv6Addr = Ipv6Addr::new(0x2001, 0x20, 0, 0, 0, 0, 0, 0);

pub(super) const IDENTIFIERS: [Field; count_fields(Privacy::Identifier)] = select_fields(Privacy::Identifier);
const FREE_TEXT: [Field; count_fields(Privacy::FreeText)] = select_fields(Privacy::FreeText);
const ENDPOINTS: [Field; count_fields(Privacy::EndpointAddress)] = select_fields(Privacy::EndpointAddress);
const ASSIGNED: [Field; count_fields(Privacy::AssignedAddresses)] = select_fields(Privacy::AssignedAddresses);

const fn count_fields(privacy: Privacy) -> usize {
    let (mut fields, mut count) = (Field::ALL, 0);
    while let [field, rest @ ..] = fields {
        (fields, count) = (rest, count + (field.privacy() as u8 == privacy as u8) as usize);
    }
    count
}

/// Returns the fields that the schema declares with `privacy`.
const fn select_fields<const N: usize>(privacy: Privacy) -> [Field; N] {
    let (mut fields, mut selected, mut count) = (Field::ALL, [Field::Type; N], 0);
    while let [field, rest @ ..] = fields {
        if field.privacy() as u8 == privacy as u8 {
            selected[count] = *field;
            count += 1;
        }
        fields = rest;
    }
    selected
}

const IDENTIFIER_TAG: u8 = b't';
const ADDRESS_TAG: u8 = b'a';

/// A shorter identifier occurs in text by chance, and replacing it there would reveal it.
const MIN_SCANNED_BYTES: usize = 6;

#[derive(Debug, thiserror::Error)]
#[error("the key has {0} characters and needs {MIN_SECRET_BYTES} or more; make one with `openssl rand -hex 32`")]
pub struct ShortKeyError(usize);

/// Probes with the same key give the same pseudonyms.
#[derive(Clone)]
pub struct PseudonymKey(SipHasher24);

impl PseudonymKey {
    /// From the content of a key file. A byte-order mark and white space around it do not count.
    pub fn new(secret: &[u8]) -> Result<Self, ShortKeyError> {
        let secret = secret.strip_prefix("\u{feff}".as_bytes()).unwrap_or(secret).trim_ascii();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(ShortKeyError(secret.len()));
        }
        let digest = Sha256::digest(secret);
        Ok(Self(SipHasher24::new_with_key(&std::array::from_fn(|index| digest[index]))))
    }

    fn hash(&self, tag: u8, value: &[u8]) -> u128 {
        let mut hasher = self.0;
        hasher.write_u8(tag);
        hasher.write(value);
        hasher.finish128().as_u128() >> (u128::BITS - HASH_BITS)
    }

    fn hash_address(&self, address: IpAddr) -> IpAddr {
        let hash = match address {
            IpAddr::V4(address) => self.hash(ADDRESS_TAG, &address.octets()),
            IpAddr::V6(address) => self.hash(ADDRESS_TAG, &address.octets()),
        };
        Ipv6Addr::from_bits(ADDRESS_PREFIX.to_bits() | hash).into()
    }

    /// The same in every field, so that `subscriber` still equals `imsi` on a mobile session.
    fn write_text(&self, text: &str, out: &mut String) {
        let hash = self.hash(IDENTIFIER_TAG, text.as_bytes()).to_be_bytes();
        let mut digits = [0; HASH_BITS as usize / 4];
        for (pair, byte) in digits.as_chunks_mut::<2>().0.iter_mut().zip(&hash[(u128::BITS - HASH_BITS) as usize / 8..])
        {
            pair.copy_from_slice(&[byte >> 4, byte & 15].map(|nibble| b"0123456789abcdef"[usize::from(nibble)]));
        }
        out.push_str(str::from_utf8(&digits).expect("hex digits are ASCII"));
    }

    fn write_address(&self, address: IpAddr, out: &mut String) {
        let _ = write!(out, "{}", self.hash_address(address));
    }
}

/// The text that a pseudonymised record borrows.
#[derive(Default)]
pub(super) struct Buffers {
    identifiers: [String; IDENTIFIERS.len()],
    free_text: [String; FREE_TEXT.len()],
    assigned: [String; ASSIGNED.len()],
    matches: Vec<(Range<usize>, Match)>,
}

#[derive(Clone, Copy)]
enum Match {
    Address(IpAddr),
    /// An index in `IDENTIFIERS`.
    Identifier(usize),
    /// An identifier that the text labels as one. It need not be the record's.
    Labelled,
}

/// Replaces every occurrence of the record's identifiers, and of each address that satisfies `is_subscriber_address`.
pub(super) fn apply<'a>(
    key: &PseudonymKey,
    record: &mut Record<'a>,
    is_subscriber_address: &dyn Fn(IpAddr) -> bool,
    buffers: &'a mut Buffers,
) {
    let identifiers = IDENTIFIERS.map(|field| get_text(record, field));
    let mut scrubber = Scrubber { key, is_subscriber_address, identifiers, matches: &mut buffers.matches };

    let host = record.host;
    for (field, buffer) in FREE_TEXT.into_iter().zip(&mut buffers.free_text) {
        let value = match record.get(field) {
            Some(Value::Text(text)) if scrubber.find(field, text) => {
                buffer.clear();
                scrubber.write(text, buffer);
                Value::Text(buffer)
            }
            Some(Value::List(list)) => Value::List(rewrite_list(list, buffer, |item, out| {
                scrubber.find(field, item);
                scrubber.write(item, out);
            })),
            _ => continue,
        };
        record.set(field, value);
    }
    if record.host != host {
        // The name identifies the subscriber, so its registrable part and its DNS answers may too.
        record.domain = record.domain.filter(|domain| record.host.is_some_and(|host| host.ends_with(domain)));
        record.answers = None;
    }
    for (field, buffer) in ASSIGNED.into_iter().zip(&mut buffers.assigned) {
        if let Some(Value::List(list)) = record.get(field) {
            let write_item = |item: &str, out: &mut String| match item.parse() {
                Ok(address) => key.write_address(address, out),
                Err(_) => key.write_text(item, out),
            };
            record.set(field, Value::List(rewrite_list(list, buffer, write_item)));
        }
    }
    for ((field, identifier), buffer) in IDENTIFIERS.into_iter().zip(identifiers).zip(&mut buffers.identifiers) {
        if let Some(identifier) = identifier {
            buffer.clear();
            key.write_text(identifier, buffer);
            record.set(field, Value::Text(buffer));
        }
    }
    for field in ENDPOINTS {
        if let Some(Value::Address(address)) = record.get(field)
            && is_subscriber_address(address)
        {
            record.set(field, Value::Address(key.hash_address(address)));
        }
    }
}

#[inline]
fn get_text<'a>(record: &Record<'a>, field: Field) -> Option<&'a str> {
    match record.get(field) {
        Some(Value::Text(text)) => Some(text),
        _ => None,
    }
}

fn rewrite_list<'a>(list: List<'_>, buffer: &'a mut String, mut write_item: impl FnMut(&str, &mut String)) -> List<'a> {
    buffer.clear();
    for item in list.iter() {
        write_item(item, buffer);
        buffer.push('\n');
    }
    buffer.pop();
    List::from_lines(buffer)
}

struct Scrubber<'a> {
    key: &'a PseudonymKey,
    is_subscriber_address: &'a dyn Fn(IpAddr) -> bool,
    identifiers: [Option<&'a str>; IDENTIFIERS.len()],
    matches: &'a mut Vec<(Range<usize>, Match)>,
}

impl Scrubber<'_> {
    /// Stores the matches in a field's text for `write`, and returns whether there are any.
    fn find(&mut self, field: Field, text: &str) -> bool {
        self.matches.clear();
        if let Some((decoded, origins)) = identifier_scan::percent_decode(text) {
            self.search(field, &decoded);
            self.matches.iter_mut().for_each(|(range, _)| *range = origins[range.start]..origins[range.end]);
        }
        self.search(field, text);
        !self.matches.is_empty()
    }

    fn search(&mut self, field: Field, text: &str) {
        // Version numbers look like addresses.
        if field != Field::UserAgent {
            identifier_scan::find_addresses(text, self.is_subscriber_address, |range, address| {
                self.matches.push((range, Match::Address(address)))
            });
        }
        self.matches.extend(identifier_scan::find_labelled_identifiers(text).map(|range| (range, Match::Labelled)));
        for (index, identifier) in self.identifiers.into_iter().enumerate() {
            let Some(identifier) = identifier.filter(|identifier| identifier.len() >= MIN_SCANNED_BYTES) else {
                continue;
            };
            let to_match = |range| (range, Match::Identifier(index));
            if let Some(number) = get_invariant_digits(IDENTIFIERS[index], identifier) {
                if text.contains(number) {
                    self.matches.extend(identifier_scan::find_numbers(text, number).map(to_match));
                }
            } else {
                self.matches.extend(identifier_scan::find_words(text, identifier).map(to_match));
            }
        }
    }

    fn write(&mut self, text: &str, out: &mut String) {
        self.matches.sort_unstable_by_key(|(range, _)| range.start);
        let mut written = 0;
        for (range, matched) in self.matches.iter() {
            if let Some(before) = text.get(written..range.start) {
                out.push_str(before);
                match *matched {
                    Match::Address(address) => self.key.write_address(address, out),
                    Match::Labelled => self.key.write_text(&text[range.clone()], out),
                    Match::Identifier(index) => self.key.write_text(self.identifiers[index].unwrap_or_default(), out),
                }
            }
            written = written.max(range.end);
        }
        out.push_str(&text[written..]);
    }
}

/// Returns the digits that every notation of a numeric identifier contains.
fn get_invariant_digits(field: Field, identifier: &str) -> Option<&str> {
    match field {
        // Without the country code, which national notation omits.
        Field::Msisdn => identifier.get(identifier.len().saturating_sub(MSISDN_SUFFIX_DIGITS)..),
        Field::Imsi => Some(identifier),
        // On a mobile session this is the IMSI, and the record may have no `imsi`.
        Field::UnconfirmedSubscriber if identifier.bytes().all(|byte| byte.is_ascii_digit()) => Some(identifier),
        // Without the check digit or software version (3GPP TS 23.003, 6.2).
        Field::Imei => identifier.get(..IMEI_DIGITS),
        _ => None,
    }
}
