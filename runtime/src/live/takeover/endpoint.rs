//! The socket in the state directory on which a running probe accepts a successor.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

const SOCKET_NAME: &str = "takeover.sock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TakeoverEvent {
    /// The probe accepts a successor from now on.
    Available,
    /// The process with this id is about to get the rings, and this one will exit.
    Committed { process_id: u32 },
}

pub struct TakeoverEndpoint {
    pub(in crate::live) directory: PathBuf,
    listener: Option<UnixListener>,
    handle_event: Box<dyn Fn(TakeoverEvent) + Send>,
}

/// Calls `use_path` with a path to the socket that fits a socket address, however long that of `directory` is.
fn with_socket_path<T>(directory: &Path, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let directory = File::open(directory)?;
    use_path(Path::new(&format!("/proc/self/fd/{}/{SOCKET_NAME}", directory.as_raw_fd())))
}

/// Returns `None` if no probe is listening in `directory`.
pub(super) fn connect_socket(directory: &Path) -> io::Result<Option<UnixStream>> {
    match with_socket_path(directory, |path| UnixStream::connect(path)) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        result => result.map(Some),
    }
}

impl TakeoverEndpoint {
    pub fn new(state_directory: PathBuf, handle_event: impl Fn(TakeoverEvent) + Send + 'static) -> Self {
        Self { directory: state_directory, listener: None, handle_event: Box::new(handle_event) }
    }

    /// Capture does not depend on the socket, so a failure is only logged.
    pub(in crate::live) fn listen(&mut self) {
        let bind = |path: &Path| {
            _ = fs::remove_file(path);
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let result =
            DirBuilder::new().recursive(true).mode(0o700).create(&self.directory).and_then(|()| match connect_socket(
                &self.directory,
            )? {
                Some(_) => Err(io::Error::other("another probe uses it; give each its own --state-dir")),
                None => with_socket_path(&self.directory, bind),
            });
        match result {
            Ok(listener) => self.listener = Some(listener),
            Err(error) => {
                let path = self.directory.join(SOCKET_NAME);
                tracing::warn!(
                    "no upgrade can take over from this probe: cannot listen on {}: {error}",
                    path.display()
                );
            }
        }
    }

    /// Returns a waiting connection of this process's user or of root.
    pub(super) fn accept(&self) -> Option<UnixStream> {
        let (socket, _) = self.listener.as_ref()?.accept().ok()?;
        tapline_capture::host::descriptors::is_peer_trusted(&socket).then_some(socket)
    }

    pub(in crate::live) fn report_event(&self, event: TakeoverEvent) {
        if self.listener.is_some() {
            (self.handle_event)(event);
        }
    }

    pub(super) fn close(&mut self) {
        if self.listener.take().is_some() {
            _ = fs::remove_file(self.directory.join(SOCKET_NAME));
        }
    }
}

impl Drop for TakeoverEndpoint {
    fn drop(&mut self) {
        self.close();
    }
}
