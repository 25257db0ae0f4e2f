//! Merges the service requests that workers extract from HTTP into the other signalling, in order of time.

use std::cmp::Reverse;
use std::time::Duration;

use tapline_dpi::{Engine, ServiceRequest};
use tapline_record::{Record, Timestamp};
use tapline_subscriber::Sessions;

/// How long a request is kept while no session needs a name.
const RETENTION: Duration = Duration::from_secs(10);

pub(super) trait ServiceRequestSource {
    /// Moves the service requests that the workers have extracted to `requests`. With `is_complete`, it first waits until
    /// they have processed every packet of the epoch.
    fn take_service_requests(&mut self, is_complete: bool, requests: &mut Vec<ServiceRequest>);
}

impl ServiceRequestSource for Engine {
    fn take_service_requests(&mut self, _: bool, requests: &mut Vec<ServiceRequest>) {
        requests.extend(self.drain_service_requests());
    }
}

/// Waiting for the workers stalls their pipeline, so it begins only once a session needs a name.
#[derive(Default)]
pub(super) struct ServiceRequestMerger {
    /// Latest first, while `is_complete`.
    requests: Vec<ServiceRequest>,
    /// Whether `requests` has all those of the current epoch.
    is_complete: bool,
    epoch_start: Timestamp,
}

impl ServiceRequestMerger {
    fn collect_requests(&mut self, workers: &mut impl ServiceRequestSource) {
        workers.take_service_requests(self.is_complete, &mut self.requests);
        self.requests.retain(|request| request.as_datagram().time + RETENTION >= self.epoch_start);
    }

    /// Applies the requests from before `time`.
    #[inline]
    pub fn apply_until(
        &mut self,
        time: Timestamp,
        workers: &mut impl ServiceRequestSource,
        sessions: &mut Sessions,
        sink: &mut impl FnMut(&Record),
    ) {
        if !sessions.has_unnamed_sessions() {
            return;
        }
        if !std::mem::replace(&mut self.is_complete, true) {
            self.collect_requests(workers);
            self.requests.sort_by_key(|request| {
                let datagram = request.as_datagram();
                Reverse((datagram.time, datagram.from.ip, datagram.to.ip))
            });
        }
        while let Some(request) = self.requests.pop_if(|request| request.as_datagram().time < time) {
            sessions.observe(&request.as_datagram(), sink);
        }
    }

    pub fn end_epoch(
        &mut self,
        now: Timestamp,
        workers: &mut impl ServiceRequestSource,
        sessions: &mut Sessions,
        sink: &mut impl FnMut(&Record),
    ) {
        self.apply_until(Timestamp::MAX, workers, sessions, sink);
        if !std::mem::take(&mut self.is_complete) {
            self.collect_requests(workers);
        }
        self.epoch_start = now;
    }
}
