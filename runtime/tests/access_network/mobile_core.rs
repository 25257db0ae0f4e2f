//! A 5G core, whose PFCP sessions get their names from service requests, and a gateway that is seen only on Gx.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tapline_bench::message::diameter::{self, Application, CreditControl, RequestType};
use tapline_bench::message::gtp::{self, TunnelEnd};
use tapline_bench::message::pfcp::{self, N4Session};
use tapline_bench::message::sbi::ServiceRequest;
use tapline_bench::{Layer, Packet, Tcp, Tunnel};

use crate::network::{Capture, CapturedFrame, Nas, Session};

const BASE_STATION: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 110);
const UPF: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 111);
const SMF: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 112);
const POLICY_SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 113);

struct UserPlane;
struct PolicyClient;

pub fn create_gateways() -> Vec<Box<dyn Nas>> {
    vec![Box::new(UserPlane), Box::new(PolicyClient)]
}

fn build_handset(session: &Session) -> gtp::Session {
    let [access, core] = [BASE_STATION, UPF].map(|address| TunnelEnd { address, teid: session.index as u32 + 1 });
    gtp::Session {
        imsi: session.subscriber.clone(),
        msisdn: format!("4917{:07}", session.line),
        imei: format!("35345678{:08}", session.line),
        apn: "internet",
        cell: 1,
        address: session.address,
        prefix: Ipv6Addr::from_bits(0x2001_0db8 << 96 | (session.index as u128) << 64),
        access,
        core,
    }
}

/// A connection for one exchange, whose handshake is not captured.
fn create_connection(number: u32, server_port: u16) -> Tcp {
    Tcp::new(SocketAddr::from((SMF, 10_000 + (number % 50_000) as u16)), SocketAddr::from((POLICY_SERVER, server_port)))
}

fn add_segments(capture: &mut Capture, time: u64, packets: Vec<Packet>, evidence_of: Option<usize>) {
    capture.frames.extend(packets.iter().map(|packet| CapturedFrame { time, bytes: packet.frame(), evidence_of }));
}

impl Nas for UserPlane {
    fn weight(&self) -> usize {
        500
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 96, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("00101{line:010}")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let handset = build_handset(session);
        let (n4, teid) = (N4Session::new(&handset, SMF), handset.core.teid);
        let [smf, upf] = [SMF, UPF].map(|address| SocketAddr::from((address, pfcp::PORT)));
        let create = (session.start, n4.establish(2 * teid), Some(session.index));
        let delete = session.is_stop_signalled.then(|| (session.end, n4.delete(2 * teid + 1), None));
        for (time, [request, response], evidence_of) in [create].into_iter().chain(delete) {
            if capture.is_lost_in_mirror() {
                capture.lost_starts.extend(evidence_of);
                continue;
            }
            capture.add_datagram(time, [smf, upf], &request, None);
            capture.add_datagram(time + 1000, [upf, smf], &response, evidence_of);
        }
        let accept = ServiceRequest::transfer_accept(&handset, true).encode_http2(2 * teid + 1);
        add_segments(capture, session.start + 2000, create_connection(teid, 80).client(accept), None);
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        let tunnel = Tunnel::GtpUWithTeids([session.index as u32 + 1; 2]);
        packet.encapsulate(&[Layer::Between([BASE_STATION.into(), UPF.into()], tunnel)]).frame()
    }
}

impl Nas for PolicyClient {
    fn weight(&self) -> usize {
        300
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 97, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("00101{line:010}")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let handset = build_handset(session);
        let termination = session.is_stop_signalled.then_some((session.end, RequestType::Termination, None));
        for (time, request_type, evidence_of) in
            [(session.start, RequestType::Initial, Some(session.index))].into_iter().chain(termination)
        {
            let number = 2 * handset.core.teid + u32::from(evidence_of.is_none());
            let [request, answer] = CreditControl::new(&handset, Application::Gx, request_type).encode(number);
            let mut tcp = create_connection(number, diameter::PORT);
            add_segments(capture, time, tcp.client(request), None);
            add_segments(capture, time + 1000, tcp.server(answer), evidence_of);
        }
    }
}
