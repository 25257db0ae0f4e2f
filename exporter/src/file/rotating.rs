//! A regular file that is only appended to or renamed.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::content::ContentType;
use crate::error::Error;
use crate::sink::Mode;

/// When the file is renamed and a new one is started. By default, never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rotation {
    /// Rotate before the file would exceed this size.
    pub max_bytes: Option<u64>,
    /// Rotate at each multiple of this interval since the Unix epoch.
    pub interval: Option<Duration>,
}

pub(super) struct RotatingFile {
    path: PathBuf,
    /// `None` if creating the new file failed after a rotation.
    file: Option<File>,
    length: u64,
    modified_at: SystemTime,
    content_type: ContentType,
    rotation: Rotation,
    mode: Mode,
    /// Whether the existing content has been checked for a partial write. That reads the whole file, so it is deferred
    /// to the first write instead of delaying startup.
    is_end_checked: bool,
}

impl RotatingFile {
    pub fn open(path: PathBuf, content_type: ContentType, rotation: Rotation, mode: Mode) -> Result<Self, Error> {
        let convert_error = |error: io::Error| match error.kind() {
            io::ErrorKind::WouldBlock => Error::OutputInUse(path.clone()),
            _ => Error::Output { name: path.display().to_string(), error },
        };
        let file = open_locked(&path).map_err(convert_error)?;
        if !content_type.matches_start(&file).map_err(convert_error)? {
            return Err(Error::OtherContent { path, format: content_type.format });
        }
        let metadata = file.metadata().map_err(convert_error)?;
        let (length, modified_at) = (metadata.len(), metadata.modified().map_err(convert_error)?);
        // A rename must move the file itself, not a link to it.
        let path = path.canonicalize().unwrap_or(path);
        Ok(Self {
            path,
            file: Some(file),
            length,
            modified_at,
            content_type,
            rotation,
            mode,
            is_end_checked: length == 0,
        })
    }

    pub fn max_bytes(&self) -> u64 {
        self.rotation.max_bytes.unwrap_or(u64::MAX)
    }

    /// Appends all of `bytes` or none.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.rotate_if_due(bytes.len())?;
        if !self.is_end_checked {
            self.isolate_partial_write()?;
            self.is_end_checked = true;
        }
        let mut file = self.open_file()?;
        let result = file.write_all(bytes);
        if result.is_ok() {
            self.length += bytes.len() as u64;
            self.modified_at = SystemTime::now();
        } else {
            self.is_end_checked = self.roll_back_partial_write().is_ok();
        }
        result
    }

    fn roll_back_partial_write(&mut self) -> io::Result<()> {
        let length = self.length;
        let file = self.open_file()?;
        // If the file is shorter than `length`, another program has truncated it, and `length` is invalid.
        if file.metadata()?.len() >= length { file.set_len(length) } else { Err(io::ErrorKind::Other.into()) }
    }

    fn isolate_partial_write(&mut self) -> io::Result<()> {
        self.length = self.open_file()?.metadata()?.len();
        let (content_type, length) = (self.content_type, self.length);
        if content_type.has_complete_end(self.open_file()?, length)? {
            return Ok(());
        }
        if content_type.is_plain_lines() {
            self.open_file()?.write_all(b"\n")?;
            self.length += 1;
        } else {
            let rotated_path = self.rotate()?;
            tracing::warn!(
                "{} ends with a partial write; renamed it to {}",
                self.path.display(),
                rotated_path.display()
            );
        }
        Ok(())
    }

    pub fn rotate_if_due(&mut self, appended_bytes: usize) -> io::Result<()> {
        let is_too_large = self.length + appended_bytes as u64 > self.max_bytes();
        let is_too_old = self.rotation.interval.is_some_and(|interval| {
            let period = |time| to_unix_seconds(time) / interval.as_secs().max(1);
            period(self.modified_at) != period(SystemTime::now())
        });
        if self.length > 0 && (is_too_large || is_too_old) {
            self.rotate()?;
        }
        Ok(())
    }

    /// Returns the old file's new name.
    fn rotate(&mut self) -> io::Result<PathBuf> {
        self.sync()?;
        let time = jiff::Timestamp::from_second(to_unix_seconds(self.modified_at) as i64).unwrap_or_default();
        let mut names = (0..).map(|serial| build_rotated_path(&self.path, time, serial));
        let name = names.find(|name| name.symlink_metadata().is_err()).expect("the iterator is infinite");
        match fs::rename(&self.path, &name) {
            // Another program has moved it already.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            renamed => renamed?,
        }
        (self.file, self.length) = (None, 0);
        self.open_file()?;
        Ok(name)
    }

    /// A replay can be repeated, so it does not sync.
    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().filter(|_| self.mode == Mode::Live).map_or(Ok(()), File::sync_data)
    }

    fn open_file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => open_locked(&self.path)?,
        };
        Ok(self.file.insert(file))
    }
}

fn open_locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

fn to_unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// `records.json.zst` becomes `records-20270102T170000Z-0000.json.zst`, so that names sort by time.
fn build_rotated_path(path: &Path, time: jiff::Timestamp, serial: u32) -> PathBuf {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let (stem, extensions) = name.split_at(path.file_prefix().unwrap_or_default().len());
    let stamp = format!("-{}-{serial:04}", time.strftime("%Y%m%dT%H%M%SZ"));
    path.with_file_name(OsStr::from_bytes(&[stem, stamp.as_bytes(), extensions].concat()))
}
