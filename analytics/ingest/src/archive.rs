//! Streaming reads of plain, gzip, zstd and tar input.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;
use tapline_text::Compression;

pub const BUFFER_BYTES: usize = 128 << 10;
const TAR_HEADER_BYTES: u64 = 512;
const TAR_MAGIC_RANGE: std::ops::Range<usize> = 257..263;

/// Receives the name and the decompressed content of one member.
pub type MemberVisitor<'a> = dyn FnMut(&str, &mut dyn Read) -> Result<()> + 'a;

/// Fails once all readers that share `remaining_bytes` have exhausted it.
struct LimitedReader<'a, R> {
    input: R,
    remaining_bytes: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let remaining_bytes = self.remaining_bytes.get().checked_sub(length as u64);
        let limit_error = || io::Error::new(io::ErrorKind::FileTooLarge, "it expands past the limit");
        self.remaining_bytes.set(remaining_bytes.ok_or_else(limit_error)?);
        Ok(length)
    }
}

/// Fails if `input` ends early, which the tar reader reports as a shorter member.
struct ExactLengthReader<R> {
    input: R,
    remaining_bytes: u64,
}

impl<R: Read> Read for ExactLengthReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.remaining_bytes -= length as u64;
        let is_truncated = length == 0 && self.remaining_bytes > 0 && !buffer.is_empty();
        if is_truncated { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(length) }
    }
}

/// Returns the first bytes of `input`, and a reader of all of it.
fn peek_prefix<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut prefix = Vec::new();
    input.by_ref().take(TAR_HEADER_BYTES).read_to_end(&mut prefix)?;
    Ok((prefix.clone(), Box::new(Cursor::new(prefix).chain(input))))
}

/// Like [`peek_prefix`], for the decompressed content of `input`.
fn decompress_input<'a>(
    input: impl Read + 'a,
    remaining_bytes: &'a Cell<u64>,
) -> Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let (prefix, input) = peek_prefix(input)?;
    let input: Box<dyn Read> = match Compression::detect(&prefix) {
        None => return Ok((prefix, input)),
        Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(BufReader::with_capacity(BUFFER_BYTES, input))),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(BufReader::with_capacity(BUFFER_BYTES, input))?),
        Some(Compression::Zip) => bail!("it is a zip file or a workbook; save it as CSV, plain or gzip"),
        Some(other) => bail!("it is compressed with {0}; pipe it through `{0} -dc`", other.name()),
    };
    Ok(peek_prefix(LimitedReader { input, remaining_bytes })?)
}

/// Calls `visit` for `input` or, if it is a tar archive, for each file in it. It may expand to `max_bytes` in total.
pub fn visit_members(input: impl Read, name: &str, max_bytes: u64, visit: &mut MemberVisitor<'_>) -> Result<()> {
    let remaining_bytes = Cell::new(max_bytes);
    let (prefix, mut input) = decompress_input(input, &remaining_bytes)?;
    if !matches!(prefix.get(TAR_MAGIC_RANGE), Some(b"ustar\0" | b"ustar ")) || !prefix.contains(&0) {
        return visit(name, &mut input);
    }
    let mut archive = tar::Archive::new(input);
    for entry in archive.entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let is_hidden = path.file_name().is_none_or(|name| name.as_encoded_bytes().starts_with(b"."));
        if entry.header().entry_type().is_file() && !is_hidden {
            let member = ExactLengthReader { remaining_bytes: entry.size(), input: entry };
            decompress_input(member, &remaining_bytes)
                .and_then(|(_, mut input)| visit(&format!("{name}/{}", path.display()), &mut input))
                .with_context(|| format!("in {}", path.display()))?;
        }
    }
    // The gzip checksum follows the end of the archive.
    Ok(io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)?)
}
