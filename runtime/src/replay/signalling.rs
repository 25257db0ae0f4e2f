//! Collects each epoch's signalling, and applies it to the session table.

use tapline_dpi::{Packet, PacketBatch, RecordCounts};
use tapline_net::{PortSet, TunnelHeader};
use tapline_record::{Record, Timestamp};
use tapline_subscriber::{Progress, Sessions};

use super::service_requests::{ServiceRequestMerger, ServiceRequestSource};
use crate::config::WorkerConfig;
use crate::output::{ControlRecordWriter, RecordSink};
use crate::worker::PacketRouter;

/// The current epoch's signalling packets, which are applied at its end.
pub(crate) struct SignallingBuffer {
    pub ports: PortSet,
    pub batch: PacketBatch,
}

impl PacketRouter for SignallingBuffer {
    fn submit_ppp(&mut self, message: &Packet<'_>, tunnels: &[TunnelHeader]) {
        self.batch.push(message, tunnels);
    }

    #[inline]
    fn route(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        if packet.is_signalling(&self.ports) {
            self.batch.push(packet, tunnels);
        }
        false
    }
}

/// The session table, and the output of its `session` records.
pub(super) struct SignallingStage<C> {
    pub sessions: Sessions,
    pub session_records: ControlRecordWriter<C>,
    service_requests: ServiceRequestMerger,
}

impl<C: RecordSink> SignallingStage<C> {
    pub fn new(config: &WorkerConfig, sessions: Sessions, output: C) -> Self {
        let session_records = ControlRecordWriter::new(config, output);
        Self { sessions, session_records, service_requests: ServiceRequestMerger::default() }
    }

    /// No worker may read the session table meanwhile.
    pub fn apply_epoch(&mut self, batch: &PacketBatch, progress: Progress, workers: &mut impl ServiceRequestSource) {
        let mut emit = |record: &Record<'_>| self.session_records.write(record);
        let mut datagrams = Vec::with_capacity(batch.len());
        datagrams.extend(batch.packets().filter_map(|packet| packet.to_datagram(batch.tunnels())));
        self.sessions.observe_all(&datagrams, &mut emit, |sessions, time, emit| {
            self.service_requests.apply_until(time, workers, sessions, emit)
        });
        self.service_requests.end_epoch(progress.now, workers, &mut self.sessions, &mut emit);
        self.sessions.maintain(progress, &mut emit);
        self.session_records.sink.tick();
    }

    /// Writes the last `session` records, once the workers have finished.
    pub fn finish(&mut self, now: Timestamp) -> RecordCounts {
        self.sessions.finish(now, &mut |record| self.session_records.write(record));
        self.session_records.sink.flush();
        self.session_records.counts()
    }
}
