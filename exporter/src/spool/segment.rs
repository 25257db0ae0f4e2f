//! One file of the spool: entries, back to back.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use super::entry::{DELIVERED, HEADER_BYTES, Header, MAGIC, STATE};

/// What was read at a segment's cursor.
pub(super) enum ScanResult {
    /// The body is in the caller's buffer.
    Entry {
        offset: u64,
        header: Header,
    },
    /// An entry that is delivered or taken, or damage that was already reported.
    Skipped,
    Damage {
        bytes: u64,
    },
}

#[derive(Debug)]
pub(super) struct Segment {
    pub path: PathBuf,
    /// Opened when it is needed, since a large spool has more segments than a process may have files.
    file: Option<File>,
    pub length: u64,
    /// No entry before this offset is pending.
    pub cursor: u64,
    /// The offsets of entries that are in flight, or were rejected and are held for the next run.
    pub taken: BTreeSet<u64>,
    /// The offsets of damage that has been reported, and of delivered entries that could not be marked.
    skipped: BTreeSet<u64>,
    /// The number of undelivered records, if this run created the segment.
    pub own_record_count: Option<u64>,
}

impl Segment {
    pub fn from_existing(path: PathBuf, length: u64) -> Self {
        Self { path, file: None, length, cursor: 0, taken: [].into(), skipped: [].into(), own_record_count: None }
    }

    /// Opens a segment for inspection.
    pub fn open_read_only(path: PathBuf) -> io::Result<Self> {
        let file = File::open(&path)?;
        let length = file.metadata()?.len();
        Ok(Self { file: Some(file), ..Self::from_existing(path, length) })
    }

    pub fn create(path: PathBuf) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        Ok(Self { file: Some(file), own_record_count: Some(0), ..Self::from_existing(path, 0) })
    }

    fn open_file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => File::options().read(true).write(true).open(&self.path)?,
        };
        Ok(self.file.insert(file))
    }

    pub fn close(&mut self) {
        self.file = None;
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.open_file()?.sync_data()
    }

    /// Returns the entry's offset.
    pub fn append(&mut self, entry: &[u8]) -> io::Result<u64> {
        let offset = self.length;
        let file = self.open_file()?;
        if let Err(error) = file.write_all_at(entry, offset) {
            // If this fails too, the next entry overwrites the part that was written.
            let _ = file.set_len(offset);
            return Err(error);
        }
        self.length += entry.len() as u64;
        Ok(offset)
    }

    pub fn mark_delivered(&mut self, offset: u64) {
        self.taken.remove(&offset);
        if self.open_file().and_then(|file| file.write_all_at(&DELIVERED, offset + STATE.start as u64)).is_err() {
            self.skipped.insert(offset);
        }
    }

    pub fn is_fully_scanned(&self) -> bool {
        self.cursor >= self.length
    }

    /// Advances the cursor past one entry or one damaged range. An error does not imply that the content is damaged.
    pub fn read_next(&mut self, body: &mut Vec<u8>) -> io::Result<ScanResult> {
        let offset = self.cursor;
        let mut head = [0; HEADER_BYTES];
        let header = if self.read(&mut head, offset)? { Header::decode(&head) } else { None };
        if let Some(header) = header.filter(|header| offset + header.entry_bytes() <= self.length) {
            let found = if header.is_delivered || self.taken.contains(&offset) || self.skipped.contains(&offset) {
                Some(ScanResult::Skipped)
            } else {
                body.resize(header.body_bytes as usize, 0);
                let complete = self.read(body, offset + HEADER_BYTES as u64)?;
                (complete && crc32fast::hash(body) == header.body_checksum)
                    .then_some(ScanResult::Entry { offset, header })
            };
            if let Some(found) = found {
                self.cursor += header.entry_bytes();
                return Ok(found);
            }
        }
        self.cursor = self.find_header(offset + 1, body)?;
        Ok(if self.skipped.insert(offset) {
            ScanResult::Damage { bytes: self.cursor - offset }
        } else {
            ScanResult::Skipped
        })
    }

    /// Returns the next offset at which a header may begin.
    fn find_header(&mut self, mut from: u64, block: &mut Vec<u8>) -> io::Result<u64> {
        while from + HEADER_BYTES as u64 <= self.length {
            block.resize((self.length - from).min(4096) as usize, 0);
            block.fill(0);
            self.read(block, from)?;
            if let Some(index) = block.windows(MAGIC.len()).position(|bytes| bytes == MAGIC) {
                return Ok(from + index as u64);
            }
            from += (block.len() - MAGIC.len() + 1) as u64;
        }
        Ok(self.length)
    }

    /// Returns false if the file was truncated or removed, or the read fails.
    fn read(&mut self, bytes: &mut [u8], offset: u64) -> io::Result<bool> {
        match self.open_file() {
            Ok(file) => Ok(file.read_exact_at(bytes, offset).is_ok()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }
}
