//! Seeded traffic of an access network, with its expected records.

mod config;
mod connection;
mod five_g;
mod http;
mod ipoe;
mod nat;
mod operator;
mod recorder;
mod scheduler;
mod script;
mod signalling_flow;
mod sites;
mod small_flows;
mod subscribers;
#[cfg(test)]
mod tests;

pub use config::{Media, Profile, TrafficConfig};
use operator::OperatorFlows;
use recorder::Recorder;
use scheduler::ConnectionScheduler;
use small_flows::SmallFlows;

use crate::{ExpectedRecords, Frame};

impl TrafficConfig {
    /// Generates all frames and their expected records in memory.
    pub fn generate_with_expected(self, media: Media) -> (Vec<Frame>, ExpectedRecords) {
        let mut traffic = Traffic::with_expected_records(self, media);
        let frames = traffic.by_ref().collect();
        (frames, ExpectedRecords::from_json_lines(&traffic.take_expected_records()).expect("the encoder writes JSON"))
    }
}

/// An iterator that generates frames on demand.
pub struct Traffic {
    recorder: Recorder,
    generator: Generator,
}

enum Generator {
    ConnectionScheduler(ConnectionScheduler),
    SmallFlows(SmallFlows),
    OperatorFlows(OperatorFlows),
}

impl Traffic {
    pub fn new(config: TrafficConfig) -> Self {
        let generator = match config.profile {
            Profile::Small | Profile::SmallTenMillion => Generator::SmallFlows(SmallFlows::new(config)),
            profile if profile.is_operator() => Generator::OperatorFlows(OperatorFlows::new(config)),
            _ => Generator::ConnectionScheduler(ConnectionScheduler::new(config)),
        };
        Self { recorder: Recorder::new(config), generator }
    }

    /// Also computes the records for [`Traffic::take_expected_records`].
    pub fn with_expected_records(config: TrafficConfig, media: Media) -> Self {
        let mut traffic = Self::new(config);
        traffic.recorder.enable_expected_records(media);
        traffic
    }

    /// The records that the frames so far have completed since the last call, as JSON lines.
    pub fn take_expected_records(&mut self) -> Vec<u8> {
        self.recorder.take_expected_records()
    }
}

impl Iterator for Traffic {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let mut is_running = true;
        while is_running && self.recorder.frames.is_empty() {
            is_running = match &mut self.generator {
                Generator::ConnectionScheduler(scheduler) => scheduler.advance(&mut self.recorder),
                Generator::SmallFlows(small) => small.advance(&mut self.recorder),
                Generator::OperatorFlows(flows) => flows.advance(&mut self.recorder),
            };
        }
        self.recorder.frames.pop_front()
    }
}
