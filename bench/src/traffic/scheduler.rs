//! Interleaves many connections in random order.

use super::connection::Connection;
use super::recorder::Recorder;
use super::subscribers::Subscribers;
use super::{Profile, TrafficConfig, script};

/// One in this many new connections triggers a session update.
const BROADBAND_CHURN: u32 = 100;
const MOBILE_CHURN: u32 = 4;

pub(super) struct ConnectionScheduler {
    profile: Profile,
    subscribers: Subscribers,
    open: Vec<Connection>,
    max_open: usize,
    /// The packets that are not yet part of any connection's script.
    remaining_packets: u64,
}

impl ConnectionScheduler {
    pub fn new(config: TrafficConfig) -> Self {
        let max_open = if config.profile == Profile::Requests { 20_000 } else { 2000 };
        Self {
            profile: config.profile,
            subscribers: Subscribers::new(config),
            open: Vec::new(),
            max_open: config.scale(max_open).max(4),
            remaining_packets: config.packets,
        }
    }

    /// Sends one or more packets. Returns false when the traffic has ended.
    pub fn advance(&mut self, recorder: &mut Recorder) -> bool {
        if self.subscribers.start_next_session(recorder) {
            self.remaining_packets =
                self.remaining_packets.saturating_sub(self.subscribers.count_start_packets()).max(1);
            return true;
        }
        let index = if self.remaining_packets > 0 && self.open.len() < self.max_open {
            self.open_connection(recorder)
        } else if self.open.is_empty() {
            return false;
        } else {
            recorder.random.usize(..self.open.len())
        };
        let connection = &mut self.open[index];
        if !connection.advance(recorder, &self.subscribers) {
            self.subscribers.release(self.open.swap_remove(index).subscriber(), recorder);
            if self.open.is_empty() && self.remaining_packets == 0 {
                self.subscribers.flush_flows(recorder);
            }
        }
        true
    }

    fn open_connection(&mut self, recorder: &mut Recorder) -> usize {
        if recorder.random.u32(
            ..if matches!(self.profile, Profile::Mobile | Profile::FiveG) { MOBILE_CHURN } else { BROADBAND_CHURN },
        ) == 0
        {
            self.remaining_packets =
                self.remaining_packets.saturating_sub(self.subscribers.update_random_session(recorder));
        }
        let line = self.subscribers.acquire(&mut recorder.random);
        let script = script::generate_script(self.profile, line.subscriber, &mut recorder.random);
        self.remaining_packets = self.remaining_packets.saturating_sub(script.packets());
        self.open.push(Connection::new(line, script, &mut recorder.random));
        self.open.len() - 1
    }
}
