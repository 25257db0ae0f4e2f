//! Access servers that send RADIUS accounting.

use std::net::{Ipv4Addr, SocketAddr};

use tapline_bench::message::radius::{Accounting, Status};
use tapline_bench::{Layer, Packet};

use crate::network::{Capture, Nas, SECOND, Session};

const SERVER: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 200);
const PROXY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 201);
/// The share of requests that are lost before the tap, and of those that are repeated after it.
const RETRANSMISSION_SHARE: f64 = 0.02;
const RETRANSMISSION_SECONDS: u32 = 3;
const PPPOE_SESSION_ID: std::ops::Range<usize> = 16..18;

#[derive(Default)]
struct Bng {
    host: u8,
    weight: usize,
    /// The second byte of its addresses in 10.0.0.0/8.
    pool: u8,
    vrf: Option<&'static str>,
    has_default_identity: bool,
    /// The tap sees each request before and after a proxy that strips the realm.
    is_proxied: bool,
    uses_pppoe: bool,
}

pub fn create_nases() -> Vec<Box<dyn Nas>> {
    let create = |host| Bng { host, weight: 1000, pool: host, ..Bng::default() };
    let bngs = [
        create(1),
        Bng { uses_pppoe: true, ..create(2) },
        Bng { uses_pppoe: true, ..create(3) },
        Bng { is_proxied: true, ..create(4) },
        Bng { has_default_identity: true, ..create(5) },
        Bng { has_default_identity: true, ..create(6) },
        Bng { has_default_identity: true, is_proxied: true, ..create(7) },
        Bng { vrf: Some("internet"), weight: 996, ..create(8) },
        // A VRF whose addresses that of the last one has too. Plain traffic does not show which is meant.
        Bng { vrf: Some("customer"), weight: 1, pool: 8, ..create(9) },
    ];
    bngs.into_iter().map(|bng| Box::new(bng) as _).collect()
}

impl Bng {
    fn build_request(&self, status: Status, session_id: &str) -> Accounting {
        let request = match self.has_default_identity {
            true => Accounting::new(status, "router", session_id).attribute(4, [192, 168, 88, 1]),
            false => {
                Accounting::new(status, &format!("bng-{}", self.host), session_id).attribute(4, [192, 0, 2, self.host])
            }
        };
        let encode_vrf =
            |vrf| [&[0, 0, 0, 9, 1, 12 + str::len(vrf) as u8][..], b"ip:vrf-id=", str::as_bytes(vrf)].concat();
        self.vrf.into_iter().fold(request, |request, vrf| request.attribute(26, encode_vrf(vrf)))
    }

    /// `build` takes the user name's realm. Returns whether the tap saw the request.
    fn send_request(
        &self,
        time: u64,
        evidence_of: Option<usize>,
        capture: &mut Capture,
        build: impl Fn(&str) -> Accounting,
    ) -> bool {
        let (is_lost, chance, identifier) = (capture.is_lost_in_mirror(), capture.rng.f64(), capture.rng.u8(..));
        let delays: &[u32] = match chance {
            _ if is_lost => &[],
            ..RETRANSMISSION_SHARE => &[RETRANSMISSION_SECONDS],
            _ if chance < 2.0 * RETRANSMISSION_SHARE => &[0, RETRANSMISSION_SECONDS],
            _ => &[0],
        };
        let own_address = SocketAddr::from(([192, 0, 2, self.host], 5000));
        for &delay in delays {
            let (time, server) = (time + u64::from(delay) * SECOND, if self.is_proxied { PROXY } else { SERVER });
            let request = build("@isp.example").number(41, delay).request(identifier);
            capture.add_datagram(time, [own_address, (server, 1813).into()], &request, evidence_of);
            if self.is_proxied {
                let copy = build("").number(41, delay).attribute(33, [identifier]).request(!identifier);
                capture.add_datagram(time + 2000, [(PROXY, 5000).into(), (SERVER, 1813).into()], &copy, evidence_of);
            }
        }
        !is_lost
    }
}

impl Nas for Bng {
    fn weight(&self) -> usize {
        self.weight
    }

    fn first_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, self.pool, 0, 1)
    }

    fn format_subscriber(&self, line: usize) -> String {
        format!("line{line}@isp.example")
    }

    fn signal_session(&self, session: &Session, capture: &mut Capture) {
        let interval_seconds: u64 = match session.line % 20 {
            0 => 300,
            1..3 => 900,
            3..15 => 3600,
            _ => 0,
        };
        let mut messages = vec![(session.start, Status::Start)];
        if interval_seconds != 0 {
            // The first Interim is staggered.
            let first = session.start + capture.rng.u64(10..=interval_seconds) * SECOND;
            let times = (first..session.end).step_by((interval_seconds * SECOND) as usize);
            messages.extend(times.map(|time| (time, Status::Interim)));
        }
        messages.extend(session.is_stop_signalled.then_some((session.end, Status::Stop)));
        for (time, status) in messages {
            let build = |realm: &str| {
                let age = (time - session.start) / SECOND;
                let mut request = self.build_request(status, &format!("8100{:04x}", session.number));
                request = request.user(&format!("line{}{realm}", session.line)).address(session.address.into());
                request = request.attribute(30, format!("pppoe-vlan{}", session.line % 50));
                if session.line.is_multiple_of(3) && interval_seconds != 0 {
                    request = request.number(85, interval_seconds as u32);
                }
                if status == Status::Start {
                    request
                } else {
                    request.number(46, age as u32).number(42, age as u32 * 100)
                }
            };
            let evidence_of = (status != Status::Stop).then_some(session.index);
            if !self.send_request(time, evidence_of, capture, build) && status == Status::Start {
                capture.lost_starts.push(session.index);
            }
        }
    }

    fn signal_restart(&self, time: u64, capture: &mut Capture) -> bool {
        self.send_request(time, None, capture, |_| self.build_request(Status::On, "0"));
        true
    }

    fn encapsulate(&self, session: &Session, packet: Packet) -> Vec<u8> {
        if !self.uses_pppoe {
            return packet.frame();
        }
        let mut frame = packet.encapsulate(&[Layer::Pppoe]).frame();
        frame[PPPOE_SESSION_ID].copy_from_slice(&(session.index as u16).to_be_bytes());
        frame[8..12].copy_from_slice(&(session.line as u32).to_be_bytes());
        frame
    }
}
