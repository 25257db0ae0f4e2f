//! Application messages, as bytes for a conversation to send.

pub mod dhcp;
pub mod diameter;
pub mod dns;
pub mod gtp;
pub mod http2;
pub mod nat;
pub mod pfcp;
pub mod ppp;
pub mod quic;
pub mod radius;
pub mod sbi;
pub mod tls;

/// Prefixes `body` with its length in `width` bytes.
fn prefix_length(width: usize, body: &[u8]) -> Vec<u8> {
    assert!(body.len() >> (8 * width) == 0, "{} bytes are too many for a {width}-byte length", body.len());
    [&(body.len() as u64).to_be_bytes()[8 - width..], body].concat()
}

/// Encodes a name as length-prefixed labels, without the root label.
fn encode_labels(name: &str) -> Vec<u8> {
    name.split('.').filter(|label| !label.is_empty()).flat_map(|label| prefix_length(1, label.as_bytes())).collect()
}

/// Bytes that look like keys or ciphertext.
pub(crate) fn generate_random_bytes(random: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    random.fill(&mut bytes);
    bytes
}
