//! The demo's subscribers, and the services that they use.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use tapline_record::{Record, RecordType, Timestamp};

const MOBILE_COUNT: usize = 144;
const FIXED_COUNT: usize = 96;
const CELL_COUNT: usize = 8;
const REGIONS: [&str; 3] = ["Centre", "North", "Harbour"];
const TERMINALS: [&str; 6] = ["iPhone 15", "Galaxy S24", "Redmi Note 13", "iPhone 13", "Pixel 8", "Galaxy A54"];
const NAT_BLOCKS_PER_ADDRESS: usize = 60;
const NAT_BLOCK_PORTS: usize = 1024;

/// Indexes of subscribers. The first is on the congested cell.
pub const CONGESTED_SUBSCRIBER: usize = 2;
pub const LOSSY_SUBSCRIBER: usize = MOBILE_COUNT + 16;
pub const GAMING_SUBSCRIBER: usize = MOBILE_COUNT + 41;

pub struct RemoteNetwork {
    pub asn: u64,
    pub name: &'static str,
    pub rtt_ms: f64,
}

/// The AS numbers are those that RFC 5398 reserves for documentation.
pub const REMOTE_NETWORKS: [RemoteNetwork; 5] = [
    RemoteNetwork { asn: 64_496, name: "On-net Cache", rtt_ms: 2.5 },
    RemoteNetwork { asn: 64_497, name: "Example CDN", rtt_ms: 9.0 },
    RemoteNetwork { asn: 64_498, name: "Example Cloud", rtt_ms: 24.0 },
    RemoteNetwork { asn: 64_499, name: "Overseas Transit", rtt_ms: 95.0 },
    RemoteNetwork { asn: 64_500, name: "Arcade Hosting", rtt_ms: 31.0 },
];

/// An empty text is a field without a value.
pub struct Site {
    pub domain: &'static str,
    pub service: &'static str,
    pub category: &'static str,
    pub application: &'static str,
    pub network_index: usize,
    /// The relative frequency of visits.
    pub weight: u32,
    pub mean_minutes: f64,
    pub down_mbps: f64,
    /// Bytes up for each byte down.
    pub up_ratio: f64,
}

