//! Batches on disk, until the broker has acknowledged them.
//!
//! The spool is a directory of segments named `NUMBER.spool1`, where 1 is the format version. A run appends only to
//! segments that it created. An acknowledged entry is marked in place, and a segment is deleted when it has no pending
//! entry.

mod entry;
mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Cursor};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use entry::{HEADER_BYTES, Header};
use segment::{ScanResult, Segment};
use tapline_kafka::MessageHeaders;
use tapline_record::Format;

use crate::batch::Batch;
use crate::error::Error;
use crate::monitor::{LossCause, SinkMonitor};
use crate::truncation::{MAX_ENCODED_BYTES, truncate_encoded_record};

const EXTENSION: &str = "spool1";
const SEGMENT_BYTES: u64 = 8 << 20;
/// Bounds the writes that a power failure can lose.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct SpoolConfig {
    /// Created if it is missing, and locked for the run.
    pub directory: PathBuf,
    pub max_bytes: u64,
}

/// An entry that the caller has taken. It stays on disk until it is reported as [`Spool::mark_delivered`].
#[derive(Debug)]
pub(crate) struct EntryHandle {
    segment: u64,
    offset: u64,
    record_count: u32,
}

pub(crate) struct Spool {
    config: SpoolConfig,
    /// Holds the lock.
    directory: File,
    segments: BTreeMap<u64, Segment>,
    /// The number of the segment that is appended to, which may not exist yet.
    newest: u64,
    bytes: u64,
    unsynced_since: Option<Instant>,
    compressor: zstd::bulk::Compressor<'static>,
    decompressor: zstd::bulk::Decompressor<'static>,
    buffer: Vec<u8>,
    monitor: SinkMonitor,
}

