//! Checksums of data files, verified on every read.
//!
//! A file is a *body* of column chunks and a *trailer*: one checksum for each block of the body, then Parquet's page
//! index and footer. The log holds the checksum of the trailer. A query therefore verifies only the blocks that it
//! reads, and other Parquet readers skip the block checksums because no offset points at them.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::parquet::file::writer::SerializedFileWriter;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use serde::{Deserialize, Serialize};

use super::{Damage, DataFile};

/// About the size of a page or a Bloom filter. The checksums are a thousandth of the body.
const BLOCK_BYTES: u64 = 8 << 10;
const MAX_CACHED_BYTES: usize = 16 << 20;
/// What a cached file costs apart from its checksums.
const CACHE_ENTRY_BYTES: usize = 256;
/// Separates a file's path from its expected size and checksum. These are part of the path so that they reach a
/// cluster's executors inside the physical plan.
const PATH_SEPARATOR: &str = ".verify-";

pub fn compute_checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_128::oneshot(bytes) as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileChecksum {
    /// The length of the body. 0 if the file has no block checksums, so that `value` covers all of it.
    pub trailer_offset: u64,
    pub value: u64,
}

impl FileChecksum {
    pub(super) fn compute(file: &[u8], trailer_offset: usize) -> Self {
        Self { trailer_offset: trailer_offset as u64, value: compute_checksum(&file[trailer_offset..]) }
    }
}

/// Writes the trailer, and returns the complete file.
pub fn finish_file(mut writer: SerializedFileWriter<Vec<u8>>) -> anyhow::Result<(Vec<u8>, FileChecksum)> {
    writer.flush()?;
    let body = if writer.inner().len() as u64 > BLOCK_BYTES { &writer.inner()[..] } else { &[] };
    let blocks = body.chunks(BLOCK_BYTES as usize);
    let block_checksums: Vec<u8> = blocks.flat_map(|block| compute_checksum(block).to_le_bytes()).collect();
    let trailer_offset = body.len();
    writer.write_all(&block_checksums)?;
    let file = writer.into_inner()?;
    let checksum = FileChecksum::compute(&file, trailer_offset);
    Ok((file, checksum))
}

/// A data file, and what the log says about its content.
pub struct ExpectedFile {
    path: Path,
    size: u64,
    checksum: Option<FileChecksum>,
}

impl ExpectedFile {
    pub fn new(path: Path, file: &DataFile) -> Self {
        Self { path, size: file.manifest.map_or(file.bytes, |manifest| manifest.bytes), checksum: file.checksum }
    }

    /// The path under which [`VerifyingStore`] serves the file.
    pub fn encode_path(&self) -> String {
        let checksum = self.checksum.map(|checksum| format!("-{}-{}", checksum.trailer_offset, checksum.value));
        format!("{}{PATH_SEPARATOR}{}{}", self.path, self.size, checksum.unwrap_or_default())
    }

    fn decode_path(encoded: &Path) -> Option<Self> {
        let (path, numbers) = encoded.as_ref().rsplit_once(PATH_SEPARATOR)?;
        let (size, checksum) = match numbers.split('-').map(|text| text.parse().ok()).collect::<Option<Vec<_>>>()?[..] {
            [size] => (size, None),
            [size, trailer_offset, value] => (size, Some(FileChecksum { trailer_offset, value })),
            _ => return None,
        };
        Some(Self { path: Path::parse(path).ok()?, size, checksum })
    }

    /// Checks the complete content of the file.
    pub fn verify(&self, content: &[u8]) -> Result<(), Damage> {
        self.check_size(content.len() as u64)?;
        let Some(checksum) = self.checksum else { return Ok(()) };
        let (body, trailer) = content.split_at(checksum.trailer_offset as usize);
        self.check_trailer(checksum, trailer)?;
        self.check_blocks(0, body, trailer)
    }

    fn check_size(&self, size: u64) -> Result<(), Damage> {
        if size == self.size {
            return Ok(());
        }
        Err(Damage::new(&self.path, format!("it has {size} bytes, and the log says {}", self.size)))
    }

