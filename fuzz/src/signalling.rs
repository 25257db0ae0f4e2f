//! RADIUS and GTP-C, passed directly to the session table.

use std::net::Ipv4Addr;
use std::time::Duration;

use tapline_net::{Datagram, Endpoint};
use tapline_record::Timestamp;
use tapline_subscriber::{Sessions, Settings};

use crate::{check_record, steps};

pub const START: Timestamp = Timestamp::from_secs(1_767_225_600);

/// Replays datagrams to and from `port`, and returns the encoded session states.
///
/// In a control byte, bit 0 is the direction, bits 1 and 2 pick the client, and the rest is the delay before it.
pub fn replay_steps(input: &[u8], port: u16) -> Vec<Vec<u8>> {
    let (mut sessions, mut time) = (Sessions::new(Settings::default()), START);
    sessions.track_changes(1);
    for steps::Step { control, bytes } in steps::read(input) {
        let client = Endpoint { ip: Ipv4Addr::new(172, 20, 0, control >> 1 & 3).into(), port: Some(40_000) };
        let server = Endpoint { ip: Ipv4Addr::new(172, 21, 0, 1).into(), port: Some(port) };
        let (from, to) = if control & 1 == 0 { (client, server) } else { (server, client) };
        time = time + Duration::from_millis(1 << (control >> 3));
        sessions.observe_all(&[Datagram::new(time, from, to, bytes)], &mut check_record, |_, _, _| {});
        sessions.maintain(tapline_subscriber::Progress::at(time), &mut check_record);
    }
    sessions.take_changes().into_iter().map(|change| change.state).collect()
}
