use std::io::{self, Cursor, Read, Write};
use std::path::PathBuf;

use super::{Error, ErrorKind, Files, Warning};
use crate::{Burst, Source};

const SECOND: u64 = 1_000_000_000;

/// A frame's time, bytes, length on the wire and link type.
type Packet = (u64, Vec<u8>, u32, u16);

fn build_packet(time_ns: u64, length: usize) -> Packet {
    (time_ns, (0..length).map(|offset| (offset as u64 ^ (time_ns / SECOND)) as u8).collect(), length as u32 + 7, 1)
}

fn build_packets(count: u64) -> Vec<Packet> {
    (0..count)
        .map(|index| build_packet((1_700_000_000 + index) * SECOND + index * 1000, 1 + index as usize * 37 % 1500))
        .collect()
}

/// Writes numbers in either byte order.
#[derive(Clone, Copy)]
struct Writer {
    is_big_endian: bool,
}

const LITTLE: Writer = Writer { is_big_endian: false };
const BIG: Writer = Writer { is_big_endian: true };

impl Writer {
    fn encode_words(self, words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| if self.is_big_endian { word.to_be_bytes() } else { word.to_le_bytes() }).collect()
    }

    fn pack_halves(self, first: u32, second: u32) -> u32 {
        if self.is_big_endian { first << 16 | second } else { second << 16 | first }
    }

    fn encode_pcap(self, magic: u32, packets: &[Packet]) -> Vec<u8> {
        let mut file = self.encode_words(&[magic, self.pack_halves(2, 4), 0, 0, 65535, 0x2400_0001]);
        for (time, bytes, wire_len, _) in packets {
            let ticks = time % SECOND / if magic == 0xa1b2_3c4d { 1 } else { 1000 };
            file.extend(self.encode_words(&[(time / SECOND) as u32, ticks as u32, bytes.len() as u32, *wire_len]));
            file.extend(if magic == 0xa1b2_cd34 { &[0; 8][..] } else { &[] });
            file.extend(bytes);
        }
        file
    }

    fn encode_block(self, kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
        let mut body = [&self.encode_words(words), data].concat();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = body.len() as u32 + 12;
        [self.encode_words(&[kind, length]), body, self.encode_words(&[length])].concat()
    }

    fn encode_section(self) -> Vec<u8> {
        self.encode_block(0x0a0d_0d0a, &[0x1a2b_3c4d, self.pack_halves(1, 0), u32::MAX, u32::MAX], &[])
    }

    fn encode_interface(self, link: u32, resolution: u8, offset: i64) -> Vec<u8> {
        let offset = if self.is_big_endian { offset.to_be_bytes() } else { offset.to_le_bytes() };
        let options = [&[resolution, 0, 0, 0][..], &self.encode_words(&[self.pack_halves(14, 8)]), &offset].concat();
        self.encode_block(1, &[self.pack_halves(link, 0), 0, self.pack_halves(9, 1)], &options)
    }

    fn encode_enhanced(self, interface: u32, ticks: u64, bytes: &[u8], wire_len: u32) -> Vec<u8> {
        self.encode_block(6, &[interface, (ticks >> 32) as u32, ticks as u32, bytes.len() as u32, wire_len], bytes)
    }

    fn encode_pcapng(self, packets: &[Packet]) -> Vec<u8> {
        let blocks = packets.iter().map(|(time, bytes, wire_len, _)| self.encode_enhanced(0, *time, bytes, *wire_len));
        [self.encode_section(), self.encode_interface(1, 9, 0)].into_iter().chain(blocks).flatten().collect()
    }
}