    fn check_trailer(&self, checksum: FileChecksum, trailer: &[u8]) -> Result<(), Damage> {
        if compute_checksum(trailer) == checksum.value {
            return Ok(());
        }
        Err(Damage::new(&self.path, "its checksum does not match"))
    }

    /// `blocks` start at the block boundary `offset`. `block_checksums` starts with that of the file's first block.
    fn check_blocks(&self, offset: u64, blocks: &[u8], block_checksums: &[u8]) -> Result<(), Damage> {
        for (index, block) in (offset / BLOCK_BYTES..).zip(blocks.chunks(BLOCK_BYTES as usize)) {
            if block_checksums.as_chunks().0.get(index as usize) != Some(&compute_checksum(block).to_le_bytes()) {
                let reason = format!("the checksum of the block at offset {} does not match", index * BLOCK_BYTES);
                return Err(Damage::new(&self.path, reason));
            }
        }
        Ok(())
    }
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::Generic { store: "data file", source: Box::new(damage) }
    }
}

/// The query engine's read-only view of the object store. It returns only bytes that match their checksums.
#[derive(Debug)]
pub struct VerifyingStore {
    inner: Arc<dyn ObjectStore>,
    block_checksums: Mutex<ChecksumCache>,
}

/// The verified block checksums of recently read files.
#[derive(Debug, Default)]
struct ChecksumCache {
    files: HashMap<Path, Bytes>,
    memory_bytes: usize,
}

impl ChecksumCache {
    fn insert(&mut self, path: &Path, block_checksums: &Bytes) {
        if self.memory_bytes >= MAX_CACHED_BYTES {
            *self = Self::default();
        }
        if self.files.insert(path.clone(), block_checksums.clone()).is_none() {
            self.memory_bytes += block_checksums.len() + CACHE_ENTRY_BYTES;
        }
    }
}

impl VerifyingStore {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, block_checksums: Mutex::default() }
    }

    /// Reads exactly `ranges`, and reports a missing or truncated file as [`Damage`].
    async fn fetch_ranges(&self, file: &ExpectedFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let is_complete = |parts: &[Bytes]| {
            parts.iter().zip(ranges).all(|(part, range)| part.len() as u64 == range.end - range.start)
        };
        let error = match self.inner.get_ranges(&file.path, ranges).await {
            Ok(parts) if is_complete(&parts) => return Ok(parts),
            Ok(_) => Damage::new(&file.path, "it is truncated").into(),
            Err(error) => error,
        };
        match self.inner.head(&file.path).await {
            Ok(metadata) => file.check_size(metadata.size)?,
            Err(Error::NotFound { .. }) => {
                let reason = "it is missing (unless this query has run for longer than --keep-replaced)";
                return Err(Damage::new(&file.path, reason).into());
            }
            Err(_) => {}
        }
        Err(error)
    }

    async fn read_verified(&self, file: &ExpectedFile, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > file.size) {
            return Err(Damage::new(&file.path, "its metadata points past its end").into());
        }
        let Some(checksum) = file.checksum else { return self.fetch_ranges(file, ranges).await };
        let body_length = checksum.trailer_offset;
        let lock_cache = || self.block_checksums.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = lock_cache().files.get(&file.path).cloned();

        // Disjoint extents that cover `ranges`, of complete blocks and the complete trailer.
        let align = |range: &Range<u64>| {
            let start = if range.start >= body_length { body_length } else { range.start / BLOCK_BYTES * BLOCK_BYTES };
            let block_end = (range.end / BLOCK_BYTES + 1) * BLOCK_BYTES;
            start..if range.end >= body_length { file.size } else { block_end.min(body_length) }
        };
        let trailer = cached.is_none().then_some(body_length..file.size);
        let mut extents: Vec<_> = ranges.iter().map(align).chain(trailer).collect();
        extents.sort_by_key(|extent| extent.start);
        extents.dedup_by(|next, previous| {
            let overlaps = next.start <= previous.end;
            previous.end = if overlaps { previous.end.max(next.end) } else { previous.end };
            overlaps
        });
        let parts = self.fetch_ranges(file, &extents).await?;

        // The last extent comes first, because it has the trailer unless the checksums are cached.
        let mut block_checksums = cached.unwrap_or_default();
        for (extent, part) in extents.iter().zip(&parts).rev() {
            let (blocks, trailer) = part.split_at((extent.end.min(body_length) - extent.start) as usize);
            if extent.end > body_length {
                file.check_trailer(checksum, trailer)?;
                block_checksums = Bytes::copy_from_slice(&trailer[..8 * body_length.div_ceil(BLOCK_BYTES) as usize]);
                lock_cache().insert(&file.path, &block_checksums);
            }
            file.check_blocks(extent.start, blocks, &block_checksums)?;
        }
        let slice = |range: &Range<u64>| {
            let index = extents.partition_point(|extent| extent.start <= range.start) - 1;
            let offset = extents[index].start;
            parts[index].slice((range.start - offset) as usize..(range.end - offset) as usize)
        };
        Ok(ranges.iter().map(slice).collect())
    }
}

