//! Lines, their sessions and their traffic. Times are in microseconds since the start of the day.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use fastrand::Rng;
use tapline_bench::{Packet, Side};

use crate::{fixed_line, gtp, mobile_core, radius};

pub const SECOND: u64 = 1_000_000;
pub const DAY_MICROS: u64 = 86_400 * SECOND;
const MEAN_PACKET_GAP: u64 = 5400 * SECOND;
/// The share of messages that the mirror loses without a trace.
const MIRROR_LOSS: f64 = 0.001;
/// The server of a packet encodes its index.
const SERVER_NETWORK: u32 = 0xc612_0000;

/// One access server or gateway, with the protocol that it speaks.
pub trait Nas {
    /// The relative number of its lines.
    fn weight(&self) -> usize;

    /// The first address of its pool. Pools of different NASes may overlap.
    fn first_address(&self) -> Ipv4Addr;

    fn format_subscriber(&self, line: usize) -> String;

    /// Adds the signalling of a session.
    fn signal_session(&self, session: &Session, capture: &mut Capture);

    /// Adds the signalling that follows a restart. Returns false if the protocol has none, so that it never restarts.
    fn signal_restart(&self, _time: u64, _capture: &mut Capture) -> bool {
        false
    }

    /// Returns the frame of an uplink packet of `session`.
    fn encapsulate(&self, _session: &Session, packet: Packet) -> Vec<u8> {
        packet.frame()
    }
}

pub struct Session {
    pub index: usize,
    pub line: usize,
    pub subscriber: String,
    /// Counts from 1 again after each restart of its NAS.
    pub number: u32,
    pub address: Ipv4Addr,
    pub start: u64,
    pub end: u64,
    /// False if a restart or the end of the day ends it.
    pub is_stop_signalled: bool,
}

pub struct CapturedFrame {
    pub time: u64,
    pub bytes: Vec<u8>,
    /// The session that it binds to its address.
    pub evidence_of: Option<usize>,
}

pub struct Capture {
    pub rng: Rng,
    pub frames: Vec<CapturedFrame>,
    /// The sessions whose opening message the mirror lost.
    pub lost_starts: Vec<usize>,
}

impl Capture {
    pub fn is_lost_in_mirror(&mut self) -> bool {
        self.rng.f64() < MIRROR_LOSS
    }

    pub fn add_datagram(&mut self, time: u64, endpoints: [SocketAddr; 2], payload: &[u8], evidence_of: Option<usize>) {
        let bytes = Packet::udp(Side::Client, self.frames.len() as u16, endpoints, payload).frame();
        self.frames.push(CapturedFrame { time, bytes, evidence_of });
    }
}

pub struct TruePacket {
    pub time: u64,
    pub session: usize,
}

pub struct Network {
    pub sessions: Vec<Session>,
    pub packets: Vec<TruePacket>,
    /// Its frames are in order of time.
    pub capture: Capture,
}

/// An IPv6 server has its IPv4 address in its last 32 bits.
pub fn decode_packet_index(server: IpAddr, port: u16) -> Option<usize> {
    let bits = match server {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    };
    let host = bits.checked_sub(SERVER_NETWORK).filter(|&host| host < 1 << 16)?;
    Some(host as usize * 1000 + usize::from(port - 20_000))
}

/// Returns the IP identification, server and payload of a packet of [`Nas::encapsulate`].
pub fn split_packet(packet: &Packet) -> (u16, SocketAddrV4, &[u8]) {
    let (&[_, _, _, _, id_high, id_low, .., a, b, c, d, _, _, port_high, port_low, _, _, _, _], payload) =
        packet.bytes.split_first_chunk::<28>().expect("the packet is UDP in IPv4");
    let server = SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([port_high, port_low]));
    (u16::from_be_bytes([id_high, id_low]), server, payload)
}

fn sample_exponential(rng: &mut Rng, mean: u64) -> u64 {
    (-(1.0 - rng.f64()).ln() * mean as f64) as u64
}

impl Network {
    pub fn generate(seed: u64, line_count: usize) -> Self {
        let all_nases: Vec<Box<dyn Nas>> = radius::create_nases()
            .into_iter()
            .chain(gtp::create_gateways())
            .chain(mobile_core::create_gateways())
            .chain(fixed_line::create_nases())
            .collect();
        Self::generate_for(seed, line_count, &all_nases)
    }

