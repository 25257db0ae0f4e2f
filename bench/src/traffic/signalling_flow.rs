//! A UDP flow of requests and responses between two nodes of the operator's network.

use std::net::SocketAddr;

use tapline_record::{Record, RecordType};

use super::recorder::{FlowCounters, Recorder, create_record};
use crate::{Side, Udp};

pub(super) struct SignallingFlow {
    ends: [SocketAddr; 2],
    udp: Udp,
    counters: FlowCounters,
}

impl SignallingFlow {
    pub fn new(ends: [SocketAddr; 2]) -> Self {
        Self { ends, udp: Udp::new(ends[0], ends[1]), counters: FlowCounters::default() }
    }

    /// Sends a request and its response.
    pub fn send_exchange(&mut self, messages: [Vec<u8>; 2], recorder: &mut Recorder) {
        for (from, message) in [Side::Client, Side::Server].into_iter().zip(messages) {
            recorder.capture(self.udp.send(from, &message), &[], &mut self.counters, || create_flow_record(self.ends));
        }
    }

    /// Expects the record of the packets so far.
    pub fn flush(&mut self, recorder: &mut Recorder) {
        recorder.flush_flow(&mut self.counters, || create_flow_record(self.ends));
    }
}

fn create_flow_record<'a>(ends: [SocketAddr; 2]) -> Record<'a> {
    Record { protocol: Some("udp"), ..create_record(RecordType::Flow, ends) }
}
