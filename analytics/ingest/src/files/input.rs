//! An open input file, which can be read several times.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, ensure};

use crate::archive::{self, MemberVisitor};
use crate::hash_bytes;

/// A file may expand to this multiple of its size, or to `MIN_EXPANSION_LIMIT_BYTES` if that is more.
const MAX_EXPANSION_RATIO: u64 = 200;
const MIN_EXPANSION_LIMIT_BYTES: u64 = 64 << 20;

/// Returns a hash that changes whenever the file does.
pub fn compute_file_stamp(path: &Path, metadata: &Metadata) -> i64 {
    let numbers = [metadata.ino() as i64, metadata.len() as i64, metadata.ctime(), metadata.ctime_nsec()];
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    hash_bytes(&[numbers.map(i64::to_le_bytes).as_flattened(), name].concat())
}

/// Returns whether any process has `file` open for writing, in which case the kernel refuses a read lease.
/// Returns `None` for another user's file, and on network file systems, which refuse leases for other reasons too.
pub fn has_open_writer(file: &File) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    // NFS, CIFS and SMB2.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    let descriptor = file.as_raw_fd();
    // SAFETY: the calls take an open descriptor, integers, and a `statfs`, for which zeros are valid. A writer that
    // opens the file during the lease raises SIGURG, which is ignored, instead of SIGIO, which is fatal.
    unsafe {
        let mut file_system: libc::statfs = std::mem::zeroed();
        if libc::fstatfs(descriptor, &raw mut file_system) != 0
            || NETWORK_FILE_SYSTEMS.contains(&(file_system.f_type as u32))
            || libc::fcntl(descriptor, F_SETSIG, libc::SIGURG) != 0
        {
            return None;
        }
        if libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) == 0 {
            libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK);
            return Some(false);
        }
    }
    (io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock).then_some(true)
}

/// Has its own offset, so that two passes over one file can be in progress.
struct PositionalReader<'a> {
    file: &'a File,
    offset: u64,
    shared_offset: &'a AtomicU64,
}

impl Read for PositionalReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        self.shared_offset.store(self.offset, Ordering::Relaxed);
        Ok(length)
    }
}

/// The first `size` bytes of a file, which is all of it at the time of opening.
pub struct InputFile {
    file: Arc<File>,
    pub size: u64,
    /// Where the last read ended.
    pub read_offset: Arc<AtomicU64>,
    pub(super) name: String,
    /// Zero for a pipe.
    pub(super) stamp: i64,
    is_being_written: bool,
}

impl InputFile {
    /// `-` is standard input. A pipe can be read only once, so its content is saved in `pipe_copy`.
    pub(crate) fn open(path: &Path, pipe_copy: &mut Option<Arc<File>>) -> Result<Self> {
        let name = path.display().to_string();
        if let Some(copy) = pipe_copy {
            let size = copy.metadata()?.len();
            return Ok(Self {
                file: copy.clone(),
                size,
                read_offset: Arc::default(),
                name,
                stamp: 0,
                is_being_written: false,
            });
        }
        let mut file = File::open(if name == "-" { Path::new("/dev/stdin") } else { path })?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "it is a directory; name the files in it");
        if metadata.is_file() {
            let (size, stamp) = (metadata.len(), compute_file_stamp(path, &metadata));
            let is_being_written = has_open_writer(&file) == Some(true) || file.metadata()?.len() != size;
            return Ok(Self { file: Arc::new(file), size, read_offset: Arc::default(), name, stamp, is_being_written });
        }
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut file, &mut copy)?;
        *pipe_copy = Some(Arc::new(copy));
        Self::open(path, pipe_copy)
    }

    /// Returns whether the member `name` was open for writing when the file was opened. A tar member never is.
    pub fn is_growing(&self, name: &str) -> bool {
        self.is_being_written && name == self.name
    }

    pub fn visit_members(&self, visit: &mut MemberVisitor<'_>) -> Result<()> {
        let max_bytes = MIN_EXPANSION_LIMIT_BYTES.max(self.size.saturating_mul(MAX_EXPANSION_RATIO));
        let input = PositionalReader { file: &self.file, offset: 0, shared_offset: &self.read_offset }.take(self.size);
        archive::visit_members(input, &self.name, max_bytes, visit)
    }
}
