//! Synthetic sites with a Zipf distribution.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;

use crate::Family;

const SITES: u32 = 1 << 15;
/// The network set aside for benchmarks (RFC 2544).
const SERVERS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);

const SYLLABLES: [&str; 24] = [
    "ba", "cor", "del", "en", "fi", "gra", "hu", "ix", "jo", "kel", "lu", "mar", "no", "ost", "pli", "qua", "ri",
    "sto", "tan", "ul", "ve", "wor", "ya", "zen",
];
const SUFFIXES: [&str; 10] = ["com", "com", "com", "com", "net", "org", "de", "io", "co.uk", "com.br"];
const SERVICES: [&str; 9] =
    ["", "www.", "www.", "api.", "cdn.", "static.", "m.", "img3.assets.", "edge-7.eu-west.video."];

pub(super) struct Site {
    pub host: String,
    domain_offset: usize,
    rank: u32,
}

impl Site {
    /// A site whose chance is inverse to its rank, as in Zipf's law.
    pub fn pick(random: &mut Rng) -> Self {
        Self::pick_among(SITES, random)
    }

    /// The same among `site_count` sites, of which there may be up to 65,535.
    pub fn pick_among(site_count: u32, random: &mut Rng) -> Self {
        let mut ranks = std::iter::repeat_with(|| log_uniform(random, 1, site_count.next_power_of_two()));
        let rank = ranks.find(|&rank| rank <= site_count).expect("the search has no end");
        let service = pick(random, &SERVICES);
        let own = &mut Rng::with_seed(rank.into());
        let host = format!("{service}{}{}.{}", generate_word(own), generate_word(own), pick(own, &SUFFIXES));
        Self { host, domain_offset: service.len(), rank }
    }

    pub fn domain(&self) -> &str {
        &self.host[self.domain_offset..]
    }

    /// One of the site's two addresses in a family.
    pub fn address(&self, family: Family, second: bool) -> IpAddr {
        let number = self.rank * 2 + u32::from(second);
        match family {
            Family::V4 => Ipv4Addr::from_bits(SERVERS.to_bits() + number).into(),
            Family::V6 => Ipv6Addr::new(0x2001, 0xdb8, 0xf000, self.rank as u16, 0, 0, 0, 1 + u16::from(second)).into(),
        }
    }
}

pub(super) fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub(super) fn generate_word(random: &mut Rng) -> String {
    (0..random.u8(2..4)).map(|_| pick(random, &SYLLABLES)).collect()
}

/// Each power of two between `low` and `high` is equally likely. Integer arithmetic makes it the same on every machine.
pub(super) fn log_uniform(random: &mut Rng, low: u32, high: u32) -> u32 {
    let floor = low << random.u32(..(high / low).ilog2().max(1));
    random.u32(floor..floor * 2)
}
