//! One capture, read through one reused buffer that its frames borrow from.

use arrayvec::ArrayVec;

use super::error::{Error, ErrorKind};
use super::format::Format;
use super::input::{Input, InputSource, Progress, ReadStatus};
use super::record::Record;
use crate::Frame;

pub(super) const BURST_SIZE: usize = 128;
/// Large enough to make the system call cheap, and small enough to be parsed from the core's own cache.
const CHUNK_SIZE: usize = 256 << 10;
/// For probing the start of a file, and for each of very many files that overlap in time.
const SMALL_CHUNK_SIZE: usize = 8 << 10;
/// The kernel copies fastest to the start of a cache line.
const CACHE_LINE_SIZE: usize = 64;

pub(super) enum BurstStatus {
    Delivered(usize),
    TimedOut,
    End,
    /// The file ends inside a record.
    Truncated,
}

pub(super) struct Reader {
    input: Input,
    format: Format,
    /// `buffer[start..end]` has been read and not yet delivered.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    chunk_size: usize,
    /// How the input ended. It is returned once the buffer has no complete packet left.
    final_status: Option<Result<BurstStatus, ErrorKind>>,
    packet_count: u64,
    last_time_ns: u64,
}

impl Reader {
    pub fn open(source: &mut InputSource, progress: &Progress, keep_open: bool) -> Result<Box<Self>, Error> {
        let chunk_size = if keep_open { CHUNK_SIZE } else { SMALL_CHUNK_SIZE };
        source
            .open(progress, keep_open, chunk_size)
            .and_then(|input| Self::new(input, chunk_size))
            .map_err(|kind| source.build_error(kind))
    }

    fn new(input: Input, chunk_size: usize) -> Result<Box<Self>, ErrorKind> {
        let mut reader = Box::new(Self {
            input,
            format: Format::Unknown,
            buffer: vec![0; chunk_size + chunk_size / 8],
            start: 0,
            end: 0,
            chunk_size,
            final_status: None,
            packet_count: 0,
            last_time_ns: 0,
        });
        while reader.unread().len() < 4 && reader.final_status.is_none() {
            reader.fill_buffer();
        }
        if Format::has_magic(reader.unread()) {
            return Ok(reader);
        }
        match (reader.final_status.take(), reader.unread()) {
            (Some(Err(kind)), _) => Err(kind),
            (Some(Ok(BurstStatus::Truncated)), _) => {
                reader.final_status = Some(Ok(BurstStatus::Truncated));
                Ok(reader)
            }
            (_, []) => Err(ErrorKind::Empty),
            _ => Err(ErrorKind::NotACapture),
        }
    }

    pub fn packet_count(&self) -> u64 {
        self.packet_count
    }