fn encode_pcap(packets: &[Packet]) -> Vec<u8> {
    LITTLE.encode_pcap(0xa1b2_c3d4, packets)
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compress_zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn read_all(files: &mut Files) -> (Vec<Packet>, Result<(), Error>) {
    let mut all = Vec::new();
    loop {
        let burst = files.read_burst(|frames| {
            assert!((1..=super::reader::BURST_SIZE).contains(&frames.len()));
            all.extend(frames.iter().map(|frame| (frame.time_ns, frame.bytes.to_vec(), frame.wire_len, frame.link)));
        });
        match burst {
            Ok(Burst::End) => return (all, Ok(())),
            Ok(_) => {}
            Err(error) => return (all, Err(error)),
        }
    }
}

fn open_bytes(bytes: &[u8]) -> Result<Files, Error> {
    Files::from_reader("test", Cursor::new(bytes.to_vec()))
}

fn read_without_warnings(mut files: Files) -> Vec<Packet> {
    let (all, result) = read_all(&mut files);
    result.unwrap();
    assert!(files.take_warnings().is_empty());
    all
}

fn save_files(directory: &tempfile::TempDir, files: impl IntoIterator<Item = Vec<u8>>) -> Vec<PathBuf> {
    let save_file = |(number, bytes): (usize, Vec<u8>)| {
        let path = directory.path().join(number.to_string());
        std::fs::write(&path, bytes).unwrap();
        path
    };
    files.into_iter().enumerate().map(save_file).collect()
}

/// A pipe that returns a few bytes at a time, with timeouts in between.
struct SlowPipe(Cursor<Vec<u8>>, usize);

impl Read for SlowPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 += 1;
        match self.1 % 3 {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => (&mut self.0).take(self.1 as u64 % 200 + 1).read(buffer),
        }
    }
}