impl fmt::Display for VerifyingStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "VerifyingStore({})", self.inner)
    }
}

fn build_unsupported_error() -> Error {
    Error::NotSupported { source: "queries can only read the data files that a table's log names".into() }
}

#[async_trait]
impl ObjectStore for VerifyingStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let file = ExpectedFile::decode_path(path).ok_or_else(build_unsupported_error)?;
        let range = options.range.map_or(Ok(0..file.size), |range| range.as_range(file.size));
        let range = range.map_err(|error| Damage::new(&file.path, error))?;
        let parts = self.read_verified(&file, std::slice::from_ref(&range)).await?;
        let (location, size, last_modified) = (path.clone(), file.size, chrono::DateTime::UNIX_EPOCH);
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter(parts).map(Ok).boxed()),
            meta: ObjectMeta { location, last_modified, size, e_tag: None, version: None },
            range,
            attributes: Default::default(),
        })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.read_verified(&ExpectedFile::decode_path(path).ok_or_else(build_unsupported_error)?, ranges).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        Err(build_unsupported_error())
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(build_unsupported_error())
    }

    fn delete_stream(&self, _: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        stream::iter([Err(build_unsupported_error())]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([Err(build_unsupported_error())]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(build_unsupported_error())
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(build_unsupported_error())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
    use datafusion::parquet::arrow::ArrowWriter;
    use object_store::memory::InMemory;

    use super::*;

    #[tokio::test]
    async fn ranged_reads_return_the_original_bytes_or_an_error() {
        let mut random = fastrand::Rng::with_seed(1);
        let column: ArrayRef = Arc::new(Int64Array::from_iter_values((0..30_000).map(|_| random.i64(..))));
        let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        let (original, checksum) = finish_file(writer.into_serialized_writer().unwrap().0).unwrap();
        let file = ExpectedFile { path: "a.parquet".into(), size: original.len() as u64, checksum: Some(checksum) };
        file.verify(&original).unwrap();

        let mut successful_reads = 0;
        for trial in 0..60 {
            let (mut content, inner) = (original.clone(), Arc::new(InMemory::new()));
            let flipped_offset = match trial % 3 {
                0 => random.u64(checksum.trailer_offset..file.size),
                _ => random.u64(..file.size),
            };
            content[flipped_offset as usize] ^= 1 << random.u8(..8);
            assert!(file.verify(&content).is_err());
            inner.put(&file.path, content.into()).await.unwrap();
            let store = VerifyingStore::new(inner);
            for _ in 0..4 {
                let starts = [random.u64(..file.size), random.u64(..file.size)];
                let ranges = starts.map(|start| start..file.size.min(start + random.u64(..40_000)));
                match store.get_ranges(&file.encode_path().into(), &ranges).await {
                    Ok(parts) => {
                        assert_eq!(parts, ranges.map(|range| &original[range.start as usize..range.end as usize]));
                        successful_reads += 1;
                    }
                    Err(error) => assert!(error.to_string().contains("/a.parquet is damaged"), "{error}"),
                }
            }
        }
        assert!(successful_reads > 40, "reads of intact blocks succeeded only {successful_reads} times");
    }
}
