//! The runtime's one-worker replay, with every record checked.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tapline_dpi::{Budget, Seed, Settings};
use tapline_net::Frame;
use tapline_record::{Record, RecordTypes, Timestamp};
use tapline_runtime::replay::{InlinePipeline, Replay};
use tapline_runtime::{SharedRules, WorkerConfig};
use tapline_subscriber::Sessions;

use crate::check_record;
use crate::signalling::START;

static RULES: LazyLock<Arc<SharedRules>> = LazyLock::new(Arc::default);

type RecordCheck = fn(&Record<'_>);

/// Returns a configuration with the minimum memory and every mirror format.
pub fn create_config() -> WorkerConfig {
    let (budget, seed) = (Budget(Budget::MIN), Seed::new(1));
    let settings = Settings { record_types: RecordTypes::ALL, keep_query: true, budget, seed, expected_flows: 0 };
    WorkerConfig {
        mirror_ports: ["juniper=30030", "nokia=30031"].map(|text| text.parse().expect("a valid mirror port")).into(),
        attribution_delay: Some(Duration::from_millis(100)),
        ..WorkerConfig::new(settings, RULES.clone())
    }
}

pub struct Probe {
    replay: Replay<InlinePipeline<RecordCheck, RecordCheck>>,
    pub time: Timestamp,
}

impl Probe {
    /// Calls `send_input` with a new probe, and then checks that every packet and flow is accounted for.
    pub fn run(send_input: impl FnOnce(&mut Self)) {
        let check: RecordCheck = check_record;
        let mut probe = Self { replay: Replay::new(&create_config(), Sessions::default(), check, check), time: START };
        send_input(&mut probe);
        let counters = probe.replay.finish().packets;
        assert_eq!(counters.received, counters.processed + counters.dropped.total(), "{counters:?}");
        assert_eq!(counters.flows_opened, counters.flows_ended, "{counters:?}");
    }

    /// Processes an Ethernet frame that was `missing_len` bytes longer on the wire.
    pub fn process_frame(&mut self, bytes: &[u8], missing_len: usize) {
        self.time = self.time + Duration::from_micros(10);
        let (time_ns, wire_len) = (self.time.micros().saturating_mul(1000), (bytes.len() + missing_len) as u32);
        self.replay.process_frames(&[Frame { time_ns, link: tapline_net::LINKTYPE_ETHERNET, bytes, wire_len }]);
    }

    /// Advances time in steps that the clock follows, as on a busy link.
    pub fn advance_time(&mut self, duration: Duration) {
        let end = self.time + duration;
        while self.time < end {
            self.time = end.min(self.time + Duration::from_secs(4));
            self.replay.advance_clock(self.time);
        }
    }
}
