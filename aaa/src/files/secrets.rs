//! RADIUS shared secrets: a network and its secret on each line, or one secret for all.

use std::path::Path;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use tapline_subscriber::Secrets;
use tapline_text::{TextError, decode_text};

use crate::Error;

const MAX_BYTES: u64 = 64 << 20;

pub fn load_secrets(path: &Path) -> Result<Secrets, Error> {
    super::parse_file(path, MAX_BYTES, parse_content)
}

/// No message here quotes the file, since any word of it may be a secret.
fn parse_content(bytes: &[u8]) -> Result<Secrets, TextError> {
    let text = decode_text(bytes)?.replace("\r\n", "\n");
    let is_entry = |(_, line): &(usize, &str)| !line.is_empty() && !line.starts_with('#');
    let lines: Vec<(usize, &str)> = (1..).zip(text.split(['\n', '\r']).map(str::trim)).filter(is_entry).collect();
    let fail = |line, message: &str| Err(TextError { line, message: message.into() });
    if lines.is_empty() {
        return fail(1, "the file has no secret; write a network and its secret on each line");
    }
    let mut secrets = Secrets::default();
    for &(line, entry) in &lines {
        let (first, secret) = entry.split_once(char::is_whitespace).unwrap_or((entry, ""));
        let looks_like_address =
            first.split(['/', ',', ';', '=']).next().is_some_and(|it| super::parse_network(it).is_ok());
        let (networks, secret) = match super::parse_network(first) {
            Ok(_) if secret.is_empty() => return fail(line, "the network has no secret after it"),
            Ok(network) => (vec![network], secret.trim_start()),
            Err(_) if lines.len() == 1 && !looks_like_address => {
                (vec![IpNet::V4(Ipv4Net::default()), IpNet::V6(Ipv6Net::default())], entry)
            }
            Err(_) => {
                return fail(line, "write a network without host bits, a space, and its secret: 192.0.2.0/24 SECRET");
            }
        };
        let secret = secret.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(secret);
        if secret.is_empty() {
            return fail(line, "the secret is empty");
        }
        if !networks.into_iter().all(|network| secrets.insert(network, secret.as_bytes())) {
            return fail(line, "an earlier line has another secret for this network");
        }
    }
    Ok(secrets)
}
