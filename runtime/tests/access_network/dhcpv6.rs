//! IPv6-only lines, whose routers get a delegated prefix through a DHCPv6 relay.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tapline_bench::message::dhcp::{Lease, V6_SERVER_PORT, V6Type};
use tapline_bench::{Packet, Side};

use crate::network::{Capture, Nas, SECOND, Session, split_packet};
use crate::simulate_one_nas;

const RELAY: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1);
const SERVER: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 2);
const LEASE_SECONDS: u32 = 4 * 3600;

struct Relay;

/// Returns the /56 that stands for the session's address in the pool.
fn compute_prefix(session: &Session) -> u128 {
    0x2001_0db8 << 96 | u128::from(session.address.to_bits() & 0xffff) << 72
}

impl Nas for Relay {
    fn weight(&self) -> usize {
        1
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 110, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("olt-6/port-{line}")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let lease = Lease {
            circuit_id: format!("port-{}", session.line),
            remote_id: "olt-6".into(),
            prefix: (Ipv6Addr::from_bits(compute_prefix(session)), 56),
            lifetime_seconds: LEASE_SECONDS,
            ..Lease::new(session.line as u32, session.address)
        };
        let [relay, server] = [RELAY, SERVER].map(|address| SocketAddr::from((address, V6_SERVER_PORT)));
        let leases = (session.start..session.end).step_by(LEASE_SECONDS as usize / 2 * SECOND as usize);
        let leases = leases.map(|time| (time, if time == session.start { V6Type::Request } else { V6Type::Renew }));
        // Most routers are switched off without a Release.
        let is_released = session.is_stop_signalled && session.index.is_multiple_of(3);
        for (time, request) in leases.chain(is_released.then_some((session.end, V6Type::Release))) {
            if capture.is_lost_in_mirror() {
                capture.lost_starts.extend((request == V6Type::Request).then_some(session.index));
                continue;
            }
            let encode = |message_type| lease.encode_relayed_v6(message_type, (time / 1000) as u32, RELAY);
            capture.add_datagram(time, [relay, server], &encode(request), None);
            if request != V6Type::Release {
                capture.add_datagram(time + 1000, [server, relay], &encode(V6Type::Reply), Some(session.index));
            }
        }
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        let (id, server, payload) = split_packet(&packet);
        let host = Ipv6Addr::from_bits(compute_prefix(session) | u128::from(id) << 56 | 1);
        let remote = Ipv6Addr::from_bits(0x0064_ff9b << 96 | u128::from(server.ip().to_bits()));
        Packet::udp(Side::Client, id, [(host, 50_000).into(), (remote, server.port()).into()], payload).frame()
    }
}

#[test]
fn delegated_prefix_never_gives_a_wrong_subscriber() {
    simulate_one_nas(4, Relay, [0.995, 0.9]);
}