    pub fn generate_for(seed: u64, line_count: usize, all_nases: &[Box<dyn Nas>]) -> Self {
        let capture = Capture { rng: Rng::with_seed(seed), frames: Vec::new(), lost_starts: Vec::new() };
        let mut network = Self { sessions: Vec::new(), packets: Vec::new(), capture };
        let (total_weight, mut first_line) = (all_nases.iter().map(|nas| nas.weight()).sum::<usize>(), 0);
        for nas in all_nases {
            let nas_line_count = (line_count * nas.weight()).div_ceil(total_weight);
            network.simulate_nas(&**nas, first_line..first_line + nas_line_count);
            first_line += nas_line_count;
        }
        network.capture.frames.sort_by_key(|frame| frame.time);
        network
    }

    fn simulate_nas(&mut self, nas: &dyn Nas, lines: std::ops::Range<usize>) {
        let restart_time = self.capture.rng.u64(DAY_MICROS / 10..DAY_MICROS * 9 / 10);
        let boot_time = restart_time + 45 * SECOND;
        let has_restart = nas.signal_restart(boot_time, &mut self.capture);
        // The pool is barely large enough, so addresses are reused within seconds.
        let mut free_addresses: VecDeque<_> =
            (0..lines.len() as u32).map(|offset| Ipv4Addr::from_bits(nas.first_address().to_bits() + offset)).collect();
        let mut connects: BinaryHeap<_> =
            lines.map(|line| Reverse((self.capture.rng.u64(..600 * SECOND), line))).collect();
        let mut releases = BinaryHeap::<Reverse<(u64, Ipv4Addr)>>::new();
        let (mut number, mut has_restarted) = (0, false);
        while let Some(Reverse((start, line))) = connects.pop().filter(|connect| connect.0.0 < DAY_MICROS) {
            let rng = &mut self.capture.rng;
            if has_restart && (restart_time..boot_time + 5 * SECOND).contains(&start) {
                connects.push(Reverse((boot_time + rng.u64(5 * SECOND..300 * SECOND), line)));
                continue;
            }
            if has_restart && start > restart_time && !std::mem::replace(&mut has_restarted, true) {
                number = 0;
            }
            while let Some(&Reverse((_, address))) = releases.peek().filter(|release| release.0.0 <= start) {
                releases.pop();
                free_addresses.push_front(address);
            }
            let mean_duration =
                [600, 4 * 3600, 40 * 3600][line % 7 / 3 + usize::from(line % 7 == 1 || line % 7 == 2)] * SECOND;
            let mean_duration =
                if line.is_multiple_of(5) { mean_duration } else { mean_duration.max(4 * 3600 * SECOND) };
            let planned_end = start + 5 * SECOND + sample_exponential(rng, mean_duration);
            let limit = if has_restart && start < restart_time { restart_time } else { DAY_MICROS };
            let (address, end) =
                (free_addresses.pop_front().expect("the pool has an address for each line"), planned_end.min(limit));
            releases.push(Reverse((end + SECOND, address)));
            connects.push(Reverse((end + SECOND + sample_exponential(rng, 120 * SECOND), line)));
            number += 1;
            let (index, subscriber) = (self.sessions.len(), nas.format_subscriber(line));
            let session = Session {
                index,
                line,
                subscriber,
                number,
                address,
                start,
                end,
                is_stop_signalled: planned_end < limit,
            };
            nas.signal_session(&session, &mut self.capture);
            self.add_traffic(nas, &session);
            self.sessions.push(session);
        }
    }

    fn add_traffic(&mut self, nas: &dyn Nas, session: &Session) {
        // The first packet comes before a retransmission of the Start could.
        let mut time = session.start + self.capture.rng.u64(SECOND / 10..2 * SECOND);
        while time < session.end {
            let index = self.packets.len();
            let server = SocketAddr::from((
                Ipv4Addr::from_bits(SERVER_NETWORK + (index / 1000) as u32),
                20_000 + (index % 1000) as u16,
            ));
            let payload = &[0; 100][..self.capture.rng.usize(20..100)];
            let packet = Packet::udp(Side::Client, index as u16, [(session.address, 50_000).into(), server], payload);
            self.capture.frames.push(CapturedFrame {
                time,
                bytes: nas.encapsulate(session, packet),
                evidence_of: None,
            });
            self.packets.push(TruePacket { time, session: session.index });
            time += sample_exponential(&mut self.capture.rng, MEAN_PACKET_GAP);
        }
    }
}
