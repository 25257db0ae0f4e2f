//! QUIC's long headers (RFC 9000 section 17.2) and a client's Initial packets, whose keys are public (RFC 9001 section 5.2).

use std::ops::Range;

use ring::aead::quic::{AES_128, HeaderProtectionKey};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

use crate::app::cursor::Cursor;

const LONG_HEADER_FORM: usize = 0x80;
const MAX_CONNECTION_ID_LEN: usize = 20;
/// Long packet types, as version 1 numbers them.
const PACKET_INITIAL: usize = 0;
const PACKET_HANDSHAKE: usize = 2;
const PACKET_RETRY: usize = 3;
/// The ciphertext sampled for header protection, relative to the packet number (RFC 9001 section 5.4.2).
const HEADER_PROTECTION_SAMPLE: Range<usize> = 4..20;

const FRAME_PADDING: usize = 0;
const FRAME_PING: usize = 1;
const FRAME_ACK: usize = 2;
const FRAME_ACK_ECN: usize = 3;
const FRAME_CRYPTO: usize = 6;
const ECN_COUNT_FIELDS: usize = 3;

/// Versions whose Initial packets use the same salt and labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VersionFamily {
    One,
    /// RFC 9369.
    Two,
    Draft29,
    Draft23,
}

impl VersionFamily {
    fn from_version(version: usize) -> Option<Self> {
        match version {
            1 | 0xff00_0021..=0xff00_0022 => Some(Self::One),
            0x6b33_43cf => Some(Self::Two),
            0xff00_001d..=0xff00_0020 => Some(Self::Draft29),
            // The second range is mvfst's numbering of draft 27.
            0xff00_0017..=0xff00_001c | 0xface_b002..=0xface_b013 => Some(Self::Draft23),
            _ => None,
        }
    }

    fn salt(self) -> &'static [u8; 20] {
        match self {
            Self::One => b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
            Self::Two => b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
            Self::Draft29 => b"\xaf\xbf\xec\x28\x99\x93\xd2\x4c\x9e\x97\x86\xf1\x9c\x61\x11\xe0\x43\x90\xa8\x99",
            Self::Draft23 => b"\xc3\xee\xf7\x12\xc7\x2e\xbb\x5a\x11\xa7\xd2\x43\x2b\xb4\x63\x65\xbe\xf9\xf5\x02",
        }
    }
}

/// A packet with a long header.
#[derive(Debug)]
pub(crate) struct LongHeaderPacket<'a> {
    pub family: VersionFamily,
    pub destination: &'a [u8],
    pub source: &'a [u8],
    pub is_initial: bool,
    pub is_handshake: bool,
    bytes: &'a [u8],
    packet_number_offset: usize,
}

impl<'a> Cursor<'a> {
    /// RFC 9000 section 16.
    fn read_varint(&mut self) -> Option<usize> {
        let (first, rest) = self.read_bytes(1 << (self.0.first()? >> 6))?.split_first()?;
        rest.iter().fold(u64::from(first & 0x3f), |value, &byte| value << 8 | u64::from(byte)).try_into().ok()
    }

    fn read_varint_vector(&mut self) -> Option<&'a [u8]> {
        let length = self.read_varint()?;
        self.read_bytes(length)
    }
}

/// The long-header packets that are coalesced at the start of a datagram.
pub(crate) fn parse_long_header_packets(mut datagram: &[u8]) -> impl Iterator<Item = LongHeaderPacket<'_>> {
    std::iter::from_fn(move || {
        let mut cursor = Cursor(datagram);
        let first = cursor.read_uint::<1>().filter(|first| first & LONG_HEADER_FORM != 0)?;
        let family = VersionFamily::from_version(cursor.read_uint::<4>()?)?;
        let mut id = || cursor.read_vector::<1>().filter(|id| id.len() <= MAX_CONNECTION_ID_LEN);
        let (destination, source) = (id()?, id()?);
        // Version 2 numbers the packet types one higher.
        let packet_type = ((first >> 4) - usize::from(family == VersionFamily::Two)) & 3;
        if packet_type == PACKET_INITIAL {
            cursor.read_varint_vector()?;
        }
        let protected = if packet_type == PACKET_RETRY {
            cursor.read_bytes(cursor.0.len())?
        } else {
            cursor.read_varint_vector()?
        };
        let bytes = datagram.split_off(..datagram.len() - cursor.0.len())?;
        let packet_number_offset = bytes.len() - protected.len();
        Some(LongHeaderPacket {
            family,
            destination,
            source,
            is_initial: packet_type == PACKET_INITIAL,
            is_handshake: packet_type == PACKET_HANDSHAKE,
            bytes,
            packet_number_offset,
        })
    })
}