#[test]
fn every_format_yields_same_frames_from_file_or_slow_pipe() {
    let mut expected = build_packets(400);
    expected.insert(9, build_packet(expected[9].0, 300_000));
    for writer in [LITTLE, BIG] {
        let pcaps = [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34].map(|magic| writer.encode_pcap(magic, &expected));
        for plain in pcaps.into_iter().chain([writer.encode_pcapng(&expected)]) {
            let (front, back) = plain.split_at(1001);
            let skippable = vec![0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
            for file in [
                [compress_gzip(front), compress_gzip(back)].concat(),
                [skippable, compress_zstd(front), compress_zstd(back)].concat(),
                plain,
            ] {
                assert!(read_without_warnings(open_bytes(&file).unwrap()) == expected);
                assert!(
                    read_without_warnings(Files::from_reader("pipe", SlowPipe(Cursor::new(file), 0)).unwrap())
                        == expected
                );
            }
        }
    }
}

#[test]
fn concatenated_files_are_one_capture() {
    let all = build_packets(8);
    let parts = [
        encode_pcap(&all[..2]),
        BIG.encode_pcap(0xa1b2_3c4d, &all[2..4]),
        BIG.encode_pcapng(&all[4..6]),
        encode_pcap(&all[6..]),
    ];
    assert_eq!(read_without_warnings(open_bytes(&[parts.concat(), vec![0; 4096]].concat()).unwrap()), all);
}

#[test]
fn each_pcapng_interface_has_its_own_link_and_clock() {
    let file = [
        LITTLE.encode_section(),
        LITTLE.encode_interface(1, 3, 0),
        LITTLE.encode_interface(113, 0x80 | 10, 100),
        LITTLE.encode_block(0x0bad, &[], &vec![1; 500_000]),
        LITTLE.encode_enhanced(1, 1536, b"a", 1),
        LITTLE.encode_enhanced(0, 2500, b"b", 1),
        LITTLE.encode_block(3, &[3], b"cde"),
        BIG.encode_section(),
        BIG.encode_interface(101, 12, -1),
        BIG.encode_block(2, &[BIG.pack_halves(0, 77), 1000, 0, 1, 9], b"f"),
    ];
    let expected = [
        (101 * SECOND + SECOND / 2, b"a".to_vec(), 1, 113),
        (2 * SECOND + SECOND / 2, b"b".to_vec(), 1, 1),
        (2 * SECOND + SECOND / 2, b"cde".to_vec(), 3, 1),
        ((1 << 32) - SECOND, b"f".to_vec(), 9, 101),
    ];
    assert_eq!(read_without_warnings(open_bytes(&file.concat()).unwrap()), expected);
}

#[test]
fn truncated_file_yields_complete_packets_and_warning() {
    let all = build_packets(4);
    for write in [encode_pcap, |packets: &[Packet]| BIG.encode_pcapng(packets)] {
        let file = write(&all);
        for length in write(&[]).len()..file.len() {
            let complete_count = (0..4).rfind(|&count| write(&all[..count]).len() <= length).unwrap();
            let mut files = open_bytes(&file[..length]).unwrap();
            let (actual, result) = read_all(&mut files);
            assert!(result.is_ok() && actual == all[..complete_count]);
            assert_eq!(files.take_warnings().len(), usize::from(write(&actual).len() != length));
        }
    }
}

#[test]
fn truncated_compressed_file_yields_prefix_and_warning() {
    let all = build_packets(1000);
    for file in [compress_gzip(&encode_pcap(&all)), compress_zstd(&encode_pcap(&all))] {
        for (length, min_count) in [(5, 0), (file.len() * 3 / 4, 400), (file.len() - 1, 800)] {
            let mut files = open_bytes(&file[..length]).unwrap();
            let (actual, result) = read_all(&mut files);
            assert!(result.is_ok() && actual.len() >= min_count && all.starts_with(&actual));
            assert!(matches!(files.take_warnings()[..], [Warning::Truncated { .. }]));
        }
    }
}

#[test]
fn invalid_input_is_rejected_with_its_cause() {
    let get_kind = |opened: Result<Files, Error>| opened.err().unwrap().kind;
    let directory = tempfile::tempdir().unwrap();
    assert!(matches!(get_kind(open_bytes(b"")), ErrorKind::Empty));
    assert!(matches!(get_kind(open_bytes(b"hi")), ErrorKind::NotACapture));
    assert!(matches!(get_kind(open_bytes(&compress_gzip(b"time,host\n"))), ErrorKind::NotACapture));
    assert!(matches!(get_kind(open_bytes(b"BZh91AY")), ErrorKind::UnsupportedCompression("bzip2")));
    assert!(matches!(get_kind(open_bytes(b"\x1f\x8b is no gzip header")), ErrorKind::Compression { tool: "gzip", .. }));
    assert!(matches!(get_kind(Files::open([directory.path()])), ErrorKind::Directory));
    assert!(matches!(get_kind(Files::open([directory.path().join("none")])), ErrorKind::NotFound));
}

#[test]
fn thousands_of_files_merge_in_time_order_whether_rotated_or_overlapping() {
    let all = build_packets(6000);
    let rotated: Vec<_> = all.chunks(3).rev().map(encode_pcap).collect();
    let select_stripe = |stripe| all.iter().skip(stripe).step_by(1500).cloned().collect::<Vec<_>>();
    let overlapping = (0..1500).map(|stripe| {
        if stripe % 99 == 0 {
            compress_gzip(&encode_pcap(&select_stripe(stripe)))
        } else {
            encode_pcap(&select_stripe(stripe))
        }
    });
    for set in [rotated, overlapping.collect()] {
        let directory = tempfile::tempdir().unwrap();
        let total = set.iter().map(|file| file.len() as u64).sum();
        let mut files = Files::open(save_files(&directory, set)).unwrap();
        let mut times = Vec::new();
        while files.read_burst(|frames| times.extend(frames.iter().map(|frame| frame.time_ns))).unwrap() != Burst::End {
            if times.len() == 3000 {
                let targets = std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|fd| fd?.path().read_link());
                assert!(targets.filter(|target| target.starts_with(directory.path())).count() <= super::MAX_OPEN_FILES);
            }
        }
        assert!(times.iter().eq(all.iter().map(|packet| &packet.0)));
        assert_eq!((files.progress().bytes_read(), files.progress().total_bytes()), (total, Some(total)));
    }
}

#[test]
fn timestamp_outlier_does_not_delay_file() {
    let mut all = build_packets(8);
    all[2].0 += 1_000_000 * SECOND;
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(
        read_without_warnings(
            Files::open(save_files(&directory, [encode_pcap(&all[4..]), encode_pcap(&all[..4])])).unwrap()
        ),
        all
    );
}

