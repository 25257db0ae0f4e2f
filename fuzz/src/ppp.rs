//! PPPoE and L2TP messages, redacted as by the decoder and passed to the session table.

use std::time::Duration;

use tapline_bench::message::ppp::{self, Control};
use tapline_net::{Datagram, Endpoint, Transport, convert_mac_to_link_local};
use tapline_subscriber::{Progress, Sessions, redact_ppp_message};

use crate::signalling::START;
use crate::{check_record, steps};

const IS_DOWNSTREAM: u8 = 1;
const IS_L2TP: u8 = 2;
const IS_SECOND_PEER: u8 = 4;

/// In a control byte, the bits above the three flags give the delay before the message.
pub fn replay_steps(input: &[u8]) {
    let (mut sessions, mut time, mut redacted) = (Sessions::default(), START, Vec::new());
    for steps::Step { control, bytes } in steps::read(input) {
        let [peer, concentrator] = [1 + (control & IS_SECOND_PEER), 0]
            .map(|host| Endpoint { ip: convert_mac_to_link_local([2, 0, 0, 0, 0, host]).into(), port: None });
        let (from, to) = if control & IS_DOWNSTREAM == 0 { (peer, concentrator) } else { (concentrator, peer) };
        let transport = if control & IS_L2TP == 0 { Transport::Pppoe } else { Transport::L2tp };
        time = time + Duration::from_millis(1 << (control >> 3));
        if redact_ppp_message(transport, bytes, &mut redacted) {
            assert!(redact_ppp_message(transport, &redacted, &mut Vec::new()), "redaction has damaged the message");
            sessions.observe(&Datagram { transport, ..Datagram::new(time, from, to, &redacted) }, &mut check_record);
        }
        sessions.maintain(Progress::at(time), &mut check_record);
    }
}

/// Returns an input with one complete session over each transport.
pub fn build_seed() -> Vec<u8> {
    let mut input = Vec::new();
    let assigned_id = [(ppp::ASSIGNED_SESSION_ID, &[0, 1][..])];
    steps::write(&mut input, 0, &ppp::encode_pppoe(ppp::PADR, 0, &[]));
    steps::write(&mut input, IS_DOWNSTREAM, &ppp::encode_pppoe(ppp::PADS, 1, &[]));
    steps::write(&mut input, IS_L2TP, &ppp::encode_l2tp_control([1, 0], ppp::ICRQ, &assigned_id));
    steps::write(&mut input, IS_L2TP | IS_DOWNSTREAM, &ppp::encode_l2tp_control([1, 1], ppp::ICRP, &assigned_id));
    for (direction, packet) in [
        (0, Control::PapRequest("ann")),
        (IS_DOWNSTREAM, Control::PapAck),
        (IS_DOWNSTREAM, Control::IpcpAck([100, 64, 0, 1].into())),
        (0, Control::TerminateRequest),
    ] {
        steps::write(&mut input, direction, &ppp::encode_pppoe(ppp::SESSION_DATA, 1, &packet.encode()));
        steps::write(&mut input, direction | IS_L2TP, &ppp::encode_l2tp_data([1, 1], &packet.encode()));
    }
    input
}
