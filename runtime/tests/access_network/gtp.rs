//! Mobile gateways, whose two APNs use the same addresses.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tapline_bench::message::gtp::{self, PORT, TunnelEnd};
use tapline_bench::{Layer, Packet, Tunnel};

use crate::network::{Capture, Nas, Session};

const SERVING_GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 100);
const PACKET_GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 101);

struct Apn(&'static str);

pub fn create_gateways() -> Vec<Box<dyn Nas>> {
    vec![Box::new(Apn("internet")), Box::new(Apn("corp"))]
}

fn get_teid(session: &Session) -> u32 {
    session.index as u32 + 1
}

impl Nas for Apn {
    fn weight(&self) -> usize {
        1000
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(100, 64, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("00101{line:010}")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let [access, core] =
            [SERVING_GATEWAY, PACKET_GATEWAY].map(|address| TunnelEnd { address, teid: get_teid(session) });
        let handset = gtp::Session {
            imsi: session.subscriber.clone(),
            msisdn: format!("4917{:07}", session.line),
            imei: format!("35345678{:08}", session.line),
            apn: self.0,
            cell: 1,
            address: session.address,
            prefix: Ipv6Addr::from_bits(0x2001_0db8 << 96 | (session.index as u128) << 64),
            access,
            core,
        };
        let [requester, responder] = [SERVING_GATEWAY, PACKET_GATEWAY].map(|address| SocketAddr::from((address, PORT)));
        let create = (session.start, handset.create(2 * get_teid(session)), Some(session.index));
        let delete = session.is_stop_signalled.then(|| (session.end, handset.delete(2 * get_teid(session) + 1), None));
        for (time, [request, response], evidence_of) in [create].into_iter().chain(delete) {
            if capture.is_lost_in_mirror() {
                capture.lost_starts.extend(evidence_of);
                continue;
            }
            capture.add_datagram(time, [requester, responder], &request, None);
            capture.add_datagram(time + 1000, [responder, requester], &response, evidence_of);
        }
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        let ends = [SERVING_GATEWAY.into(), PACKET_GATEWAY.into()];
        packet.encapsulate(&[Layer::Between(ends, Tunnel::GtpUWithTeids([get_teid(session); 2]))]).frame()
    }
}