#[test]
fn corrupt_or_empty_file_does_not_affect_others() {
    let all = build_packets(6);
    let directory = tempfile::tempdir().unwrap();
    let set = [[encode_pcap(&all[..3]), vec![0xee; 99]].concat(), Vec::new(), encode_pcap(&[]), encode_pcap(&all[3..])];
    let mut files = Files::open(save_files(&directory, set)).unwrap();
    let (actual, result) = read_all(&mut files);
    assert_eq!(actual, all);
    assert!(matches!(result.unwrap_err().kind, ErrorKind::Corrupt { packet_count: 3, .. }));
    assert!(matches!(files.take_warnings()[..], [Warning::Empty { .. }]));
}

#[test]
fn any_changed_byte_yields_frames_or_error() {
    for file in [
        encode_pcap(&build_packets(3)),
        LITTLE.encode_pcapng(&build_packets(3)),
        compress_gzip(&encode_pcap(&build_packets(3))),
    ] {
        for (offset, value) in (0..file.len()).flat_map(|offset| [0, 1, 0x7f, 0xff].map(|value| (offset, value))) {
            let mut changed = file.clone();
            changed[offset] = value;
            if let Ok(mut files) = open_bytes(&changed) {
                assert!(read_all(&mut files).0.iter().all(|(_, bytes, wire_len, _)| bytes.len() <= *wire_len as usize));
            }
        }
    }
}

#[test]
fn concatenated_files_are_one_capture_with_any_header_fields() {
    const VERSION_OFFSET: usize = 4;
    let packets = build_packets(4);
    let (expected, magics) = ([&packets[..], &packets].concat(), [0xa1b2_c3d4, 0xa1b2_3c4d, 0xa1b2_cd34]);
    // The version, then `thiszone`, `sigfigs` and the snap length.
    let fields =
        [(2, 4, 3600, 0, 0), (2, 4, -18_000, 3, 262_144), (2, 4, 1, 6, -1), (2, 3, 8, 0, 96), (543, 0, 60, 0, 0)];
    for (first_writer, writer) in [(LITTLE, LITTLE), (LITTLE, BIG), (BIG, LITTLE), (BIG, BIG)] {
        for (magic, (major, minor, zone, accuracy, snap_length)) in
            fields.iter().flat_map(|&row| magics.map(|magic| (magic, row)))
        {
            let words = [writer.pack_halves(major, minor), zone as u32, accuracy, snap_length as u32];
            let mut second = writer.encode_pcap(magic, &packets);
            second[VERSION_OFFSET..][..16].copy_from_slice(&writer.encode_words(&words));
            for first in [first_writer.encode_pcap(magics[0], &packets), first_writer.encode_pcapng(&packets)] {
                let joined = SlowPipe(Cursor::new([first, second.clone()].concat()), 0);
                assert!(read_without_warnings(Files::from_reader("pipe", joined).unwrap()) == expected, "{words:?}");
            }
        }
    }
}

#[test]
fn timestamp_equal_to_magic_number_is_a_packet() {
    let packets = [build_packet(u64::from(0xa1b2_3c4d_u32.swap_bytes()) * SECOND + 5000, 60)];
    assert_eq!(read_without_warnings(open_bytes(&encode_pcap(&packets)).unwrap()), packets);
}

#[test]
fn old_versions_have_record_lengths_in_either_order() {
    let header = LITTLE.encode_words(&[0xa1b2_c3d4, LITTLE.pack_halves(2, 2), 0, 0, 4, 1]);
    let records = [[1, 0, 60, 4, 0], [1, 0, 4, 60, 0]].map(|words| LITTLE.encode_words(&words));
    let actual = read_without_warnings(open_bytes(&[header, records.concat()].concat()).unwrap());
    assert_eq!(actual, vec![(SECOND, vec![0; 4], 60, 1); 2]);
}
