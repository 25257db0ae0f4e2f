//! The successor's side of a takeover: its handle on the running probe.

use std::io;
use std::net::{Shutdown, TcpListener, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tapline_capture::host::{descriptors, limits};
use tapline_capture::live::{self, Capture, CapturePosition, InheritedCapture, RxRingSet};
use tapline_dpi::{PARSER_STATE_VERSION, Seed};

use super::endpoint::connect_socket;
use super::protocol::{
    self, PEER_TIMEOUT, PROTOCOL_VERSION, Request, Response, Step, TakeoverError, build_protocol_error,
    receive_message, send_message,
};
use crate::live::probe::LiveProbe;
use crate::live::source::NoSource;
use crate::live::worker::StopMode;

/// The bounds on how long the successor follows the signalling before it takes over, so that it has seen the first
/// half of each exchange. Between them it is the attribution delay.
const MIN_WARM_UP: Duration = Duration::from_secs(1);
const MAX_WARM_UP: Duration = Duration::from_secs(6);

/// What the parts of the successor are started with.
pub struct Inheritance {
    /// Digests cross with the flows, so both processes must compute the same ones.
    pub seed: Seed,
    pub sessions: tapline_aaa::Inheritance,
    pub metrics_listener: Option<TcpListener>,
    /// Cleared when the predecessor has exited.
    pub is_predecessor_running: Arc<AtomicBool>,
}

/// Dropping it before [`Self::take_over`] leaves the running probe as it was.
pub struct Predecessor {
    control: UnixStream,
    process_id: u32,
    capture: InheritedCapture,
    worker_streams: Vec<UnixStream>,
    is_running: Arc<AtomicBool>,
}

/// A predecessor that is emitting its last records.
pub(in crate::live) struct ExitingPredecessor {
    control: UnixStream,
    is_running: Arc<AtomicBool>,
}

impl Predecessor {
    /// Returns `None` if no probe that can hand over uses `state_directory`.
    pub fn connect(
        state_directory: &Path,
        config: &live::Config,
    ) -> Result<Option<(Self, Inheritance)>, TakeoverError> {
        let Some(control) = connect_socket(state_directory)? else { return Ok(None) };
        control.set_read_timeout(Some(PEER_TIMEOUT))?;
        let (protocol_version, parser_state_version) = (PROTOCOL_VERSION, PARSER_STATE_VERSION);
        send_message(&control, &Request { protocol_version, parser_state_version, process_id: std::process::id() })?;
        let offer = match receive_message(&control)? {
            Response::Accepted(offer) => offer,
            Response::Refused(reason) => return Err(TakeoverError::Refused(reason)),
        };
        limits::raise_limits();
        let mut descriptors = descriptors::receive_descriptors(&control, offer.descriptor_count)?.into_iter();
        let link = protocol::connect_session_link(descriptors.next().ok_or_else(build_protocol_error)?.into())?;
        let worker_streams = descriptors.by_ref().take(offer.worker_count).map(UnixStream::from).collect();
        let sockets = descriptors.by_ref().take(offer.udp_listener_count).map(UdpSocket::from).collect();
        let metrics_listener = offer.has_metrics_listener.then(|| descriptors.next()).flatten().map(TcpListener::from);
        let capture = InheritedCapture::new(config, offer.capture, descriptors.collect())?;

        let (sessions, is_running) = (tapline_aaa::Inheritance { link, sockets }, Arc::new(AtomicBool::new(true)));
        let inheritance =
            Inheritance { seed: offer.seed, sessions, metrics_listener, is_predecessor_running: is_running.clone() };
        Ok(Some((Self { control, process_id: offer.process_id, capture, worker_streams, is_running }, inheritance)))
    }

    /// Runs the workers on the predecessor's flows and packets, and returns its rings once it has stopped reading them.
    pub(in crate::live) fn take_over(
        self,
        probe: &mut LiveProbe,
    ) -> Result<(Capture, Vec<RxRingSet>, ExitingPredecessor), TakeoverError> {
        let Self { control, process_id, capture, worker_streams, is_running } = self;
        tracing::info!("taking over from process {process_id}");
        std::thread::sleep(probe.config.get_attribution_delay().clamp(MIN_WARM_UP, MAX_WARM_UP));
        let mut position = None;
        let mut streams: Vec<_> = worker_streams.iter().collect();
        probe.run_phase(
            &mut streams,
            |worker, stream, _| Ok(worker.import_packets(stream.try_clone()?, &mut NoSource)?),
            |_| {
                let result = negotiate_commit(&control, &capture).map(|committed| position = Some(committed));
                if result.is_err() {
                    worker_streams.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
                }
                (StopMode::Pause, result)
            },
        )?;
        let (capture, rings) = capture.activate(position.ok_or_else(build_protocol_error)?)?;
        probe.sessions.take_ownership();

        let (watched, flag) = (control.try_clone()?, is_running.clone());
        watched.set_read_timeout(None)?;
        protocol::spawn_thread(move || {
            _ = io::copy(&mut &watched, &mut io::sink());
            flag.store(false, Ordering::Release);
        })?;
        Ok((capture, rings, ExitingPredecessor { control, is_running }))
    }
}

fn negotiate_commit(control: &UnixStream, capture: &InheritedCapture) -> Result<CapturePosition, TakeoverError> {
    send_message(control, &Step::Ready)?;
    // Moving the flows takes as long as there are flows, and the workers' own reads time out.
    control.set_read_timeout(None)?;
    let Step::Drained = receive_message(control)? else { return Err(build_protocol_error().into()) };
    control.set_read_timeout(Some(PEER_TIMEOUT))?;
    send_message(control, &Step::Proceed { is_diverted: capture.divert_packets()? })?;
    let Step::Commit(position) = receive_message(control)? else { return Err(build_protocol_error().into()) };
    Ok(position)
}

impl ExitingPredecessor {
    pub fn is_running(&self) -> bool {
        self.is_running.load(Ordering::Acquire)
    }

    /// Makes it emit its remaining records at once, as at a shutdown.
    pub fn request_exit(&self) {
        _ = self.control.shutdown(Shutdown::Write);
    }
}
