//! Limits the size of an encoded record, by truncating its longest fields.

use serde_json::Value;
use tapline_record::{Format, MAX_RECORD_BYTES, Record};

/// A record whose encoding is larger is truncated. This is below the readers' limit, and below Kafka's default
/// `message.max.bytes` of 1,000,000.
pub(crate) const MAX_ENCODED_BYTES: usize = 900_000;
const _: () = assert!(MAX_ENCODED_BYTES <= MAX_RECORD_BYTES);

/// The first limit that truncation tries for each field.
const TRUNCATED_FIELD_BYTES: usize = 64 << 10;

/// Replaces `encoded` with the output of `encode`, halving the limit on each field that it passes, until that fits.
pub(crate) fn encode_within_limit(encoded: &mut Vec<u8>, mut encode: impl FnMut(usize, &mut Vec<u8>)) {
    let mut max_field_bytes = TRUNCATED_FIELD_BYTES;
    while encoded.len() > MAX_ENCODED_BYTES && max_field_bytes > 0 {
        encoded.clear();
        encode(max_field_bytes, encoded);
        max_field_bytes /= 2;
    }
}

/// Truncates the one record in `encoded`, which release 0.1.0 could spool at a size that brokers refuse. Returns `None`,
/// and changes nothing, if it cannot be decoded.
pub(crate) fn truncate_encoded_record(format: Format, encoded: &mut Vec<u8>) -> Option<()> {
    match format {
        Format::Protobuf => {
            // The length prefix ends with the first byte that has no continuation bit.
            let message = encoded[encoded.iter().position(|byte| byte & 0x80 == 0)? + 1..].to_vec();
            let (mut record, mut encoder) = (Record::decode_protobuf(&message).ok()?, format.encoder_factory()());
            encode_within_limit(encoded, |max_field_bytes, output| {
                record.truncate_fields(max_field_bytes);
                encoder.encode(&record, output);
            });
        }
        Format::Json => {
            let mut record: Value = serde_json::from_slice(encoded).ok()?;
            encode_within_limit(encoded, |max_field_bytes, output| {
                truncate_json(&mut record, max_field_bytes);
                output.extend(format!("{record}\n").bytes());
            });
        }
    }
    Some(())
}

/// As [`Record::truncate_fields`].
fn truncate_json(value: &mut Value, max_bytes: usize) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|field| truncate_json(field, max_bytes)),
        Value::String(text) => text.truncate(text.floor_char_boundary(max_bytes)),
        Value::Array(items) => {
            let mut byte_count = 0;
            items.retain(|item| {
                byte_count += item.as_str().map_or(0, str::len) + 1;
                byte_count <= max_bytes
            });
        }
        _ => {}
    }
}
