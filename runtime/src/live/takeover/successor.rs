//! The predecessor's side of a takeover: its handle on the new process.

use std::io;
use std::net::{Shutdown, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tapline_aaa::ServiceHandle;
use tapline_capture::host::descriptors;
use tapline_capture::live::{self, Capture, CapturePosition};
use tapline_dpi::{PARSER_STATE_VERSION, Seed};

use super::endpoint::{TakeoverEndpoint, TakeoverEvent};
use super::protocol::{
    self, Offer, PEER_TIMEOUT, PROTOCOL_VERSION, Request, Response, Step, build_protocol_error, receive_message,
    send_message,
};
use super::streams::{ExportProgress, SuccessorStream};
use crate::live::worker::LiveWorker;

/// How long a flow whose parser state cannot cross may stay to finish its transaction. Between equal versions of that
/// state, only a QUIC handshake stays.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(5);

/// A successor that is not ready by then is disconnected, so that another can try.
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(300);

/// Holds what a worker forwards while the successor's worker, on the same CPU, is not scheduled.
const STREAM_BUFFER_BYTES: usize = 2 << 20;

/// What the running probe passes to a successor.
pub(in crate::live) struct Offerings<'a> {
    pub capture: &'a Capture,
    pub capture_config: &'a live::Config,
    pub sessions: &'a ServiceHandle,
    pub metrics_listener: Option<&'a TcpListener>,
    pub seed: Seed,
    /// Why no successor can be accepted now, if that is so.
    pub refusal: Option<&'static str>,
}

enum Received {
    Request(Request),
    Step(Step),
}

/// Dropping it abandons the takeover.
pub(in crate::live) struct Successor {
    control: UnixStream,
    messages: Receiver<Received>,
    connected_at: Instant,
    /// Present once it has been accepted.
    request: Option<Request>,
    worker_streams: Vec<UnixStream>,
    progress: Arc<ExportProgress>,
    drained_at: Option<Instant>,
}

impl Successor {
    /// Returns a process that has connected. Each of its messages unparks the calling thread.
    pub fn accept(endpoint: &TakeoverEndpoint) -> Option<Self> {
        let (control, (sender, messages), caller) = (endpoint.accept()?, mpsc::channel(), std::thread::current());
        control.set_write_timeout(Some(PEER_TIMEOUT)).ok()?;
        let reader = control.try_clone().ok()?;
        let forward_messages = move || {
            let mut message = receive_message(&reader).map(Received::Request);
            while message.is_ok_and(|message| sender.send(message).is_ok()) {
                caller.unpark();
                message = receive_message(&reader).map(Received::Step);
            }
            drop(sender);
            caller.unpark();
        };
        protocol::spawn_thread(forward_messages).ok()?;
        Some(Self {
            control,
            messages,
            connected_at: Instant::now(),
            request: None,
            worker_streams: Vec::new(),
            progress: Arc::default(),
            drained_at: None,
        })
    }

