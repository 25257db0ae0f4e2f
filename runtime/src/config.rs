//! The configuration that all workers of a run share.

use std::sync::Arc;
use std::time::Duration;

use tapline_dpi::{PacketDecoder, Settings, Ticks};
use tapline_net::{MirrorPort, PortSet};

use crate::rules::SharedRules;

#[derive(Clone)]
pub struct WorkerConfig {
    pub engine: Settings,
    pub rules: Arc<SharedRules>,
    pub mirror_ports: Vec<MirrorPort>,
    /// The ports whose packets are also passed to the session table.
    pub signalling_ports: PortSet,
    pub worker_count: usize,
    /// The CPU of each worker. Workers beyond its length are not pinned.
    pub cpus: Vec<usize>,
    /// How long a record waits for late signalling, in packet time. `None` selects the default of
    /// [`tapline_subscriber::Settings`], which a replay extends while the packet rate is low.
    pub attribution_delay: Option<Duration>,
}

impl WorkerConfig {
    /// Returns the configuration of one unpinned worker with the default attribution delay.
    pub fn new(engine: Settings, rules: Arc<SharedRules>) -> Self {
        Self {
            engine,
            rules,
            mirror_ports: Vec::new(),
            signalling_ports: tapline_subscriber::list_signalling_ports(&[]),
            worker_count: 1,
            cpus: Vec::new(),
            attribution_delay: None,
        }
    }

    pub fn create_decoder(&self) -> PacketDecoder {
        PacketDecoder::new(self.engine.budget, self.engine.seed).with_mirror_ports(&self.mirror_ports)
    }

    /// Returns the table that the workers of one run share.
    #[cfg(feature = "io")]
    pub(crate) fn create_dns_answers(&self) -> Arc<tapline_dpi::DnsAnswers> {
        tapline_dpi::DnsAnswers::new(self.engine.budget, self.engine.seed, self.worker_count)
    }

    pub(crate) fn get_attribution_delay(&self) -> Duration {
        self.attribution_delay.unwrap_or(tapline_subscriber::Settings::default().attribution_delay)
    }

    pub(crate) fn get_delay_ticks(&self) -> Ticks {
        convert_to_ticks(self.get_attribution_delay())
    }
}

pub(crate) fn convert_to_ticks(duration: Duration) -> Ticks {
    Ticks::from_millis(duration.as_millis().try_into().unwrap_or(u32::MAX))
}
