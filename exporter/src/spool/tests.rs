use std::path::PathBuf;

use tempfile::TempDir;

use super::*;
use tapline_kafka::MessageId;
use tapline_record::{Record, RecordType, Timestamp};

fn open_spool(directory: &Path, max_bytes: u64) -> (Spool, SinkMonitor) {
    let monitor = SinkMonitor::default();
    (Spool::open(SpoolConfig { directory: directory.into(), max_bytes }, monitor.clone()).unwrap(), monitor)
}

/// Ten records that do not compress.
fn create_batch(sequence: u64) -> Batch {
    let mut bytes = vec![0; 200];
    fastrand::Rng::with_seed(sequence).fill(&mut bytes);
    Batch { bytes, record_count: 10, bucket: 7, packet_times: Vec::new() }
}

fn store_batch(spool: &mut Spool, sequence: u64) -> Option<EntryHandle> {
    spool.store(
        MessageHeaders { format: Format::Protobuf, id: MessageId { stream: 9, sequence } },
        &create_batch(sequence),
    )
}

fn fill(spool: &mut Spool, batches: u64) {
    for sequence in 0..batches {
        let handle = store_batch(spool, sequence).unwrap();
        spool.requeue(handle);
    }
}

/// Delivers up to `max_count` entries, and returns their sequence numbers.
fn drain(spool: &mut Spool, max_count: usize) -> Vec<u64> {
    let next = || {
        let mut read = Batch::default();
        let (handle, MessageHeaders { id, .. }) = spool.take(&mut read)?;
        assert_eq!(
            (read.bytes, read.record_count, read.bucket, id.stream),
            (create_batch(id.sequence).bytes, 10, 7, 9)
        );
        spool.mark_delivered(handle);
        Some(id.sequence)
    };
    std::iter::from_fn(next).take(max_count).collect()
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()).collect()
}

#[test]
fn the_next_run_sends_only_what_was_not_acknowledged() {
    let directory = TempDir::new().unwrap();
    let (mut spool, monitor) = open_spool(directory.path(), 8000);
    fill(&mut spool, 20);
    assert_eq!(drain(&mut spool, 6), [0, 1, 2, 3, 4, 5]);
    spool.take(&mut Batch::default()).unwrap();
    assert_eq!((monitor.totals().delivered, monitor.totals().spooled), (60, 140));
    drop(spool);

    let (mut spool, monitor) = open_spool(directory.path(), 8000);
    assert_eq!(drain(&mut spool, 99), Vec::from_iter(6..20));
    assert_eq!(monitor.totals(), crate::Totals { drained: 140, ..Default::default() });
    assert!(list_files(directory.path()).is_empty());
}

#[test]
fn a_requeued_entry_is_taken_again_and_a_held_one_is_not() {
    let directory = TempDir::new().unwrap();
    let (mut spool, _) = open_spool(directory.path(), 1 << 20);
    fill(&mut spool, 4);
    let [failed, _held] = [(); 2].map(|()| spool.take(&mut Batch::default()).unwrap().0);
    assert_eq!(drain(&mut spool, 1), [2]);
    spool.requeue(failed);
    assert_eq!(drain(&mut spool, 99), [0, 3]);
    drop(spool);
    assert_eq!(drain(&mut open_spool(directory.path(), 1 << 20).0, 99), [1]);
}

#[test]
fn the_spool_stays_within_max_bytes_and_accepts_batches_after_draining() {
    let directory = TempDir::new().unwrap();
    let (mut spool, _) = open_spool(directory.path(), 8000);
    let stored =
        (0..).map_while(|sequence| store_batch(&mut spool, sequence).map(|handle| spool.requeue(handle))).count();
    let size: u64 = list_files(directory.path()).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((7700..=8000).contains(&size), "{size} bytes");
    drain(&mut spool, stored / 4);
    assert!(store_batch(&mut spool, 99).is_some());
}

#[test]
fn a_corrupt_byte_or_truncation_loses_only_its_own_entry() {
    let directory = TempDir::new().unwrap();
    fill(&mut open_spool(directory.path(), 1 << 20).0, 3);
    let path = list_files(directory.path()).remove(0);
    let complete = fs::read(&path).unwrap();
    let entry_bytes = complete.len() / 3;
    let drain_survivors = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        let (mut spool, monitor) = open_spool(directory.path(), 1 << 20);
        (drain(&mut spool, 99), monitor.totals().damaged_bytes as usize)
    };
    for index in 0..complete.len() {
        let (damaged_entry, within) = ((index / entry_bytes) as u64, index % entry_bytes);
        let mut damaged = complete.clone();
        damaged[index] ^= 0x10;
        let expected = match entry::STATE.contains(&within) {
            true => (vec![0, 1, 2], 0),
            false => ((0..3).filter(|&sequence| sequence != damaged_entry).collect(), entry_bytes),
        };
        assert_eq!(drain_survivors(&damaged), expected, "byte {index} changed");
        assert_eq!(
            drain_survivors(&complete[..index]),
            ((0..damaged_entry).collect(), within),
            "truncated at byte {index}"
        );
    }
}

#[test]
fn damage_during_the_run_is_counted_in_records() {
    let directory = TempDir::new().unwrap();
    let (mut spool, monitor) = open_spool(directory.path(), 1 << 20);
    fill(&mut spool, 3);
    File::options().write(true).open(&list_files(directory.path())[0]).unwrap().set_len(300).unwrap();
    assert_eq!(drain(&mut spool, 99), [0]);
    let totals = monitor.totals();
    assert_eq!((totals.delivered, totals.spooled, totals.lost[LossCause::SpoolDamaged]), (10, 0, 20));
}

#[test]
fn a_directory_in_use_or_of_another_version_is_refused() {
    let directory = TempDir::new().unwrap();
    let open_again =
        || Spool::open(SpoolConfig { directory: directory.path().into(), max_bytes: 1 }, SinkMonitor::default());
    let first = open_again().unwrap();
    assert!(matches!(open_again(), Err(Error::SpoolInUse(_))));
    drop(first);
    fs::write(directory.path().join("0000000001.spool2"), "newer").unwrap();
    assert!(matches!(open_again(), Err(Error::SpoolVersion(_))));
}

#[test]
fn oversized_record_of_an_earlier_release_is_truncated_when_it_is_taken() {
    let (long_path, directory) = ("/é".repeat(700_000), TempDir::new().unwrap());
    let create_record = |path| {
        let time = Timestamp::from_micros(1);
        Record { path: Some(path), status: Some(200), ..Record::new(RecordType::Http, time) }
    };
    let (mut spool, _) = open_spool(directory.path(), 1 << 20);
    for format in Format::ALL {
        let encode = |path| {
            let mut bytes = Vec::new();
            format.encoder_factory()().encode(&create_record(path), &mut bytes);
            bytes
        };
        let mut batch = Batch { bytes: encode(&long_path), record_count: 1, ..Batch::default() };
        let handle = spool.store(MessageHeaders { format, id: MessageId { stream: 9, sequence: 0 } }, &batch).unwrap();
        spool.requeue(handle);
        spool.take(&mut batch).unwrap();
        let expected = encode(&long_path[..64 << 10]);
        match format {
            Format::Protobuf => assert!(batch.bytes == expected),
            Format::Json => {
                let parse = |line: &[u8]| serde_json::from_slice::<serde_json::Value>(line).unwrap();
                assert!(batch.bytes.ends_with(b"\n") && parse(&batch.bytes) == parse(&expected));
            }
        }
    }
}
