//! Diameter and 5G service requests, passed directly to the session table.

use std::time::Duration;

use tapline_net::{Datagram, Endpoint, Transport};
use tapline_subscriber::{Progress, Sessions};

use crate::signalling::START;
use crate::{check_record, steps};

const SERVICE_PATHS: [&[u8]; 2] =
    [b"/npcf-smpolicycontrol/v1/sm-policies\n", b"/namf-comm/v1/ue-contexts/imsi-001010000000001/n1-n2-messages\n"];

/// Each step is a segment of one TCP connection.
pub fn replay_diameter(input: &[u8]) {
    replay_steps(input, |_, bytes| (Transport::Tcp, 3868, bytes.to_vec()));
}

/// Bit 1 of a control byte selects the operation, and bit 2 sends PFCP instead, for a session to name.
pub fn replay_service_requests(input: &[u8]) {
    replay_steps(input, |control, bytes| match control & 4 {
        0 => (Transport::Http, 80, [SERVICE_PATHS[usize::from(control >> 1 & 1)], bytes].concat()),
        _ => (Transport::Udp, 8805, bytes.to_vec()),
    });
}

/// Bit 0 of a control byte is the direction, and bits 3 to 7 are the delay before it.
fn replay_steps(input: &[u8], build_payload: impl Fn(u8, &[u8]) -> (Transport, u16, Vec<u8>)) {
    let (mut sessions, mut time, mut sequences) = (Sessions::default(), START, [0_u32; 2]);
    for steps::Step { control, bytes } in steps::read(input) {
        let ((transport, port, payload), sender) = (build_payload(control, bytes), usize::from(control & 1));
        let ends =
            [(1, 40_000), (2, port)].map(|(host, port)| Endpoint { ip: [172, 20, 0, host].into(), port: Some(port) });
        time = time + Duration::from_millis(1 << (control >> 3));
        let datagram = Datagram::new(time, ends[sender], ends[1 - sender], &payload);
        sessions.observe(&Datagram { transport, sequence: sequences[sender], ..datagram }, &mut check_record);
        sequences[sender] = sequences[sender].wrapping_add(payload.len() as u32);
        sessions.maintain(Progress::at(time), &mut check_record);
    }
}