    /// Delivers the next packet, and then those in the buffer whose time is at most `limit_ns`.
    #[inline]
    pub fn read_burst(
        &mut self,
        limit_ns: u64,
        process: &mut impl FnMut(&[Frame<'_>]),
    ) -> Result<BurstStatus, ErrorKind> {
        if self.seek_packet().is_none() {
            return self.final_status.take().unwrap_or(Ok(BurstStatus::TimedOut));
        }
        let mut frames = ArrayVec::<Frame<'_>, BURST_SIZE>::new();
        let unread = &self.buffer[self.start..self.end];
        let remaining = match &self.format {
            // The compiler specialises this copy of the loop.
            Format::Pcap(pcap) if let Some(usual) = pcap.as_usual_variant() => {
                parse_frames(unread, limit_ns, &mut frames, |bytes, _| usual.parse_record(bytes))
            }
            format => parse_frames(unread, limit_ns, &mut frames, |bytes, previous| {
                format.parse_record(bytes, previous.map_or(self.last_time_ns, |frame| frame.time_ns))
            }),
        };
        let time_ns = frames.last().map_or(self.last_time_ns, |frame| frame.time_ns);
        process(&frames);
        (self.start, self.last_time_ns) = (self.end - remaining.len(), time_ns);
        self.packet_count += frames.len() as u64;
        Ok(BurstStatus::Delivered(frames.len()))
    }

    /// Returns this file's key in a merge, or 0 if only its final status remains.
    ///
    /// The key is the earlier of the next two timestamps, so that one outlier does not delay the rest of the file.
    pub fn peek_time(&mut self) -> u64 {
        let (time_ns, length) = loop {
            match self.seek_packet() {
                Some(packet) => break packet,
                None if self.final_status.is_some() => return 0,
                None => {}
            }
        };
        while matches!(self.format.parse_record(&self.unread()[length..], time_ns), Record::Incomplete)
            && self.fill_buffer()
        {}
        match self.format.parse_record(&self.unread()[length..], time_ns) {
            Record::Packet(following, _) => time_ns.min(following.time_ns),
            _ => time_ns,
        }
    }

    fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Reads until a complete packet is at the start of the buffer, and returns its time and its record's length.
    fn seek_packet(&mut self) -> Option<(u64, usize)> {
        loop {
            let unread = &self.buffer[self.start..self.end];
            let consumed = match self.format.parse_record(unread, self.last_time_ns) {
                Record::Packet(frame, length) => return Some((frame.time_ns, length)),
                Record::Other => self.format.consume_other(unread),
                Record::Incomplete => Ok(None),
            };
            match consumed {
                Ok(Some(length)) => self.start += length,
                Ok(None) if self.fill_buffer() => {}
                Ok(None) => {
                    if self.start < self.end && matches!(self.final_status, Some(Ok(BurstStatus::End))) {
                        self.final_status = Some(Ok(BurstStatus::Truncated));
                    }
                    return None;
                }
                Err(reason) => {
                    self.final_status = Some(Err(ErrorKind::Corrupt { packet_count: self.packet_count, reason }));
                    return None;
                }
            }
        }
    }

    /// Reads once, and returns whether any bytes were added.
    fn fill_buffer(&mut self) -> bool {
        if self.final_status.is_some() {
            return false;
        }
        if self.start >= CACHE_LINE_SIZE {
            let unread_length = self.end - self.start;
            let start = (self.buffer.as_ptr().addr() + unread_length).wrapping_neg() % CACHE_LINE_SIZE;
            self.buffer.copy_within(self.start..self.end, start);
            (self.start, self.end) = (start, start + unread_length);
        }
        let free_range = self.end..self.end + self.chunk_size;
        if self.buffer.len() < free_range.end {
            self.buffer.resize(free_range.end, 0);
        }
        match self.input.read(&mut self.buffer[free_range]) {
            Ok(ReadStatus::Bytes(length)) => {
                self.end += length;
                return true;
            }
            Ok(ReadStatus::TimedOut) => {}
            Ok(ReadStatus::End) => self.final_status = Some(Ok(BurstStatus::End)),
            Ok(ReadStatus::Truncated) => self.final_status = Some(Ok(BurstStatus::Truncated)),
            Err(kind) => self.final_status = Some(Err(kind)),
        }
        false
    }
}

/// Appends the first packet of `bytes`, and then those whose time is at most `limit_ns`. Returns the other bytes.
///
/// `parse_record` is also given the previous frame.
#[inline(always)]
fn parse_frames<'a>(
    mut bytes: &'a [u8],
    limit_ns: u64,
    frames: &mut ArrayVec<Frame<'a>, BURST_SIZE>,
    parse_record: impl Fn(&'a [u8], Option<&Frame<'a>>) -> Record<'a>,
) -> &'a [u8] {
    while !frames.is_full()
        && let Record::Packet(frame, length) = parse_record(bytes, frames.last())
        && (frame.time_ns <= limit_ns || frames.is_empty())
    {
        frames.push(frame);
        bytes = &bytes[length..];
    }
    bytes
}
