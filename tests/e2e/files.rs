//! Replay of capture files. The details of the container formats are tested in `capture`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tapline_bench::{ExpectedRecords, Frame, Media, Profile, Tcp, TraceBuilder, TrafficConfig, pcap};
use tempfile::TempDir;

use crate::support::{ChildProcess, ProcessOutput, TAPLINE, build_command, run_command, wait_until};

/// Generated traffic, and a directory to save it in.
struct FileFixture {
    directory: TempDir,
    frames: Vec<Frame>,
    expected: ExpectedRecords,
}

impl FileFixture {
    fn new() -> Self {
        let (frames, expected) =
            TrafficConfig { profile: Profile::Mix, packets: 3000, seed: 3 }.generate_with_expected(Media::Filtered);
        let fixture = Self { directory: tempfile::tempdir().unwrap(), frames, expected };
        fixture.save_file("complete.pcap", &pcap::encode_file(&fixture.frames));
        fixture
    }

    fn save_file(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.directory.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Runs a shell line in the directory, with the program as `$0`.
    fn run_shell(&self, line: &str) -> ProcessOutput {
        run_command(Command::new("bash").args(["-c", line, TAPLINE]).current_dir(&self.directory).stdin(Stdio::null()))
    }

    #[track_caller]
    fn assert_replay_matches(&self, line: &str) {
        self.expected.check(&self.run_shell(line).records()).unwrap_or_else(|mismatch| panic!("{line}: {mismatch}"));
    }
}

/// Returns a pcap file of another link type or snap length, from Ethernet frames.
fn rewrite_pcap(frames: &[Frame], link: u32, snap_length: usize, rewrite: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let mut file = [0xa1b2_3c4d, 0x0002_0004, 0, 0, snap_length as u32, link].map(u32::to_be_bytes).concat();
    for Frame { time_ns, bytes } in frames {
        let bytes = rewrite(bytes);
        let kept = &bytes[..bytes.len().min(snap_length)];
        let header = [time_ns / 1_000_000_000, time_ns % 1_000_000_000, kept.len() as u64, bytes.len() as u64];
        file.extend(header.map(|word| (word as u32).to_be_bytes()).as_flattened());
        file.extend(kept);
    }
    file
}

#[test]
fn compressed_files_and_pipes_give_the_same_records() {
    let fixture = FileFixture::new();
    fixture.save_file("no-suffix", &zstd::encode_all(&pcap::encode_file(&fixture.frames)[..], 1).unwrap());
    fixture.assert_replay_matches("$0 replay no-suffix");
    fixture.assert_replay_matches("gzip -1k complete.pcap && $0 replay complete.pcap.gz");
    fixture.assert_replay_matches("$0 replay - <complete.pcap");
    fixture.assert_replay_matches("cat complete.pcap.gz | $0 replay -");
    fixture.assert_replay_matches("$0 replay <(cat complete.pcap)");
}

#[test]
fn rotated_files_in_any_order_are_one_capture_even_with_few_descriptors() {
    let fixture = FileFixture::new();
    for (number, part) in fixture.frames.chunks(10).enumerate() {
        fixture.save_file(&format!("part{number}"), &pcap::encode_file(part));
    }
    fixture.assert_replay_matches("ulimit -n 64 && $0 replay --workers 2 part*");
    fixture.assert_replay_matches("cat $(ls -v part*) | $0 replay -");
}

#[test]
fn concatenated_files_with_time_zone_field_are_one_capture() {
    const THISZONE: std::ops::Range<usize> = 8..12;
    let fixture = FileFixture::new();
    for (index, (frames, zone)) in fixture.frames.chunks(1000).zip([3600i32, 7200, -18_000].iter().cycle()).enumerate()
    {
        let mut file = pcap::encode_file(frames);
        file[THISZONE].copy_from_slice(&zone.to_le_bytes());
        fixture.save_file(&format!("part{index}"), &file);
    }
    fixture.assert_replay_matches("cat part* | $0 replay -");
}

#[test]
fn one_file_per_direction_is_one_capture() {
    let fixture = FileFixture::new();
    for (name, sender) in [("up", 1), ("down", 2)] {
        fixture.save_file(name, &pcap::encode_file(fixture.frames.iter().filter(|frame| frame.bytes[11] == sender)));
    }
    fixture.assert_replay_matches("$0 replay down up");
}

#[test]
fn every_link_type_gives_the_same_records() {
    let fixture = FileFixture::new();
    let select_by_family = |frame: &[u8], v4: u8, v6: u8| if frame[12] == 0x08 { v4 } else { v6 };
    let build_nflog_header = |frame: &[u8]| {
        let length = (frame.len() as u16 - 10).to_be_bytes();
        vec![
            select_by_family(frame, 2, 10),
            0,
            0,
            0,
            0,
            8,
            0,
            1,
            frame[12],
            frame[13],
            0,
            0,
            length[0],
            length[1],
            0,
            9,
        ]
    };
    type Header<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;
    let links: [(u32, Header<'_>); 8] = [
        (0, &|frame| vec![0, 0, 0, select_by_family(frame, 2, 30)]),
        (9, &|frame| vec![0xff, 3, 0, select_by_family(frame, 0x21, 0x57)]),
        (101, &|_| Vec::new()),
        (104, &|frame| vec![0x0f, 0, frame[12], frame[13]]),
        (108, &|frame| vec![0, 0, 0, select_by_family(frame, 2, 24)]),
        (113, &|frame| [&[0, 0, 0, 1, 0, 6], &frame[6..12], &[0, 0], &frame[12..14]].concat()),
        (239, &build_nflog_header),
        (276, &|frame| [&frame[12..14], &[0, 0, 0, 0, 0, 2, 0, 1, 0, 6], &frame[6..12], &[0, 0]].concat()),
    ];
    for (link, header) in links {
        let file = rewrite_pcap(&fixture.frames, link, 65_535, |frame| [&header(frame), &frame[14..]].concat());
        fixture.save_file(&format!("link{link}"), &file);
        fixture.assert_replay_matches(&format!("$0 replay link{link}"));
    }
}

#[test]
fn short_snap_length_preserves_byte_counts() {
    let fixture = FileFixture::new();
    fixture.save_file("headers", &rewrite_pcap(&fixture.frames, 1, 96, <[u8]>::to_vec));
    let sum_bytes = |records: &[serde_json::Value]| -> u64 {
        records.iter().flat_map(|record| [record["bytes_up"].as_u64(), record["bytes_down"].as_u64()]).flatten().sum()
    };
    assert_eq!(sum_bytes(&fixture.run_shell("$0 replay headers").records()), sum_bytes(fixture.expected.records()));
}

#[test]
fn file_truncated_in_last_packet_yields_records_and_warning() {
    let fixture = FileFixture::new();
    let longer = pcap::encode_file(fixture.frames.iter().chain(fixture.frames.last()));
    fixture.save_file("truncated", &longer[..longer.len() - 9]);
    for line in ["$0 replay truncated", "gzip -1 <truncated | head -c -8 | $0 replay -"] {
        fixture
            .expected
            .check(&fixture.run_shell(line).assert_stderr_contains("is truncated after").records())
            .unwrap();
    }
}

#[test]
fn corrupt_file_yields_preceding_records_and_fails() {
    let fixture = FileFixture::new();
    fixture.save_file("corrupt", &[pcap::encode_file(&fixture.frames), vec![0xee; 100]].concat());
    let output =
        fixture.run_shell("$0 replay corrupt").assert_exit_code(1).assert_stderr_contains("corrupt: corrupt after");
    fixture.expected.check(&crate::support::parse_json_lines(&output.stdout)).unwrap();
}

#[test]
fn unknown_link_type_is_skipped_and_fails_only_without_other_packets() {
    let fixture = FileFixture::new();
    fixture.save_file("bluetooth", &rewrite_pcap(&fixture.frames[..5], 201, 65_535, <[u8]>::to_vec));
    fixture.assert_replay_matches("$0 replay bluetooth complete.pcap");
    fixture.run_shell("$0 replay bluetooth").assert_exit_code(1).assert_stderr_contains("201");
}

#[test]
fn invalid_file_is_rejected_in_one_line_before_any_record() {
    let fixture = FileFixture::new();
    fixture.save_file("notes.txt", b"These are not packets.\n");
    fixture.save_file("empty", b"");
    for (files, message) in [
        ("complete.pcap missing.pcap", "missing.pcap: no such file; check the path"),
        ("complete.pcap notes.txt", "notes.txt: not a pcap or pcapng capture"),
        ("empty", "empty: it is empty"),
        (".", "this is a directory"),
        ("-", "standard input: it is empty"),
        ("- -", "named twice"),
    ] {
        let output =
            fixture.run_shell(&format!("$0 replay {files}")).assert_exit_code(1).assert_stderr_contains(message);
        assert_eq!((output.stdout.len(), output.stderr.lines().count()), (0, 1), "{output:?}");
    }
}

#[test]
fn record_is_written_while_pipe_is_open() {
    let (mut trace, mut connection) = (TraceBuilder::new(), Tcp::new("10.0.0.1:40000", "192.0.2.1:80"));
    trace.add(connection.connect()).add(connection.client("GET / HTTP/1.1\r\nHost: soon.example\r\n\r\n"));
    trace.add(connection.server("HTTP/1.1 204 No Content\r\n\r\n"));
    trace.advance_time(std::time::Duration::from_secs(1)).add(connection.close());
    trace.advance_time(std::time::Duration::from_secs(2)).add(Tcp::new("10.0.0.1:40001", "192.0.2.1:80").connect());
    let (reader, mut writer) = std::io::pipe().unwrap();
    let replay = ChildProcess::start(build_command(["replay", "-", "--attribution-delay", "1s"]).stdin(reader));
    writer.write_all(&trace.to_pcap()).unwrap();
    wait_until("the record", || replay.stdout().contains("soon.example"));
    replay.interrupt().assert_exit_code(0);
}
