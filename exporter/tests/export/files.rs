use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tapline_exporter::{Error, FileConfig, Format, LossCause, Mode, Rotation};
use tapline_record::{Field, List, Value};
use tempfile::TempDir;

use super::*;

fn build_config(path: &Path, format: Format, mode: Mode, rotation: Rotation) -> Config {
    Config::new(mode, FileConfig { path: path.into(), rotation, format })
}

fn build_replay_config(path: &Path, format: Format) -> Config {
    build_config(path, format, Mode::Replay, Rotation::default())
}

/// Oldest first.
fn list_files(directory: &TempDir) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

fn read_content(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap();
    if path.extension().unwrap() == "zst" { zstd::decode_all(&bytes[..]).unwrap() } else { bytes }
}

fn truncate_end(path: &Path) -> Vec<u8> {
    File::options().write(true).open(path).unwrap().set_len(path.metadata().unwrap().len() - 5).unwrap();
    fs::read(path).unwrap()
}

#[test]
fn a_second_run_appends_to_a_private_file() {
    for (name, mode) in [("records.pb", Mode::Replay), ("records.pb", Mode::Live), ("records.pb.zst", Mode::Live)] {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(name);
        for numbers in [0..60_000, 60_000..60_010] {
            assert!(
                !export_records(build_config(&path, Format::Protobuf, mode, Rotation::default()), numbers).has_loss()
            );
        }
        assert_eq!(decode_numbers(&read_content(&path)), Vec::from_iter(0..60_010));
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn rotated_files_keep_to_their_size_and_sort_in_order() {
    for name in ["records.pb", "records.pb.zst"] {
        let directory = TempDir::new().unwrap();
        let rotation = Rotation { max_bytes: Some(10_000), interval: None };
        for numbers in [0..3000, 3000..6000] {
            export_records(
                build_config(&directory.path().join(name), Format::Protobuf, Mode::Replay, rotation),
                numbers,
            );
        }
        let files = list_files(&directory);
        assert!(files.len() > 5 && files.iter().all(|file| file.metadata().unwrap().len() <= 10_000));
        assert_eq!(
            files.iter().flat_map(|file| decode_numbers(&read_content(file))).collect::<Vec<_>>(),
            Vec::from_iter(0..6000)
        );
    }
}

#[test]
fn a_file_from_an_earlier_period_is_rotated_and_named_for_its_last_write() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("records.pb");
    let hourly = build_config(
        &path,
        Format::Protobuf,
        Mode::Live,
        Rotation { max_bytes: None, interval: Some(Duration::from_secs(3600)) },
    );
    export_records(build_replay_config(&path, Format::Protobuf), 0..2);
    File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    export_records(hourly, 2..3);
    assert_eq!(decode_numbers(&read_content(&directory.path().join("records-20231114T221320Z-0000.pb"))), [0, 1]);
    assert_eq!(
        list_files(&directory)[1..].iter().flat_map(|file| decode_numbers(&read_content(file))).collect::<Vec<_>>(),
        [2]
    );
}

#[test]
fn a_partial_line_is_terminated_before_appending() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("records.json");
    export_records(build_replay_config(&path, Format::Json), 0..2);
    let truncated = truncate_end(&path);
    export_records(build_replay_config(&path, Format::Json), 2..3);
    assert!(read_content(&path).starts_with(&[&truncated[..], b"\n{\"type\""].concat()));
}

#[test]
fn a_truncated_binary_file_is_rotated_unchanged() {
    for (name, records) in
        [("records.pb", 1), ("records.pb", 60_000), ("records.pb.zst", 9), ("records.pb.zst", 60_000)]
    {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(name);
        export_records(build_replay_config(&path, Format::Protobuf), 0..records);
        let truncated = truncate_end(&path);
        export_records(build_replay_config(&path, Format::Protobuf), 7..9);
        assert_eq!(fs::read(&list_files(&directory)[0]).unwrap(), truncated);
        assert_eq!(decode_numbers(&read_content(&path)), [7, 8]);
    }
}

