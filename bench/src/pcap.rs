//! Writing Ethernet frames as pcap, with times in microseconds.

use std::borrow::Borrow;
use std::io::{self, Write};

/// Little-endian, with timestamps in microseconds.
const MAGIC: u32 = 0xa1b2_c3d4;
const VERSION_2_4: u32 = 0x0004_0002;
const SNAPSHOT_LENGTH: u32 = 262_144;
const LINKTYPE_ETHERNET: u32 = 1;

/// An Ethernet frame, and when it was captured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Nanoseconds since the Unix epoch.
    pub time_ns: u64,
    pub bytes: Vec<u8>,
}

/// Writes a pcap file to a stream, which should be buffered.
pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub fn new(stream: W) -> io::Result<Self> {
        let mut writer = Self(stream);
        writer.write_words([MAGIC, VERSION_2_4, 0, 0, SNAPSHOT_LENGTH, LINKTYPE_ETHERNET])?;
        Ok(writer)
    }

    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let (micros, length) = (frame.time_ns / 1000, frame.bytes.len() as u32);
        self.write_words([(micros / 1_000_000) as u32, (micros % 1_000_000) as u32, length, length])?;
        self.0.write_all(&frame.bytes)
    }

    /// Flushes and returns the stream.
    pub fn finish(mut self) -> io::Result<W> {
        self.0.flush().map(|()| self.0)
    }

    fn write_words<const N: usize>(&mut self, words: [u32; N]) -> io::Result<()> {
        self.0.write_all(words.map(u32::to_le_bytes).as_flattened())
    }
}

/// A whole pcap file, in memory.
pub fn encode_file(frames: impl IntoIterator<Item = impl Borrow<Frame>>) -> Vec<u8> {
    let written = Writer::new(Vec::new()).and_then(|mut writer| {
        frames.into_iter().try_for_each(|frame| writer.write(frame.borrow()))?;
        writer.finish()
    });
    written.expect("writing to memory cannot fail")
}
