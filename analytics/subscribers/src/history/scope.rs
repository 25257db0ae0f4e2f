//! What a binding covers: an address, a network or a block of ports.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use tapline_text::parse_address;

/// The level of a single address. Levels below it are the prefix lengths of IPv6 and of IPv4-mapped addresses.
pub const ADDRESS_LEVEL: u8 = 128;
/// The level of all ports of an address. Each further level halves the range.
pub const FIRST_PORT_LEVEL: u8 = 129;
const IPV4_LEVEL: u8 = 96;

/// An address in the IPv6 space, with the alignment of `u64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address([u64; 2]);

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        parse_address(text).map(Self::from)
    }

    fn from_bits(bits: u128) -> Self {
        Self([(bits >> 64) as u64, bits as u64])
    }

    fn to_bits(self) -> u128 {
        u128::from(self.0[0]) << 64 | u128::from(self.0[1])
    }

    pub fn to_ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.to_bits()).to_canonical()
    }

    /// The shortest prefix of this address's IP version.
    pub fn get_min_level(self) -> u8 {
        if self.to_ip().is_ipv4() { IPV4_LEVEL } else { 0 }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        Self::from_bits(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        })
    }
}

/// A network, or an aligned range of one address's ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub address: Address,
    port: u16,
    pub level: u8,
}

impl Key {
    /// The key of `level` that contains `address` and `port`.
    pub fn new(address: Address, port: u16, level: u8) -> Self {
        match level.checked_sub(FIRST_PORT_LEVEL) {
            Some(port_bits) => Self { address, port: port & !u16::MAX.unbounded_shr(port_bits.into()), level },
            None => {
                let address = Address::from_bits(address.to_bits() & !u128::MAX.unbounded_shr(level.into()));
                Self { address, port: 0, level }
            }
        }
    }

    pub fn is_network(self) -> bool {
        self.level < ADDRESS_LEVEL
    }

    pub fn is_port_block(self) -> bool {
        self.level >= FIRST_PORT_LEVEL
    }
}

/// As in the column `address` of the session history.
impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.address.to_ip())?;
        if self.is_network() {
            write!(formatter, "/{}", self.level - self.address.get_min_level())?;
        }
        Ok(())
    }
}

/// Returns 0, which matches every protocol, for a name other than `tcp`, `udp` and `sctp`.
pub fn parse_protocol(name: Option<&str>) -> u8 {
    match name {
        Some("tcp") => 6,
        Some("udp") => 17,
        Some("sctp" | "132") => 132,
        _ => 0,
    }
}

/// An item of a `session` record's `addresses`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    /// The smallest key that contains it.
    pub key: Key,
    pub first_port: u16,
    pub last_port: u16,
    pub protocol: u8,
}

impl Scope {
    /// Returns `None` for the pseudonym of a network or a port block.
    pub fn parse(text: &str, protocol: u8) -> Option<Self> {
        if let Some((endpoint, last_port)) = text.rsplit_once('-') {
            let (address, first_port) = endpoint.rsplit_once(':')?;
            let (first_port, last_port): (u16, u16) = (first_port.parse().ok()?, last_port.parse().ok()?);
            let level = FIRST_PORT_LEVEL + (first_port ^ last_port).leading_zeros() as u8;
            return Some(Self {
                key: Key::new(Address::parse(address)?, first_port, level),
                first_port,
                last_port,
                protocol,
            });
        }
        let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
        let address = Address::parse(address)?;
        let level = match length {
            Some(length) => address.get_min_level().checked_add(length.parse().ok()?)?,
            None => ADDRESS_LEVEL,
        };
        let key = (level <= ADDRESS_LEVEL).then(|| Key::new(address, 0, level))?;
        Some(Self { key, first_port: 0, last_port: u16::MAX, protocol: 0 })
    }

    /// Whether `port` of `protocol` is in this scope, given that the address is.
    #[inline]
    pub fn has_port(&self, port: Option<u16>, protocol: u8) -> bool {
        port.is_none_or(|port| (self.first_port..=self.last_port).contains(&port))
            && (self.protocol == protocol || self.protocol == 0 || protocol == 0)
    }

    pub fn contains_address(&self, address: Address) -> bool {
        let level = self.key.level.min(ADDRESS_LEVEL);
        level >= address.get_min_level() && Key::new(address, 0, level).address == self.key.address
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.key)?;
        if self.key.is_port_block() { write!(formatter, ":{}-{}", self.first_port, self.last_port) } else { Ok(()) }
    }
}
