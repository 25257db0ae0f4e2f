//! QUIC Initial packets, protected as RFC 9001 says.

use ring::{aead, hkdf};

use super::prefix_length;
use crate::Side;

/// The acknowledgement of packet 0, as a frame.
pub const ACK: [u8; 5] = [2, 0, 0, 0, 0];
const CRYPTO: u8 = 6;
const TAG: usize = 16;
/// With this many bytes of a hello, the packet fits a datagram of 1,250 bytes.
const HELLO_PER_PACKET: usize = 1150;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    /// RFC 9369.
    V2,
    Draft29,
}

/// The types of packet with a long header, numbered as in version 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Long {
    Initial,
    ZeroRtt,
    Handshake,
    Retry,
}

impl Version {
    fn number(self) -> u32 {
        match self {
            Self::V1 => 1,
            Self::V2 => 0x6b33_43cf,
            Self::Draft29 => 0xff00_001d,
        }
    }

    fn salt(self) -> &'static [u8; 20] {
        match self {
            Self::V1 => b"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
            Self::V2 => b"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9",
            Self::Draft29 => b"\xaf\xbf\xec\x28\x99\x93\xd2\x4c\x9e\x97\x86\xf1\x9c\x61\x11\xe0\x43\x90\xa8\x99",
        }
    }
}

/// Builds one side's long-header packets. Change its fields between packets to model a Retry or a new connection ID.
#[derive(Clone, Debug)]
pub struct Sender {
    pub version: Version,
    pub side: Side,
    /// The connection id that the keys come from: the client's first destination, or the one that a Retry gave.
    pub key_id: Vec<u8>,
    pub destination_id: Vec<u8>,
    pub source_id: Vec<u8>,
    pub token: Vec<u8>,
    pub next_number: u16,
}

impl Sender {
    pub fn client(version: Version, destination_id: &[u8]) -> Self {
        Self {
            version,
            side: Side::Client,
            key_id: destination_id.to_vec(),
            destination_id: destination_id.to_vec(),
            source_id: Vec::new(),
            token: Vec::new(),
            next_number: 0,
        }
    }

    /// The server that answers this client.
    #[must_use]
    pub fn server(&self, source_id: &[u8]) -> Self {
        Self {
            side: Side::Server,
            destination_id: self.source_id.clone(),
            source_id: source_id.to_vec(),
            ..Self::client(self.version, &self.key_id)
        }
    }

    /// A TLS handshake message in as many Initials as it needs.
    pub fn hello(&mut self, handshake: &[u8]) -> Vec<Vec<u8>> {
        let chunks = handshake.chunks(HELLO_PER_PACKET).enumerate();
        chunks.map(|(index, chunk)| self.initial(&crypto(index * HELLO_PER_PACKET, chunk))).collect()
    }

    /// An Initial with these frames. A client's is padded to 1,200 bytes or more (RFC 9000, 14.1).
    pub fn initial(&mut self, frames: &[u8]) -> Vec<u8> {
        let mut payload = frames.to_vec();
        payload.resize(frames.len().max(if self.side == Side::Client { 1180 } else { 4 }), 0);
        let number = self.next_number.to_be_bytes();
        self.next_number += 1;
        let length = encode_varint(number.len() + payload.len() + TAG);
        let mut header =
            [&self.header(Long::Initial)[..], &encode_varint(self.token.len()), &self.token, &length, &number].concat();
        header[0] |= number.len() as u8 - 1;

        let (key, mut nonce, mask_key) = self.keys();
        nonce[10..].iter_mut().zip(number).for_each(|(byte, number)| *byte ^= number);
        key.seal_in_place_append_tag(aead::Nonce::assume_unique_for_key(nonce), aead::Aad::from(&header), &mut payload)
            .expect("a packet is short enough to seal");
        let mask = mask_key.new_mask(&payload[4 - number.len()..][..16]).expect("the sample has 16 bytes");
        header[0] ^= mask[0] & 0x0f;
        let number_offset = header.len() - number.len();
        header[number_offset..].iter_mut().zip(&mask[1..]).for_each(|(byte, mask)| *byte ^= mask);
        [header, payload].concat()
    }

    /// A packet that an observer cannot read. A Retry's `body` is its token and 16-byte tag.
    pub fn opaque(&self, packet_type: Long, body: &[u8]) -> Vec<u8> {
        let length = if packet_type == Long::Retry { Vec::new() } else { encode_varint(body.len()) };
        [&self.header(packet_type), &length, body].concat()
    }

    fn header(&self, packet_type: Long) -> Vec<u8> {
        let bits = (packet_type as u8 + u8::from(self.version == Version::V2)) % 4;
        let ids = [prefix_length(1, &self.destination_id), prefix_length(1, &self.source_id)].concat();
        [&[0xc0 | bits << 4][..], &self.version.number().to_be_bytes(), &ids].concat()
    }

    fn keys(&self) -> (aead::LessSafeKey, [u8; 12], aead::quic::HeaderProtectionKey) {
        let initial = hkdf::Salt::new(hkdf::HKDF_SHA256, self.version.salt()).extract(&self.key_id);
        let side = if self.side == Side::Client { "client in" } else { "server in" };
        let secret = hkdf::Prk::new_less_safe(hkdf::HKDF_SHA256, &expand::<32>(&initial, side));
        let label = |name| format!("{} {name}", if self.version == Version::V2 { "quicv2" } else { "quic" });
        let key = aead::UnboundKey::new(&aead::AES_128_GCM, &expand::<16>(&secret, &label("key")));
        let mask_key = aead::quic::HeaderProtectionKey::new(&aead::quic::AES_128, &expand::<16>(&secret, &label("hp")));
        let (key, mask_key) = key.ok().zip(mask_key.ok()).expect("AES-128 takes 16 bytes");
        (aead::LessSafeKey::new(key), expand(&secret, &label("iv")), mask_key)
    }
}

/// A CRYPTO frame.
pub fn crypto(offset: usize, data: &[u8]) -> Vec<u8> {
    [&[CRYPTO][..], &encode_varint(offset), &encode_varint(data.len()), data].concat()
}

fn encode_varint(value: usize) -> Vec<u8> {
    match value {
        0..0x40 => vec![value as u8],
        0x40..0x4000 => (0x4000 | value as u16).to_be_bytes().to_vec(),
        _ => (0x8000_0000 | value as u32).to_be_bytes().to_vec(),
    }
}

/// HKDF-Expand-Label (RFC 8446, 7.1).
fn expand<const N: usize>(secret: &hkdf::Prk, label: &str) -> [u8; N] {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut key = [0; N];
    let info = [&[0, N as u8, 6 + label.len() as u8][..], b"tls13 ", label.as_bytes(), &[0]];
    secret
        .expand(&info, Length(N))
        .and_then(|output| output.fill(&mut key))
        .expect("a key is shorter than HKDF's limit");
    key
}
