//! TLS hellos (RFC 8446).

use super::{generate_random_bytes, prefix_length};

pub const CHANGE_CIPHER_SPEC: [u8; 6] = [20, 3, 3, 0, 1, 1];
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;

const X25519: [u8; 2] = [0, 0x1d];
const X25519_MLKEM768: [u8; 2] = [0x11, 0xec];
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;

// Extension types.
const SERVER_NAME: u16 = 0;
const STATUS_REQUEST: u16 = 5;
const SUPPORTED_GROUPS: u16 = 10;
const EC_POINT_FORMATS: u16 = 11;
const SIGNATURE_ALGORITHMS: u16 = 13;
const ALPN: u16 = 16;
const EXTENDED_MASTER_SECRET: u16 = 23;
const SESSION_TICKET: u16 = 35;
const SUPPORTED_VERSIONS: u16 = 43;
const PSK_KEY_EXCHANGE_MODES: u16 = 45;
const KEY_SHARE: u16 = 51;
const GREASE: u16 = 0x2a2a;
const ENCRYPTED_CLIENT_HELLO: u16 = 0xfe0d;
const RENEGOTIATION_INFO: u16 = 0xff01;

/// A ClientHello like a browser's, whose extensions come in an order that the seed picks.
#[derive(Clone, Debug, Default)]
pub struct ClientHello<'a> {
    pub server_name: Option<&'a str>,
    pub alpn: &'a [&'a str],
    /// Adds an Encrypted ClientHello extension.
    pub ech: bool,
    /// Adds a 1,216-byte key share, so that the hello needs two packets.
    pub post_quantum: bool,
    pub seed: u64,
}

impl<'a> ClientHello<'a> {
    /// A hello for `server_name` that offers HTTP/2 and HTTP/1.1.
    pub fn to(server_name: &'a str) -> Self {
        Self { server_name: Some(server_name), alpn: &["h2", "http/1.1"], ..Self::default() }
    }

    /// The hello in one TLS record.
    pub fn record(&self) -> Vec<u8> {
        self.records(1 << 14)
    }

    /// The hello in TLS records of at most `size` bytes.
    pub fn records(&self, size: usize) -> Vec<u8> {
        self.handshake()
            .chunks(size)
            .flat_map(|chunk| [vec![HANDSHAKE, 3, 1], prefix_length(2, chunk)].concat())
            .collect()
    }

    /// The bare handshake message, which is what QUIC carries.
    pub fn handshake(&self) -> Vec<u8> {
        let random = &mut fastrand::Rng::with_seed(self.seed);
        let mut shares = encode_key_share(random, X25519, 32);
        if self.post_quantum {
            shares = [encode_key_share(random, X25519_MLKEM768, 1216), shares].concat();
        }
        let mut extensions = vec![
            encode_extension(GREASE, &[]),
            encode_extension(STATUS_REQUEST, &[1, 0, 0, 0, 0]),
            encode_extension(
                SUPPORTED_GROUPS,
                &prefix_length(2, [X25519_MLKEM768, X25519, [0, 0x17], [0, 0x18]].as_flattened()),
            ),
            encode_extension(EC_POINT_FORMATS, &[1, 0]),
            encode_extension(
                SIGNATURE_ALGORITHMS,
                &prefix_length(2, &[4, 3, 8, 4, 4, 1, 5, 3, 8, 5, 5, 1, 8, 6, 6, 1]),
            ),
            encode_extension(EXTENDED_MASTER_SECRET, &[]),
            encode_extension(SESSION_TICKET, &[]),
            encode_extension(SUPPORTED_VERSIONS, &[4, 3, 4, 3, 3]),
            encode_extension(PSK_KEY_EXCHANGE_MODES, &[1, 1]),
            encode_extension(KEY_SHARE, &prefix_length(2, &shares)),
            encode_extension(RENEGOTIATION_INFO, &[0]),
        ];
        if let Some(name) = self.server_name {
            extensions.push(encode_extension(
                SERVER_NAME,
                &prefix_length(2, &[vec![0], prefix_length(2, name.as_bytes())].concat()),
            ));
        }
        if !self.alpn.is_empty() {
            let names: Vec<u8> = self.alpn.iter().flat_map(|name| prefix_length(1, name.as_bytes())).collect();
            extensions.push(encode_extension(ALPN, &prefix_length(2, &names)));
        }
        if self.ech {
            let outer = [
                vec![0, 0, 1, 0, 1, 7],
                prefix_length(2, &generate_random_bytes(random, 32)),
                prefix_length(2, &generate_random_bytes(random, 176)),
            ];
            extensions.push(encode_extension(ENCRYPTED_CLIENT_HELLO, &outer.concat()));
        }
        random.shuffle(&mut extensions);
        let suites =
            [0x1301u16, 0x1302, 0x1303, 0xc02b, 0xc02f, 0xc02c, 0xc030, 0xcca9, 0xcca8, 0xc013, 0x009c, 0x002f];
        let offers = [prefix_length(2, suites.map(u16::to_be_bytes).as_flattened()), vec![1, 0]].concat();
        encode_hello(random, CLIENT_HELLO, &offers, &extensions.concat())
    }
}

/// The record with a TLS 1.3 ServerHello.
pub fn server_hello(seed: u64) -> Vec<u8> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let extensions = [
        encode_extension(KEY_SHARE, &encode_key_share(random, X25519, 32)),
        encode_extension(SUPPORTED_VERSIONS, &[3, 4]),
    ];
    [
        vec![HANDSHAKE, 3, 3],
        prefix_length(2, &encode_hello(random, SERVER_HELLO, &[0x13, 0x01, 0], &extensions.concat())),
    ]
    .concat()
}

/// The header of a record with `length` encrypted bytes.
pub fn application_data(length: u16) -> [u8; 5] {
    let [high, low] = length.to_be_bytes();
    [APPLICATION_DATA, 3, 3, high, low]
}

fn encode_hello(
    random: &mut fastrand::Rng,
    handshake_type: u8,
    suites_and_compression: &[u8],
    extensions: &[u8],
) -> Vec<u8> {
    let (nonce, session) = (generate_random_bytes(random, 32), prefix_length(1, &generate_random_bytes(random, 32)));
    let body = [&[3, 3][..], &nonce, &session, suites_and_compression, &prefix_length(2, extensions)].concat();
    [vec![handshake_type], prefix_length(3, &body)].concat()
}

fn encode_extension(extension_type: u16, body: &[u8]) -> Vec<u8> {
    [&extension_type.to_be_bytes()[..], &prefix_length(2, body)].concat()
}

fn encode_key_share(random: &mut fastrand::Rng, group: [u8; 2], length: usize) -> Vec<u8> {
    [&group[..], &prefix_length(2, &generate_random_bytes(random, length))].concat()
}
