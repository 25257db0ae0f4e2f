//! Fixed lines without RADIUS: a DHCP relay with its server, and a PPPoE concentrator.

use std::net::{Ipv4Addr, SocketAddr};

use tapline_bench::Packet;
use tapline_bench::message::dhcp::{Lease, V4_SERVER_PORT, V4Type};
use tapline_bench::message::ppp::{Control, PADR, PADS, PADT, SESSION_DATA, encode_pppoe, encode_pppoe_frame};

use crate::network::{Capture, CapturedFrame, Nas, SECOND, Session};

const RELAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 66);
const LEASE_SECONDS: u32 = 4 * 3600;
const CONCENTRATOR: [u8; 6] = [2, 0, 0, 0, 0, 1];
const PPP_IPV4: [u8; 2] = [0, 0x21];

struct DhcpRelay;
struct Concentrator;

pub fn create_nases() -> Vec<Box<dyn Nas>> {
    vec![Box::new(DhcpRelay), Box::new(Concentrator)]
}

impl Nas for DhcpRelay {
    fn weight(&self) -> usize {
        500
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 106, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("olt-1/port-{line}")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let direct = Lease { lifetime_seconds: LEASE_SECONDS, ..Lease::new(session.line as u32, session.address) };
        let (circuit_id, remote_id) = (format!("port-{}", session.line), "olt-1".into());
        let relayed = Lease { circuit_id, remote_id, relay: RELAY, ..direct.clone() };
        let [server, relay, client] =
            [direct.server, RELAY, session.address].map(|address| SocketAddr::from((address, V4_SERVER_PORT)));
        for time in (session.start..session.end).step_by(LEASE_SECONDS as usize / 2 * SECOND as usize) {
            // Renewals bypass the relay on some networks. A probe that missed the first ACK then knows only the MAC
            // address, which the oracle would take for a wrong name, so here the access node tags them.
            let (lease, receiver) = if time == session.start {
                (&relayed, relay)
            } else {
                (&Lease { relay: Ipv4Addr::UNSPECIFIED, ..relayed.clone() }, client)
            };
            if capture.is_lost_in_mirror() {
                capture.lost_starts.extend((time == session.start).then_some(session.index));
            } else {
                let ack = lease.encode_v4(V4Type::Ack, (time / SECOND) as u32);
                capture.add_datagram(time, [server, receiver], &ack, Some(session.index));
            }
        }
        // Most routers are switched off without a Release.
        if session.is_stop_signalled && session.index.is_multiple_of(3) {
            capture.add_datagram(session.end, [client, server], &direct.encode_v4(V4Type::Release, 0), None);
        }
    }
}

fn build_frame(session: &Session, is_upstream: bool, code: u8, payload: &[u8]) -> Vec<u8> {
    let peer = Lease::new(session.line as u32, session.address).mac;
    let ends = if is_upstream { [peer, CONCENTRATOR] } else { [CONCENTRATOR, peer] };
    encode_pppoe_frame(ends, &encode_pppoe(code, session.number as u16, payload))
}

impl Nas for Concentrator {
    fn weight(&self) -> usize {
        500
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 108, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("ppp{line}@isp.example")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let set_up = [
            (true, PADR, Vec::new()),
            (false, PADS, Vec::new()),
            (true, SESSION_DATA, Control::ChapResponse(&session.subscriber).encode()),
            (false, SESSION_DATA, Control::ChapSuccess.encode()),
            (false, SESSION_DATA, Control::IpcpAck(session.address).encode()),
        ];
        if capture.is_lost_in_mirror() {
            capture.lost_starts.push(session.index);
        } else {
            for (step, (is_upstream, code, payload)) in set_up.iter().enumerate() {
                capture.frames.push(CapturedFrame {
                    time: session.start + 1000 * step as u64,
                    bytes: build_frame(session, *is_upstream, *code, payload),
                    evidence_of: (step + 1 == set_up.len()).then_some(session.index),
                });
            }
        }
        if session.is_stop_signalled && !capture.is_lost_in_mirror() {
            let bytes = build_frame(session, session.index.is_multiple_of(2), PADT, &[]);
            capture.frames.push(CapturedFrame { time: session.end, bytes, evidence_of: None });
        }
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        build_frame(session, true, SESSION_DATA, &[&PPP_IPV4, &packet.bytes[..]].concat())
    }
}