const fn define_site(names: [&'static str; 4], network_index: usize, weight: u32, load: [f64; 3]) -> Site {
    let ([domain, service, category, application], [mean_minutes, down_mbps, up_ratio]) = (names, load);
    Site { domain, service, category, application, network_index, weight, mean_minutes, down_mbps, up_ratio }
}

pub const FILM_SITE: usize = 0;
pub const GAME_SITE: usize = 1;
pub const SITES: [Site; 15] = [
    define_site(["films.example", "Films", "video", "tls"], 0, 5, [32.0, 5.5, 0.015]),
    define_site(["arcade.example", "Arcade", "gaming", "tls"], 4, 3, [18.0, 1.1, 0.2]),
    define_site(["clips.example", "Clips", "video", "quic"], 0, 13, [9.0, 3.2, 0.02]),
    define_site(["friends.example", "Friends", "social", "tls"], 1, 18, [5.0, 2.4, 0.08]),
    define_site(["chat.example", "Chat", "messaging", "tls"], 2, 20, [2.0, 0.3, 0.5]),
    define_site(["tunes.example", "Tunes", "music", "tls"], 1, 4, [20.0, 0.4, 0.03]),
    define_site(["meet.example", "Meet", "calls", "rtp"], 2, 2, [22.0, 1.9, 0.8]),
    define_site(["search.example", "Search", "web", "quic"], 1, 12, [1.5, 0.6, 0.1]),
    define_site(["news.example", "News", "web", "tls"], 1, 8, [3.0, 1.2, 0.05]),
    define_site(["shop.example", "Shop", "web", "tls"], 3, 5, [4.0, 1.4, 0.06]),
    define_site(["updates.example", "Updates", "software", "http"], 1, 3, [3.0, 11.0, 0.015]),
    define_site(["", "", "p2p", "bittorrent"], 3, 1, [20.0, 2.6, 0.7]),
    define_site(["", "", "vpn", "wireguard"], 2, 1, [25.0, 2.0, 0.3]),
    define_site(["hosted.example", "", "", "tls"], 2, 6, [3.0, 2.0, 0.1]),
    define_site(["", "", "", ""], 3, 2, [5.0, 1.5, 0.4]),
];

/// The fields of one kind of access only are empty for the other.
#[derive(Default)]
pub struct Subscriber {
    pub name: String,
    pub is_mobile: bool,
    msisdn: String,
    pub cell: String,
    nas: String,
    terminal: &'static str,
    region: &'static str,
    pub mac: String,
    pub circuit_id: String,
    /// The outside address and port block of a mobile subscriber.
    pub nat_block: String,
    pub access_rtt_ms: f64,
    /// Its frequency of visits, relative to the mean.
    pub activity: f64,
    index: u16,
}

pub fn get_optional_text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

impl Subscriber {
    pub fn get_ipv4_address(&self) -> IpAddr {
        Ipv4Addr::from(u32::from(Ipv4Addr::new(100, 64, 0, 10)) + u32::from(self.index)).into()
    }

    pub fn get_ipv6_prefix(&self) -> Ipv6Addr {
        Ipv6Addr::new(0x2001, 0xdb8, 0x100 + self.index, 0, 0, 0, 0, 0)
    }

    /// Returns a record with the subscriber's identities and location.
    pub fn create_record(&self, record_type: RecordType, time: Timestamp) -> Record<'_> {
        Record {
            subscriber: Some(&self.name),
            imsi: self.is_mobile.then_some(&self.name),
            msisdn: get_optional_text(&self.msisdn),
            cell: get_optional_text(&self.cell),
            nas: Some(&self.nas),
            terminal: get_optional_text(self.terminal),
            region: Some(self.region),
            client_ip: Some(self.get_ipv4_address()),
            ..Record::new(record_type, time)
        }
    }
}

pub fn create_subscribers(random: &mut Rng) -> Vec<Subscriber> {
    let create_subscriber = |index: usize| {
        let common =
            Subscriber { index: index as u16, activity: 0.25 + 3.0 * random.f64().powi(3), ..Subscriber::default() };
        if index < MOBILE_COUNT {
            let (cell_index, first_port) = (index % CELL_COUNT, NAT_BLOCK_PORTS * (1 + index % NAT_BLOCKS_PER_ADDRESS));
            let outside_address = Ipv4Addr::new(203, 0, 113, 1 + (index / NAT_BLOCKS_PER_ADDRESS) as u8);
            return Subscriber {
                name: format!("00101{:010}", 1000 + index),
                is_mobile: true,
                msisdn: format!("447700900{index:03}"),
                cell: format!("001-01-{}", 4101 + cell_index),
                nas: format!("pgw-{}", 1 + index / CELL_COUNT % 2),
                terminal: TERMINALS[(random.f64().powi(2) * TERMINALS.len() as f64) as usize],
                region: REGIONS[cell_index % REGIONS.len()],
                nat_block: format!("{outside_address}:{first_port}-{}", first_port + NAT_BLOCK_PORTS - 1),
                access_rtt_ms: 26.0 + 2.0 * cell_index as f64 + 8.0 * random.f64(),
                ..common
            };
        }
        let line = index - MOBILE_COUNT + 1;
        let region = REGIONS[line % REGIONS.len()];
        Subscriber {
            name: format!("line{line}@isp.example"),
            nas: format!("bng-{}", region.to_lowercase()),
            region,
            mac: format!("00:00:5e:00:53:{line:02x}"),
            circuit_id: format!("olt-{} pon 0/{}/{}", region.to_lowercase(), line / 16, line % 16),
            access_rtt_ms: 5.0 + 9.0 * random.f64(),
            ..common
        }
    };
    (0..MOBILE_COUNT + FIXED_COUNT).map(create_subscriber).collect()
}