    fn poll_message(&self) -> io::Result<Option<Received>> {
        match self.messages.recv_timeout(Duration::ZERO) {
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("the new process has exited")),
            result => Ok(result.ok()),
        }
    }

    /// Whether it has been accepted. A connection that sends no request only tests whether the socket is in use.
    pub fn is_accepted(&self) -> bool {
        self.request.is_some()
    }

    /// Responds to its request, and returns true once it is ready for the flows.
    pub fn poll_preparation(&mut self, offerings: &Offerings<'_>) -> io::Result<bool> {
        match self.poll_message()? {
            Some(Received::Request(request)) => self.respond(request, offerings).map(|()| false),
            Some(Received::Step(Step::Ready)) if self.is_accepted() => Ok(true),
            Some(Received::Step(_)) => Err(build_protocol_error()),
            None if self.connected_at.elapsed() > PREPARATION_TIMEOUT => Err(io::ErrorKind::TimedOut.into()),
            None => Ok(false),
        }
    }

    /// Refuses a process that connects while another is taking over.
    pub fn refuse_further_process(endpoint: &TakeoverEndpoint) {
        let Some(control) = endpoint.accept() else { return };
        _ = protocol::spawn_thread(move || {
            let refusal = Response::Refused("another process is taking over".into());
            _ = receive_message::<Request>(&control).and_then(|_| send_message(&control, &refusal));
        });
    }

    fn respond(&mut self, request: Request, offerings: &Offerings<'_>) -> io::Result<()> {
        let exported = match (offerings.capture.export(offerings.capture_config), offerings.refusal) {
            _ if request.protocol_version != PROTOCOL_VERSION => Err(format!(
                "it has version {PROTOCOL_VERSION} of the takeover protocol and this program has version {}, so it must \
                 be restarted",
                request.protocol_version
            )),
            (None, _) => Err("its --driver cannot be handed over, so it must be restarted".into()),
            (_, Some(reason)) => Err(reason.into()),
            (Some(exported), None) => Ok(exported),
        };
        let (capture, capture_descriptors) = match exported {
            Ok(exported) => exported,
            Err(reason) => {
                tracing::warn!("refusing the takeover by process {}: {reason}", request.process_id);
                send_message(&self.control, &Response::Refused(reason))?;
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
        };
        let (process_id, worker_count) = (request.process_id, offerings.capture_config.worker_count);
        self.request = Some(request);
        let pairs = (0..=worker_count).map(|_| UnixStream::pair());
        let (mut own_ends, other_ends): (Vec<_>, Vec<_>) = pairs.collect::<io::Result<_>>()?;
        own_ends.iter().for_each(|stream| descriptors::set_send_buffer(stream, STREAM_BUFFER_BYTES));
        let udp_listeners = offerings.sessions.get_sockets();
        let streams = other_ends.iter().map(AsFd::as_fd);
        let listeners = udp_listeners.iter().map(AsFd::as_fd).chain(offerings.metrics_listener.map(AsFd::as_fd));
        let all_descriptors: Vec<_> = streams.chain(listeners).chain(capture_descriptors).collect();
        let offer = Offer {
            process_id: std::process::id(),
            seed: offerings.seed,
            worker_count,
            udp_listener_count: udp_listeners.len(),
            has_metrics_listener: offerings.metrics_listener.is_some(),
            descriptor_count: all_descriptors.len(),
            capture,
        };
        send_message(&self.control, &Response::Accepted(offer))?;
        descriptors::send_descriptors(&self.control, &all_descriptors)?;
        offerings.sessions.connect_successor(protocol::connect_session_link(own_ends.remove(0))?);
        self.worker_streams = own_ends;
        tracing::info!("process {process_id} is preparing to take over");
        Ok(())
    }

    /// Makes each of the paused `workers` export its flows when it resumes.
    pub fn begin_export(&self, workers: &mut [LiveWorker]) -> io::Result<()> {
        let has_same_parsers = self.request.as_ref().is_some_and(|it| it.parser_state_version == PARSER_STATE_VERSION);
        let deadline = Instant::now() + if has_same_parsers { HANDSHAKE_TIMEOUT } else { TRANSACTION_TIMEOUT };
        for (worker, stream) in workers.iter_mut().zip(&self.worker_streams) {
            worker.begin_export(
                SuccessorStream::new(stream.try_clone()?, self.progress.clone(), deadline)?,
                has_same_parsers,
            );
        }
        Ok(())
    }

    /// Once the successor is ready for the rings, returns whether packets no longer reach them.
    pub fn poll_export(&mut self) -> io::Result<Option<bool>> {
        let is_overdue = self.drained_at.is_some_and(|drained_at| drained_at.elapsed() > PEER_TIMEOUT);
        match self.poll_message()? {
            Some(Received::Step(Step::Proceed { is_diverted })) => return Ok(Some(is_diverted)),
            Some(_) => return Err(build_protocol_error()),
            None if is_overdue || self.progress.has_failed.load(Relaxed) => {
                return Err(io::Error::other("the new process does not respond"));
            }
            None => {}
        }
        if self.drained_at.is_none() && self.progress.drained_count.load(Relaxed) == self.worker_streams.len() {
            self.drained_at = Some(Instant::now());
            send_message(&self.control, &Step::Drained)?;
        }
        Ok(None)
    }

    /// Passes the rings to the successor, whose process id is returned.
    pub fn commit(&self, position: CapturePosition, endpoint: &mut TakeoverEndpoint) -> io::Result<u32> {
        let process_id = self.request.as_ref().map_or(0, |request| request.process_id);
        if self.progress.has_failed.load(Relaxed) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        endpoint.report_event(TakeoverEvent::Committed { process_id });
        endpoint.close();
        send_message(&self.control, &Step::Commit(position)).map(|()| process_id)
    }

    /// Whether the successor has exited or is stopping, so that no further signalling will arrive.
    pub fn has_disconnected(&self) -> bool {
        self.poll_message().is_err()
    }

    /// Closes the workers' streams. The control socket stays open, since its end tells the successor that this process
    /// has exited and released its locks.
    pub fn close_streams(mut self) {
        self.worker_streams.clear();
        std::mem::forget(self);
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        self.worker_streams.iter().chain([&self.control]).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}
