//! What the fuzz targets share.

pub mod conversation;
pub mod mobile_core;
pub mod ppp;
pub mod probe;
pub mod signalling;
pub mod steps;

use tapline_record::{JsonEncoder, Record};

/// Checks that a record encodes as one line of JSON, and survives a protobuf round trip.
pub fn check_record(record: &Record<'_>) {
    let mut json = Vec::new();
    JsonEncoder::default().encode(record, &mut json);
    assert!(str::from_utf8(&json).is_ok() && json.iter().all(|byte| *byte >= b' '), "{record:?}");

    let mut encoded = Vec::new();
    record.encode_protobuf(&mut encoded);
    let decoded = tapline_record::decode_records(&encoded).next().expect("a record").expect("a readable record");
    let mut again = Vec::new();
    decoded.encode_protobuf(&mut again);
    assert_eq!(encoded, again, "{record:?}");
}
