//! Passes file descriptors to another process over a Unix socket (`SCM_RIGHTS`).

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg, setsockopt, sockopt,
};

/// The kernel's `SCM_MAX_FD`.
const MAX_PER_MESSAGE: usize = 253;

/// Whether the process at the other end runs as this process's user or as root.
pub fn is_peer_trusted(socket: &UnixStream) -> bool {
    let own_user = rustix::process::geteuid().as_raw();
    getsockopt(socket, sockopt::PeerCredentials).is_ok_and(|peer| [0, own_user].contains(&peer.uid()))
}

/// Only a privileged process may exceed the system's limit. A smaller buffer only blocks the sender sooner.
pub fn set_send_buffer(socket: &UnixStream, byte_count: usize) {
    _ = setsockopt(socket, sockopt::SndBufForce, &byte_count)
        .or_else(|_| setsockopt(socket, sockopt::SndBuf, &byte_count));
}

/// Sends one byte with each group of descriptors.
pub fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    for group in descriptors.chunks(MAX_PER_MESSAGE) {
        let numbers: Vec<_> = group.iter().map(AsRawFd::as_raw_fd).collect();
        let control = [ControlMessage::ScmRights(&numbers)];
        sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&[0])], &control, MsgFlags::MSG_NOSIGNAL, None)?;
    }
    Ok(())
}

pub fn receive_descriptors(socket: &UnixStream, count: usize) -> io::Result<Vec<OwnedFd>> {
    let (mut descriptors, mut control) = (Vec::new(), nix::cmsg_space!([RawFd; MAX_PER_MESSAGE]));
    while descriptors.len() < count {
        let mut byte = [0];
        let mut buffers = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
        // The kernel truncates the control data when the process cannot open more files.
        let mut controls = message.cmsgs().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))?;
        let Some(ControlMessageOwned::ScmRights(numbers)) = controls.next() else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        // SAFETY: the kernel has just created these descriptors, and nothing else owns them.
        descriptors.extend(numbers.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
    }
    Ok(descriptors)
}