#[test]
fn a_file_in_use_or_in_another_format_is_refused() {
    let formats = [(Format::Json, Format::Protobuf), (Format::Protobuf, Format::Json)];
    for ((first, second), name) in formats.into_iter().flat_map(|pair| [(pair, "out"), (pair, "out.zst")]) {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join(name);
        let exporter = Exporter::start(build_replay_config(&path, first)).unwrap();
        assert!(matches!(Exporter::start(build_replay_config(&path, first)), Err(Error::OutputInUse(_))));
        write_records(&exporter, 0..3);
        finish_and_check(exporter);
        assert!(matches!(Exporter::start(build_replay_config(&path, second)), Err(Error::OtherContent { .. })));
    }
}

#[test]
fn a_full_disk_and_a_closed_pipe_end_a_replay_differently() {
    let exporter = Exporter::start(build_replay_config(Path::new("/dev/full"), Format::Json)).unwrap();
    write_records(&exporter, 0..10);
    assert!(matches!(exporter.monitor().failure(), Some(Error::Output { .. })));
    assert_eq!(finish_and_check(exporter).lost[LossCause::SinkFailed], 10);

    let (reader, pipe) = std::io::pipe().unwrap();
    let exporter = Exporter::start(build_replay_config(&get_fd_path(&pipe), Format::Json)).unwrap();
    drop(reader);
    write_records(&exporter, 0..10);
    assert!(matches!(exporter.monitor().failure(), Some(Error::Closed)));
}

#[test]
fn an_unread_pipe_blocks_neither_live_writers_nor_shutdown() {
    let (_reader, pipe) = std::io::pipe().unwrap();
    let exporter =
        Exporter::start(build_config(&get_fd_path(&pipe), Format::Protobuf, Mode::Live, Rotation::default())).unwrap();
    (0..10_000).for_each(|number| write_records(&exporter, number..number + 1));
    let totals = exporter.finish(Some(Instant::now()));
    assert!(totals.lost[LossCause::QueueFull] > 0 && totals.lost[LossCause::Shutdown] > 0, "{totals:?}");
    assert_eq!((totals.accepted, totals.delivered + totals.lost.total()), (10_000, 10_000));
}

#[test]
fn tick_flushes_a_partial_batch_and_latency_is_measured() {
    let exporter =
        Exporter::start(build_config(Path::new("/dev/null"), Format::Json, Mode::Live, Rotation::default())).unwrap();
    let (monitor, writer) = (exporter.monitor(), std::cell::RefCell::new(exporter.create_writer()));
    writer.borrow_mut().write(&Record::new(RecordType::Dns, Timestamp::ZERO));
    wait_until(&monitor, |totals| {
        writer.borrow_mut().tick();
        totals.delivered == 1
    });
    finish_and_check(exporter);
    assert_eq!(monitor.latency().len(), 1);
}

fn get_fd_path(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[test]
fn an_oversized_record_is_truncated_to_a_readable_size() {
    let (text, list) = ("\u{1}é".repeat(1 << 20), "item\n".repeat(1 << 20));
    let mut oversized = Record::new(RecordType::Tls, Timestamp::ZERO);
    for &field in Field::ALL {
        _ = oversized.set(field, Value::Text(&text)) || oversized.set(field, Value::List(List::from_lines(&list)));
    }
    (oversized.method, oversized.request_bytes) = (Some("GET"), Some(1));
    for format in Format::ALL {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("records.out");
        let exporter = Exporter::start(build_replay_config(&path, format)).unwrap();
        write_records(&exporter, 0..1);
        exporter.create_writer().write(&oversized);
        write_records(&exporter, 2..3);
        let totals = finish_and_check(exporter);
        assert_eq!((totals.delivered, totals.truncated), (3, 1));
        let content = read_content(&path);
        assert!(content.len() < 950_000, "{format:?}: {} bytes", content.len());
        if format == Format::Protobuf {
            assert_eq!(decode_numbers(&content), [0, 1, 2]);
            let record = tapline_record::decode_records(&content).nth(1).unwrap().unwrap();
            assert!(record.method == Some("GET") && record.host.is_some_and(|host| host.len() > 1000));
        }
    }
}
