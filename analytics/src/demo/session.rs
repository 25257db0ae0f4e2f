//! The demo's `session` records.

use tapline_analytics_store::time::{HOUR, MINUTE, Micros, SECOND};
use tapline_record::{List, Record, RecordType};

use super::catalog::{LOSSY_SUBSCRIBER, Subscriber, get_optional_text};
use super::{ProbeOutput, to_timestamp};

const INTERIM_INTERVAL: Micros = 2 * HOUR;
/// The lossy line loses its carrier after this long, and reconnects a minute later.
const LOSSY_SESSION_DURATION: Micros = 5 * HOUR + 7 * MINUTE;

/// A subscriber's current session, and its NAT mapping if it is mobile.
pub struct Session {
    subscriber_index: usize,
    start: Option<Micros>,
    /// Up and down.
    octets: [u64; 2],
}

impl Session {
    pub fn new(subscriber_index: usize) -> Self {
        Self { subscriber_index, start: None, octets: [0; 2] }
    }

    pub fn is_open(&self) -> bool {
        self.start.is_some()
    }

    pub fn count_octets(&mut self, [up, down]: [u64; 2]) {
        self.octets = [self.octets[0] + up, self.octets[1] + down];
    }

    /// Emits the event that is due at the start of `minute`, if any.
    pub fn signal_events(&mut self, subscriber: &Subscriber, minute: Micros, output: &mut ProbeOutput) {
        let start = *self.start.get_or_insert(minute);
        let is_interim_due = (minute + self.subscriber_index as i64 * MINUTE) % INTERIM_INTERVAL == 0;
        let event = match minute - start {
            0 => "start",
            LOSSY_SESSION_DURATION if self.subscriber_index == LOSSY_SUBSCRIBER => "stop",
            _ if is_interim_due => "update",
            _ => return,
        };
        let session_id = format!("{:04x}{:08x}", self.subscriber_index, start / SECOND);
        let addresses = format!("{}\n{}/56", subscriber.get_ipv4_address(), subscriber.get_ipv6_prefix());
        let record =
            Record { event: Some(event), ..subscriber.create_record(RecordType::Session, to_timestamp(minute)) };
        output.add_record(&Record {
            source: Some("radius"),
            session_id: Some(&session_id),
            addresses: Some(List::from_lines(&addresses)),
            mac: get_optional_text(&subscriber.mac),
            circuit_id: get_optional_text(&subscriber.circuit_id),
            octets_up: Some(self.octets[0]),
            octets_down: Some(self.octets[1]),
            end_reason: (event == "stop").then_some("stop"),
            terminate_cause: (event == "stop").then_some("Lost-Carrier"),
            ..record.clone()
        });
        if subscriber.is_mobile {
            output.add_record(&Record {
                source: Some("nat"),
                nas: Some("cgn-1"),
                session_id: Some(&subscriber.nat_block),
                addresses: Some(List::from_lines(&subscriber.nat_block)),
                ..record
            });
        }
        if event == "stop" {
            *self = Self::new(self.subscriber_index);
        }
    }
}