/// Returns the bytes that begin with the destination connection id, if `datagram` could have a short header.
#[inline]
pub(crate) fn find_short_header_id(datagram: &[u8]) -> Option<&[u8]> {
    let (&first, rest) = datagram.split_first()?;
    rest.get(..MAX_CONNECTION_ID_LEN).filter(|_| usize::from(first) & LONG_HEADER_FORM == 0)
}

/// The keys of a client's Initials.
pub(crate) struct InitialKeys {
    packet: LessSafeKey,
    header: HeaderProtectionKey,
    iv: [u8; 12],
}

/// HKDF-Expand-Label of RFC 8446 section 7.1, for outputs of one block or less.
fn expand_label<const N: usize>(secret: &hmac::Key, prefix: &[u8], label: &[u8]) -> [u8; N] {
    let mut info = arrayvec::ArrayVec::<u8, 32>::new();
    let head = [0, N as u8, (6 + prefix.len() + label.len()) as u8];
    info.extend([&head[..], b"tls13 ", prefix, label, &[0, 1]].into_iter().flatten().copied());
    *hmac::sign(secret, &info).as_ref().first_chunk().expect("N is at most a SHA-256 digest")
}

impl InitialKeys {
    /// `destination` is the connection id that the client chose first, or that a Retry gave it.
    pub fn new(family: VersionFamily, destination: &[u8]) -> Self {
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let initial = key(hmac::sign(&key(family.salt()), destination).as_ref());
        let client = key(&expand_label::<32>(&initial, b"", b"client in"));
        let prefix: &[u8] = if family == VersionFamily::Two { b"quicv2 " } else { b"quic " };
        let packet = UnboundKey::new(&AES_128_GCM, &expand_label::<16>(&client, prefix, b"key")).expect("16 bytes");
        let header = HeaderProtectionKey::new(&AES_128, &expand_label::<16>(&client, prefix, b"hp")).expect("16 bytes");
        Self { packet: LessSafeKey::new(packet), header, iv: expand_label(&client, prefix, b"iv") }
    }

    /// Decrypts the packet's frames into `scratch`. Returns `None` if these are not its keys.
    pub fn decrypt<'s>(&self, packet: &LongHeaderPacket<'_>, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]> {
        let number_offset = packet.packet_number_offset;
        let mask =
            self.header
                .new_mask(packet.bytes.get(
                    number_offset + HEADER_PROTECTION_SAMPLE.start..number_offset + HEADER_PROTECTION_SAMPLE.end,
                )?)
                .ok()?;
        scratch.clear();
        scratch.extend_from_slice(packet.bytes);
        scratch[0] ^= mask[0] & 0x0f;
        let length = usize::from(scratch[0] & 3) + 1;
        let (header, ciphertext) = scratch.split_at_mut(number_offset + length);
        let mut nonce = self.iv;
        for index in 0..length {
            header[number_offset + index] ^= mask[1 + index];
            nonce[12 - length + index] ^= header[number_offset + index];
        }
        self.packet
            .open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(header), ciphertext)
            .ok()
            .map(|plaintext| &*plaintext)
    }
}

/// The offset and data of each CRYPTO frame among the frames that an Initial may hold (RFC 9000 section 12.4).
pub(crate) fn parse_crypto_frames(frames: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut cursor = Cursor(frames);
    std::iter::from_fn(move || {
        loop {
            while let Some(rest) = cursor.0.strip_prefix(&[0; 16]) {
                cursor.0 = rest;
            }
            let field_count = match cursor.read_varint()? {
                FRAME_PADDING | FRAME_PING => 0,
                frame_type @ (FRAME_ACK | FRAME_ACK_ECN) => {
                    let (_largest, _delay, ranges) =
                        (cursor.read_varint()?, cursor.read_varint()?, cursor.read_varint()?);
                    ranges
                        .saturating_mul(2)
                        .saturating_add(1 + if frame_type == FRAME_ACK_ECN { ECN_COUNT_FIELDS } else { 0 })
                }
                FRAME_CRYPTO => return Some((cursor.read_varint()?, cursor.read_varint_vector()?)),
                _ => return None,
            };
            (0..field_count).try_for_each(|_| cursor.read_varint().map(drop))?;
        }
    })
}
