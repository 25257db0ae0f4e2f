//! Checks that records can be appended to a file's existing content.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use tapline_record::{DecodeError, Format, FrameStatus, Framing, MAX_RECORD_BYTES, decode_records, read_frame};
use zstd::zstd_safe::find_frame_compressed_size;

const HEAD_BYTES: u64 = 4096;
/// A file is text if this many leading bytes include no control character.
const TEXT_SAMPLE_BYTES: usize = 256;
/// Exceeds the largest zstd frame that the sink writes.
const SCAN_BUFFER_BYTES: usize = 2 * MAX_RECORD_BYTES;

#[derive(Clone, Copy, Debug)]
pub(super) struct ContentType {
    pub format: Format,
    pub is_compressed: bool,
}

impl ContentType {
    /// Whether `file` is empty or begins with content of this type. Lines may be appended to any text.
    pub fn matches_start(self, file: &File) -> io::Result<bool> {
        let mut head = Vec::new();
        if self.is_compressed {
            let result = zstd::Decoder::new(file)?.take(HEAD_BYTES).read_to_end(&mut head);
            if result.is_err_and(|error| error.kind() != io::ErrorKind::UnexpectedEof) && head.is_empty() {
                return Ok(false);
            }
        } else {
            file.take(HEAD_BYTES).read_to_end(&mut head)?;
        }
        let is_text =
            head.iter().take(TEXT_SAMPLE_BYTES).all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
        Ok(match self.format.framing() {
            Framing::Lines => is_text,
            Framing::LengthDelimited => match decode_records(&head).next() {
                None => true,
                Some(Ok(_) | Err(DecodeError::Truncated | DecodeError::Oversized(_))) => !is_text,
                Some(Err(_)) => false,
            },
        })
    }

    /// Whether appending a newline is enough to isolate a partially written record.
    pub fn is_plain_lines(self) -> bool {
        self.format.framing() == Framing::Lines && !self.is_compressed
    }

    /// Whether `file`, of `length` bytes, ends with a complete line, record or zstd frame.
    pub fn has_complete_end(self, file: &File, length: u64) -> io::Result<bool> {
        if self.is_compressed {
            has_complete_zstd_frames(file, length)
        } else if self.is_plain_lines() {
            let mut last = *b"\n";
            file.read_at(&mut last, length.saturating_sub(1))?;
            Ok(last == *b"\n")
        } else {
            has_complete_records(file)
        }
    }
}

fn has_complete_records(mut file: &File) -> io::Result<bool> {
    file.rewind()?;
    let (mut input, mut frame) = (BufReader::with_capacity(SCAN_BUFFER_BYTES, file), Vec::new());
    loop {
        match read_frame(&mut input, &mut frame)? {
            // No record is empty, but a power failure can leave zeros at the end of a file.
            FrameStatus::Complete if frame != [0] => {}
            status => return Ok(status == FrameStatus::End),
        }
    }
}

fn has_complete_zstd_frames(file: &File, length: u64) -> io::Result<bool> {
    let (mut buffer, mut offset) = (vec![0; length.min(SCAN_BUFFER_BYTES as u64) as usize], 0);
    while offset < length {
        let read_bytes = file.read_at(&mut buffer, offset)?;
        let mut complete_bytes = 0;
        while let Ok(frame_bytes) = find_frame_compressed_size(&buffer[complete_bytes..read_bytes]) {
            complete_bytes += frame_bytes;
        }
        if complete_bytes == 0 {
            return Ok(false);
        }
        offset += complete_bytes as u64;
    }
    Ok(true)
}
