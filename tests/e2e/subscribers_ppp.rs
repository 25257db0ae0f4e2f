//! PPP signalling from frame to record, in the encapsulations of a mirror.

use std::fs;

use tapline_bench::message::ppp::{self, Control};
use tapline_bench::{Family, Layer, Packet, Side, TraceBuilder, Tunnel, Udp};

use crate::support::{build_command, run_command};

/// The ids that [`Layer::Pppoe`] and [`Tunnel::L2tp`] use.
const PPPOE_SESSION_ID: u16 = 7;
const L2TP_IDS: [u16; 2] = [3, 5];

fn list_handshake() -> [(Side, Vec<u8>); 3] {
    let address = Control::IpcpAck([100, 64, 0, 9].into());
    [(Side::Client, Control::PapRequest("ann")), (Side::Server, Control::PapAck), (Side::Server, address)]
        .map(|(from, packet)| (from, packet.encode()))
}

fn build_traffic(client_port: u16, link: Layer) -> Packet {
    Udp::new(format!("100.64.0.9:{client_port}").as_str(), "198.51.100.1:9").client("x").encapsulate(&[link])
}

fn build_pppoe_session() -> Vec<Packet> {
    let build = |from, code, payload: &[u8]| {
        let ether_type = if code == ppp::SESSION_DATA { 0x8864 } else { 0x8863 };
        Packet { ether_type, bytes: ppp::encode_pppoe(code, PPPOE_SESSION_ID, payload), from, id: 0 }
    };
    let mut packets = Vec::from(list_handshake().map(|(from, packet)| build(from, ppp::SESSION_DATA, &packet)));
    let [during, after] = [1001, 1002].map(|port| build_traffic(port, Layer::Pppoe));
    packets.extend([during, build(Side::Client, ppp::PADT, &[]), after]);
    packets
}

fn build_l2tp_session() -> Vec<Packet> {
    let mut udp = Udp::new("172.31.0.1:1701", "172.31.0.2:1701");
    let assigned_id = [(ppp::ASSIGNED_SESSION_ID, &L2TP_IDS[1].to_be_bytes()[..])];
    let mut packets = vec![
        udp.client(ppp::encode_l2tp_control([L2TP_IDS[0], 0], ppp::ICRQ, &assigned_id)),
        udp.server(ppp::encode_l2tp_control(L2TP_IDS, ppp::ICRP, &assigned_id)),
    ];
    packets.extend(list_handshake().map(|(from, packet)| udp.send(from, &ppp::encode_l2tp_data(L2TP_IDS, &packet))));
    let [during, after] = [1001, 1002].map(|port| build_traffic(port, Layer::Tunnel(Family::V4, Tunnel::L2tp)));
    packets.extend([during, udp.client(ppp::encode_l2tp_control(L2TP_IDS, ppp::CDN, &assigned_id)), after]);
    packets
}

/// Returns the subscribers of the traffic during and after the session.
fn replay_session(packets: Vec<Packet>, layers: &[Layer], flags: &[&str]) -> String {
    let (directory, mut trace) = (tempfile::tempdir().unwrap(), TraceBuilder::new());
    trace.add(packets.into_iter().map(|packet| packet.encapsulate(layers)));
    fs::write(directory.path().join("in.pcap"), trace.to_pcap()).unwrap();
    let records = run_command(build_command(["replay", "in.pcap"]).args(flags).current_dir(&directory)).records();
    let find_flow = |port| records.iter().find(|record| record["client_port"] == port).unwrap();
    [1001, 1002].map(|port| find_flow(port)["subscriber"].as_str().unwrap_or("-")).join(" ")
}

#[test]
fn session_names_its_traffic_in_any_mirror_encapsulation() {
    let erspan = Layer::Between([[172, 30, 0, 1].into(), [172, 30, 0, 2].into()], Tunnel::Erspan2);
    for (layers, worker_count) in [(&[][..], "1"), (&[Layer::Pseudowire], "2"), (&[erspan, Layer::Vlan(0x8100)], "1")] {
        for packets in [build_pppoe_session(), build_l2tp_session()] {
            assert_eq!(replay_session(packets, layers, &["--workers", worker_count]), "ann -", "{layers:?}");
        }
    }
}

#[test]
fn session_needs_a_trusted_concentrator_outside_any_access_link() {
    assert_eq!(replay_session(build_pppoe_session(), &[], &["--aaa-from", "02:00:00:00:00:02"]), "ann -");
    assert_eq!(replay_session(build_pppoe_session(), &[], &["--aaa-from", "02:00:00:00:00:01"]), "- -");
    assert_eq!(replay_session(build_l2tp_session(), &[], &["--aaa-from", "192.0.2.0/24"]), "- -");
    let in_own_tunnel = [Layer::Pppoe, Layer::Tunnel(Family::V6, Tunnel::Erspan2)];
    for packets in [build_pppoe_session(), build_l2tp_session()] {
        assert_eq!(replay_session(packets, &in_own_tunnel, &[]), "- -");
    }
}
