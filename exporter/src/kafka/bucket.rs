//! The assignment of records to buckets, which determines their Kafka partitions.

use std::net::IpAddr;

use tapline_record::Record;

/// The number of batches that a writer fills concurrently, and so the maximum number of partitions that a probe uses.
pub(super) const BUCKET_COUNT: usize = 32;

/// The result must be the same on every probe and in every version, so that a subscriber keeps one partition.
pub(super) fn select_bucket(record: &Record<'_>) -> usize {
    let hash = match (record.subscriber.or(record.unconfirmed_subscriber), record.client_ip) {
        (Some(subscriber), _) => hash_key(subscriber.as_bytes()),
        (None, Some(IpAddr::V4(address))) => hash_key(&address.octets()),
        (None, Some(IpAddr::V6(address))) => hash_key(&address.octets()),
        (None, None) => 0,
    };
    (hash >> (u64::BITS - BUCKET_COUNT.ilog2())) as usize
}

#[inline]
fn hash_key(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let last = match bytes.last_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    mix(bytes.as_chunks().0.iter().fold(mix(0, last), |hash, &word| mix(hash, u64::from_le_bytes(word))), 0)
}

#[cfg(test)]
mod tests {
    use tapline_record::{RecordType, Timestamp};

    use super::*;

    #[test]
    fn subscribers_spread_evenly_over_the_buckets() {
        let names: [fn(u32) -> String; 3] =
            [|n| format!("u{n}"), |n| format!("26201{n:010}"), |n| format!("customer-{n}@dsl.example.net")];
        for name in names {
            let mut counts = [0; BUCKET_COUNT];
            for name in (0..32_000).map(name) {
                counts[select_bucket(&Record {
                    subscriber: Some(&name),
                    ..Record::new(RecordType::Http, Timestamp::ZERO)
                })] += 1;
            }
            assert!(counts.iter().all(|count| (850..1150).contains(count)), "{counts:?}");
        }
    }
}
