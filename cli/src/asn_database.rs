//! Reads the files of `--asn-database`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use maxminddb::{Reader, WithinOptions};
use serde_json::Value;
use tapline_rules::{AsnDatabase, AsnDatabaseBuilder, NetworkInfo, parse_asn};
use tapline_text::Compression;

/// Several times the size of the largest published databases.
const MAX_FILE_BYTES: u64 = 2 << 30;
/// It precedes the metadata, which is at most the last 128 KiB of an MMDB file.
const METADATA_MARKER: &[u8] = b"\xab\xcd\xefMaxMind.com";
const MAX_METADATA_BYTES: usize = 128 << 10;

// JSON pointers to where the databases of MaxMind, DB-IP, IPinfo and ip-location-db keep each value.
const ASN_KEYS: &[&str] = &["/autonomous_system_number", "/traits/autonomous_system_number", "/asn"];
const NAME_KEYS: &[&str] =
    &["/autonomous_system_organization", "/traits/autonomous_system_organization", "/as_name", "/name"];
const COUNTRY_KEYS: &[&str] = &["/country/iso_code", "/country_code", "/country", "/registered_country/iso_code"];

pub fn read_asn_database(path: &Path) -> Result<AsnDatabase> {
    let read = || {
        let bytes = read_file(path)?;
        let tail = &bytes[bytes.len().saturating_sub(MAX_METADATA_BYTES)..];
        if tail.windows(METADATA_MARKER.len()).any(|window| window == METADATA_MARKER) {
            return parse_mmdb(&bytes);
        }
        ensure!(!bytes.starts_with(&[0]), "it is neither a complete MMDB file nor text");
        Ok(AsnDatabase::parse_tsv(&bytes)?)
    };
    read().with_context(|| format!("cannot use the ASN database {}", path.display()))
}

/// Returns the contents of a plain or gzip file.
fn read_file(path: &Path) -> Result<Vec<u8>> {
    let read_to_limit = |reader: &mut dyn Read| {
        let mut bytes = Vec::new();
        reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than 2 GiB");
        Ok(bytes)
    };
    let bytes = read_to_limit(&mut fs::File::open(path)?)?;
    let bytes = match Compression::detect(&bytes) {
        None => bytes,
        Some(Compression::Gzip) => read_to_limit(&mut MultiGzDecoder::new(&bytes[..]))?,
        Some(_) => bail!("it is compressed, and not with gzip: decompress it"),
    };
    ensure!(bytes.get(257..262) != Some(b"ustar"), "it is a tar archive: extract the database from it");
    Ok(bytes)
}

/// Flattens the search tree, so that a worker's look-up decodes nothing.
fn parse_mmdb(bytes: &[u8]) -> Result<AsnDatabase> {
    let (reader, mut builder) = (Reader::from_source(bytes)?, AsnDatabaseBuilder::default());
    let mut labels_by_offset = HashMap::new();
    for item in reader.networks(WithinOptions::default())? {
        let item = item?;
        let label = match labels_by_offset.entry(item.offset()) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => *entry.insert(builder.add_info(extract_info(&item.decode()?.unwrap_or_default()))),
        };
        if let Some(label) = label {
            let network = item.network()?;
            builder.add_range(network.network(), network.broadcast(), label);
        }
    }
    builder.build().context("no entry has an autonomous system number or a country")
}

fn extract_info(entry: &Value) -> NetworkInfo {
    let find_text = |keys: &[&str]| keys.iter().find_map(|key| entry.pointer(key)?.as_str());
    let asn = ASN_KEYS.iter().find_map(|key| match entry.pointer(key)? {
        Value::String(text) => parse_asn(text),
        number => number.as_u64()?.try_into().ok(),
    });
    NetworkInfo::new(asn, find_text(NAME_KEYS), find_text(COUNTRY_KEYS))
}