impl Spool {
    /// Reads no segment, so a large spool does not delay startup.
    pub fn open(config: SpoolConfig, monitor: SinkMonitor) -> Result<Self, Error> {
        let convert_error = |error| Error::Spool { directory: config.directory.clone(), error };
        DirBuilder::new().recursive(true).mode(0o700).create(&config.directory).map_err(convert_error)?;
        let directory = File::open(&config.directory).map_err(convert_error)?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::SpoolInUse(config.directory.clone()),
            TryLockError::Error(error) => convert_error(error),
        })?;
        let mut segments = BTreeMap::new();
        for file in fs::read_dir(&config.directory).map_err(convert_error)? {
            let path = file.map_err(convert_error)?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
            let Some((Ok(number), extension)) = name.map(|(stem, rest)| (stem.parse::<u32>(), rest)) else { continue };
            if extension == EXTENSION {
                let length = path.metadata().map_err(convert_error)?.len();
                segments.insert(u64::from(number), Segment::from_existing(path, length));
            } else if extension.strip_prefix("spool").is_some_and(|version| version.parse::<u32>().is_ok()) {
                return Err(Error::SpoolVersion(path));
            }
        }
        let newest = segments.last_key_value().map_or(0, |(number, _)| number + 1);
        // Detect an unwritable directory at startup instead of during an outage. A full disk may be temporary.
        match Segment::create(config.directory.join(format_segment_name(newest))) {
            Ok(segment) => drop(segments.insert(newest, segment)),
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
            Err(error) => return Err(convert_error(error)),
        }
        let mut spool = Self {
            bytes: segments.values().map(|segment| segment.length).sum(),
            config,
            directory,
            segments,
            newest,
            unsynced_since: None,
            compressor: zstd::bulk::Compressor::new(1).map_err(Error::Start)?,
            decompressor: zstd::bulk::Decompressor::new().map_err(Error::Start)?,
            buffer: Vec::new(),
            monitor,
        };
        spool.monitor.lock_totals().spool_bytes = spool.bytes;
        spool
            .segments
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| spool.remove_if_drained(number));
        Ok(spool)
    }

    /// Stores a batch as a taken entry. On failure, logs a warning and returns `None`.
    pub fn store(&mut self, headers: MessageHeaders, batch: &Batch) -> Option<EntryHandle> {
        let stored = self.append(headers, batch);
        if let Err(error) = &stored {
            let directory = self.config.directory.display();
            tracing::warn!("records will be lost: the spool in {directory} cannot store a batch: {error}");
            self.remove_if_drained(self.newest);
        }
        stored.ok()
    }

    fn append(&mut self, headers: MessageHeaders, batch: &Batch) -> io::Result<EntryHandle> {
        self.encode(headers, batch)?;
        let length = self.buffer.len() as u64;
        if self.bytes + length > self.config.max_bytes {
            return Err(io::Error::other("it is full; raise --spool-size"));
        }
        // Space is freed one segment at a time, so a small spool needs small segments.
        let segment_bytes = SEGMENT_BYTES.min(self.config.max_bytes / 8);
        if self.segments.get(&self.newest).is_some_and(|segment| segment.length >= segment_bytes) {
            self.sync();
            self.newest += 1;
            self.segments.entry(self.newest - 1).and_modify(Segment::close);
        }
        if !self.segments.contains_key(&self.newest) {
            self.segments
                .insert(self.newest, Segment::create(self.config.directory.join(format_segment_name(self.newest)))?);
        }
        let segment = self.segments.get_mut(&self.newest).expect("the segment was inserted above");
        let offset = segment.append(&self.buffer)?;
        segment.taken.insert(offset);
        segment.own_record_count = segment.own_record_count.map(|records| records + u64::from(batch.record_count));
        self.bytes += length;
        self.unsynced_since.get_or_insert_with(Instant::now);
        let mut totals = self.monitor.lock_totals();
        totals.spooled += u64::from(batch.record_count);
        totals.ever_spooled += u64::from(batch.record_count);
        totals.spool_bytes = self.bytes;
        Ok(EntryHandle { segment: self.newest, offset, record_count: batch.record_count })
    }

    fn encode(&mut self, headers: MessageHeaders, batch: &Batch) -> io::Result<()> {
        self.buffer.resize(HEADER_BYTES, 0);
        self.buffer.reserve(zstd::compress_bound(batch.bytes.len()));
        let mut body = Cursor::new(&mut self.buffer);
        body.set_position(HEADER_BYTES as u64);
        self.compressor.compress_to_buffer(&batch.bytes, &mut body)?;
        let (head, body) = self.buffer.split_at_mut(HEADER_BYTES);
        let header = Header {
            is_delivered: false,
            headers,
            bucket: batch.bucket,
            record_count: batch.record_count,
            plain_bytes: batch.bytes.len() as u32,
            body_bytes: body.len() as u32,
            body_checksum: crc32fast::hash(body),
        };
        head.copy_from_slice(&header.encode());
        Ok(())
    }

    /// Whether [`Self::take`] may find an entry.
    pub fn has_pending(&self) -> bool {
        self.segments.values().any(|segment| !segment.is_fully_scanned())
    }

    /// Takes the oldest pending entry, and reads it into `batch`.
    pub fn take(&mut self, batch: &mut Batch) -> Option<(EntryHandle, MessageHeaders)> {
        let mut first = 0;
        loop {
            let (&number, segment) =
                self.segments.range_mut(first..).find(|(_, segment)| !segment.is_fully_scanned())?;
            first = number;
            let damage = match segment.read_next(&mut self.buffer) {
                Ok(ScanResult::Skipped) => 0,
                Ok(ScanResult::Damage { bytes }) => bytes,
                Ok(ScanResult::Entry { offset, header }) => {
                    batch.clear();
                    batch.bytes.reserve(header.plain_bytes as usize);
                    if self.decompressor.decompress_to_buffer(&self.buffer, &mut batch.bytes).is_ok() {
                        (batch.bucket, batch.record_count) = (header.bucket, header.record_count);
                        let is_oversized = batch.record_count == 1 && batch.bytes.len() > MAX_ENCODED_BYTES;
                        if is_oversized && truncate_encoded_record(header.headers.format, &mut batch.bytes).is_some() {
                            self.monitor.count_truncated();
                        }
                        segment.taken.insert(offset);
                        return Some((
                            EntryHandle { segment: number, offset, record_count: header.record_count },
                            header.headers,
                        ));
                    }
                    header.entry_bytes()
                }
                Err(error) => {
                    tracing::warn!("cannot open {}: {error}", segment.path.display());
                    first += 1;
                    continue;
                }
            };
            if damage > 0 {
                self.monitor.lock_totals().damaged_bytes += damage;
                let path = segment.path.display();
                tracing::warn!("records lost: skipped {damage} partially written or damaged bytes in {path}");
            }
            self.remove_if_drained(number);
        }
    }

    /// Makes the entry pending again. An entry that is neither requeued nor delivered remains for the next run.
    pub fn requeue(&mut self, handle: EntryHandle) {
        let segment = self.segments.get_mut(&handle.segment).expect("a segment stays while an entry is taken");
        segment.taken.remove(&handle.offset);
        segment.cursor = segment.cursor.min(handle.offset);
    }

    pub fn mark_delivered(&mut self, handle: EntryHandle) {
        let segment = self.segments.get_mut(&handle.segment).expect("a segment stays while an entry is taken");
        segment.mark_delivered(handle.offset);
        let (records, mut totals) = (u64::from(handle.record_count), self.monitor.lock_totals());
        match &mut segment.own_record_count {
            Some(pending_count) => {
                // A corrupt state field can cause an entry to be delivered twice.
                let records = records.min(*pending_count);
                *pending_count -= records;
                totals.spooled -= records;
                totals.delivered += records;
            }
            None => totals.drained += records,
        }
        drop(totals);
        self.remove_if_drained(handle.segment);
    }

    /// Deletes a segment that has no pending or taken entry.
    fn remove_if_drained(&mut self, number: u64) {
        let Some(segment) = self.segments.get(&number) else { return };
        if !segment.taken.is_empty() || !(segment.is_fully_scanned() || segment.own_record_count == Some(0)) {
            return;
        }
        if let Err(error) = fs::remove_file(&segment.path) {
            tracing::warn!("cannot remove {}: {error}", segment.path.display());
            self.newest += u64::from(number == self.newest);
        }
        self.bytes -= segment.length;
        let (unreadable, mut totals) = (segment.own_record_count.unwrap_or(0), self.monitor.lock_totals());
        totals.spooled -= unreadable;
        totals.lost[LossCause::SpoolDamaged] += unreadable;
        totals.spool_bytes = self.bytes;
        self.segments.remove(&number);
    }

    pub fn sync_if_due(&mut self) {
        if self.unsynced_since.is_some_and(|since| since.elapsed() >= SYNC_INTERVAL) {
            self.sync();
        }
    }

    pub fn sync(&mut self) {
        if self.unsynced_since.take().is_some()
            && let Some(segment) = self.segments.get_mut(&self.newest)
            && let Err(error) = segment.sync().and_then(|()| self.directory.sync_all())
        {
            tracing::warn!("cannot flush {} to disk: {error}", segment.path.display());
        }
    }
}

/// Whether `directory` holds segments that no probe is draining.
pub fn is_spool_abandoned(directory: &Path) -> bool {
    let mut files = fs::read_dir(directory).into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|extension| extension == EXTENSION))
        && File::open(directory).is_ok_and(|directory| directory.try_lock_shared().is_ok())
}

/// If `path` is a spool segment, calls `visit` for each pending batch and returns the number of damaged bytes. It does
/// not write, so a probe may be running.
pub fn read_spool_segment(path: &Path, mut visit: impl FnMut(Format, &[u8])) -> io::Result<Option<u64>> {
    if path.extension().is_none_or(|extension| extension != EXTENSION) {
        return Ok(None);
    }
    let (mut segment, mut body, mut damaged) = (Segment::open_read_only(path.into())?, Vec::new(), 0);
    while !segment.is_fully_scanned() {
        match segment.read_next(&mut body)? {
            ScanResult::Entry { header, .. } => visit(header.headers.format, &zstd::decode_all(&body[..])?),
            ScanResult::Damage { bytes } => damaged += bytes,
            ScanResult::Skipped => {}
        }
    }
    Ok(Some(damaged))
}

fn format_segment_name(segment: u64) -> String {
    format!("{segment:010}.{EXTENSION}")
}
