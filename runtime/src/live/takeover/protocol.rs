//! The messages between the main threads of a predecessor and its successor, and the framing of all their sockets.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tapline_aaa::PeerLink;
use tapline_capture::live::{self, CapturePosition, CaptureSetup};
use tapline_dpi::Seed;

/// Covers these messages, those of the session tables and of the engines, and the hashes whose results they contain.
/// [`Request`] and [`Response::Refused`] never change.
pub(super) const PROTOCOL_VERSION: u32 = 1;

/// How long a process waits for a peer that should respond at once.
pub(super) const PEER_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_FRAME_BYTES: usize = 1 << 30;
const SESSION_CHANNEL_CAPACITY: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum TakeoverError {
    #[error("the running probe refuses the takeover: {0}")]
    Refused(String),
    #[error("the other process has exited or does not respond ({0})")]
    Connection(#[from] io::Error),
    #[error(transparent)]
    Capture(#[from] live::Error),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub protocol_version: u32,
    pub parser_state_version: u32,
    pub process_id: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Response {
    Refused(String),
    Accepted(Offer),
}

/// Followed by descriptors: the session table's stream, each worker's, the UDP listeners, any metrics listener, and
/// those of the capture.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub process_id: u32,
    pub seed: Seed,
    pub worker_count: usize,
    pub udp_listener_count: usize,
    pub has_metrics_listener: bool,
    pub descriptor_count: usize,
    pub capture: CaptureSetup,
}

/// The messages after the offer, in order.
#[derive(Serialize, Deserialize)]
pub(super) enum Step {
    /// From the successor: its workers are running.
    Ready,
    /// From the predecessor: it has no flow left.
    Drained,
    /// From the successor. If `is_diverted`, packets no longer reach the predecessor's rings.
    Proceed { is_diverted: bool },
    /// From the predecessor: it has stopped reading.
    Commit(CapturePosition),
}

pub(super) fn build_protocol_error() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "unexpected message")
}

/// Writes a type, a length of 4 bytes big-endian, and `body`.
pub(super) fn write_frame(mut socket: &UnixStream, frame_type: u8, body: &[u8]) -> io::Result<()> {
    let length = (body.len() as u32).to_be_bytes();
    let mut parts =
        &mut [IoSlice::new(std::slice::from_ref(&frame_type)), IoSlice::new(&length), IoSlice::new(body)][..];
    while !parts.is_empty() {
        match socket.write_vectored(parts) {
            Ok(count) => IoSlice::advance_slices(&mut parts, count),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Replaces `body`, and returns the frame's type. It reads nothing beyond the frame, since descriptors may follow.
pub(super) fn read_frame(mut socket: &UnixStream, body: &mut Vec<u8>) -> io::Result<u8> {
    let mut header = [0; 5];
    socket.read_exact(&mut header)?;
    let [frame_type, length @ ..] = header;
    let length = Some(u32::from_be_bytes(length) as usize).filter(|&length| length <= MAX_FRAME_BYTES);
    body.resize(length.ok_or_else(build_protocol_error)?, 0);
    socket.read_exact(body).map(|()| frame_type)
}

pub(super) fn send_message(socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    write_frame(socket, 0, &serde_json::to_vec(message)?)
}

pub(super) fn receive_message<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<T> {
    let mut body = Vec::new();
    read_frame(socket, &mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

pub(super) fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("takeover".into()).spawn(work).map(drop)
}

/// Carries a session table's messages over `socket`, on two threads that end with the link or the socket.
pub(super) fn connect_session_link(socket: UnixStream) -> io::Result<PeerLink> {
    let (sender, outgoing) = mpsc::sync_channel::<Vec<u8>>(SESSION_CHANNEL_CAPACITY);
    let (incoming, receiver) = mpsc::sync_channel(SESSION_CHANNEL_CAPACITY);
    let writer = socket.try_clone()?;
    spawn_thread(move || {
        _ = outgoing.iter().try_for_each(|batch| write_frame(&writer, 0, &batch));
        _ = writer.shutdown(Shutdown::Write);
    })?;
    spawn_thread(move || {
        let mut batch = Vec::new();
        while read_frame(&socket, &mut batch).is_ok() && incoming.send(std::mem::take(&mut batch)).is_ok() {}
    })?;
    Ok(PeerLink { sender, receiver })
}
