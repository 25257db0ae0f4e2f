//! Wholesale lines without RADIUS: PPP in one L2TP tunnel between a LAC and an LNS.

use std::net::{Ipv4Addr, SocketAddr};

use tapline_bench::message::ppp::{
    ASSIGNED_SESSION_ID, CDN, Control, ICCN, ICRP, ICRQ, L2TP_PORT, STOP_CCN, encode_l2tp_control, encode_l2tp_data,
};
use tapline_bench::{Packet, Side};

use crate::network::{Capture, Nas, Session};
use crate::simulate_one_nas;

const LAC_TUNNEL_ID: u16 = 7;
const LNS_TUNNEL_ID: u16 = 9;
const PPP_IPV4: [u8; 2] = [0, 0x21];

struct Lns;

/// Returns the sender and the receiver.
fn get_endpoints(is_upstream: bool) -> [SocketAddr; 2] {
    let hosts = if is_upstream { [170, 171] } else { [171, 170] };
    hosts.map(|host| ([192, 0, 2, host], L2TP_PORT).into())
}

/// Returns the tunnel and session ids of the LAC, then those of the LNS.
fn get_ids(session: &Session) -> [[u16; 2]; 2] {
    [[LAC_TUNNEL_ID, session.number as u16], [LNS_TUNNEL_ID, !(session.number as u16)]]
}

impl Nas for Lns {
    fn weight(&self) -> usize {
        1
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 112, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("wholesale{line}@isp.example")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let [lac_ids, lns_ids] = get_ids(session);
        let encode_with_id = |ids, message_type, own_ids: [u16; 2]| {
            encode_l2tp_control(ids, message_type, &[(ASSIGNED_SESSION_ID, &own_ids[1].to_be_bytes())])
        };
        let set_up = [
            (true, encode_with_id([LNS_TUNNEL_ID, 0], ICRQ, lac_ids)),
            (false, encode_with_id(lac_ids, ICRP, lns_ids)),
            (true, encode_l2tp_control(lns_ids, ICCN, &[])),
            (true, encode_l2tp_data(lns_ids, &Control::ChapResponse(&session.subscriber).encode())),
            (false, encode_l2tp_data(lac_ids, &Control::ChapSuccess.encode())),
            (false, encode_l2tp_data(lac_ids, &Control::IpcpAck(session.address).encode())),
        ];
        if capture.is_lost_in_mirror() {
            capture.lost_starts.push(session.index);
        } else {
            for (step, (is_upstream, message)) in set_up.iter().enumerate() {
                let evidence_of = (step + 1 == set_up.len()).then_some(session.index);
                capture.add_datagram(
                    session.start + 1000 * step as u64,
                    get_endpoints(*is_upstream),
                    message,
                    evidence_of,
                );
            }
        }
        if session.is_stop_signalled && !capture.is_lost_in_mirror() {
            let is_upstream = session.index.is_multiple_of(2);
            let [ids, own_ids] = if is_upstream { [lns_ids, lac_ids] } else { [lac_ids, lns_ids] };
            capture.add_datagram(session.end, get_endpoints(is_upstream), &encode_with_id(ids, CDN, own_ids), None);
        }
    }

    fn signal_restart(&self, time: u64, capture: &mut Capture) -> bool {
        capture.add_datagram(time, get_endpoints(true), &encode_l2tp_control([LNS_TUNNEL_ID, 0], STOP_CCN, &[]), None);
        true
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        let message = encode_l2tp_data(get_ids(session)[1], &[&PPP_IPV4, &packet.bytes[..]].concat());
        Packet::udp(Side::Client, session.index as u16, get_endpoints(true), &message).frame()
    }
}

#[test]
fn l2tp_call_never_gives_a_wrong_subscriber() {
    // A call has no periodic message, so it stays unconfirmed from a crash until its end.
    simulate_one_nas(5, Lns, [0.995, 0.7]);
}
