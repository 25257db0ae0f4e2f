//! The signalling of the kinds `dhcp`, `dhcpv6` and `pppoe`.

use std::time::Duration;

use tapline_aaa::read_clock;
use tapline_bench::message::dhcp::{Lease, V4_SERVER_PORT, V4Type, V6_SERVER_PORT, V6Type};
use tapline_bench::message::ppp::{Control, SESSION_DATA, encode_pppoe};
use tapline_net::{Datagram, Endpoint, Transport, convert_mac_to_link_local};

use crate::{build_datagram, compute_address, compute_prefix};

pub const KINDS: [&str; 3] = ["dhcp", "dhcpv6", "pppoe"];

/// Opens the session `number`, as if `age` ago.
pub fn open_session(kind: &str, number: u32, age: Duration, mut observe: impl FnMut(Datagram)) {
    let lease = Lease {
        circuit_id: format!("eth 1/1/{:02}/{:02}:100", number / 64 % 16, number % 64),
        remote_id: format!("olt-{:05}", number / 1024),
        relay: [172, 20, 0, (number % 100) as u8].into(),
        prefix: (compute_prefix(number), 56),
        lifetime_seconds: 86_400,
        ..Lease::new(number, compute_address(number))
    };
    let time = read_clock() - age;
    let mut send_udp =
        |from, to, port, payload: Vec<u8>| observe(Datagram { time, ..build_datagram(from, to, port, &payload) });
    match kind {
        "dhcp" => send_udp(2, 1, V4_SERVER_PORT, lease.encode_v4(V4Type::Ack, number)),
        "dhcpv6" => {
            for (from, to, message_type) in [(1, 2, V6Type::Request), (2, 1, V6Type::Reply)] {
                send_udp(
                    from,
                    to,
                    V6_SERVER_PORT,
                    lease.encode_relayed_v6(message_type, number, lease.relay.to_ipv6_mapped()),
                );
            }
        }
        _ => {
            let [peer, concentrator] = [lease.mac, [2, 0, 0, 0, 0, (number % 100) as u8]]
                .map(|mac| Endpoint { ip: convert_mac_to_link_local(mac).into(), port: None });
            for (from, to, packet) in [
                (peer, concentrator, Control::PapRequest(&format!("user{number:07}@isp.example"))),
                (concentrator, peer, Control::PapAck),
                (concentrator, peer, Control::IpcpAck(lease.address)),
            ] {
                let payload = encode_pppoe(SESSION_DATA, (number / 100) as u16, &packet.encode());
                observe(Datagram { transport: Transport::Pppoe, ..Datagram::new(time, from, to, &payload) });
            }
        }
    }
}
