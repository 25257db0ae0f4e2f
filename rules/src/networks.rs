//! Longest-prefix match over a fixed set of networks.

use std::net::IpAddr;

use ipnet::IpNet;

#[derive(Default)]
pub(super) struct Networks {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
}

impl Networks {
    /// The networks must be distinct, and without host bits.
    pub fn new(networks: impl IntoIterator<Item = (IpNet, u32)>) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for (network, value) in networks {
            match network {
                IpNet::V4(net) => v4.push((net.addr().to_bits(), net.broadcast().to_bits(), value)),
                IpNet::V6(net) => v6.push((net.addr().to_bits(), net.broadcast().to_bits(), value)),
            }
        }
        Self { v4: Ranges::new(v4, |last| last.checked_add(1)), v6: Ranges::new(v6, |last| last.checked_add(1)) }
    }

    pub fn is_empty(&self) -> bool {
        self.v4.starts.is_empty() && self.v6.starts.is_empty()
    }

    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<u32> {
        match address {
            IpAddr::V4(address) => self.v4.get(address.to_bits()),
            IpAddr::V6(address) => self.v6.get(address.to_bits()),
        }
    }
}

/// The address space split into ranges, each with the value of the longest prefix that covers it.
#[derive(Default)]
struct Ranges<T> {
    starts: Vec<T>,
    values: Vec<Option<u32>>,
}

impl<T: Copy + Default + Ord> Ranges<T> {
    fn new(mut networks: Vec<(T, T, u32)>, successor: fn(T) -> Option<T>) -> Self {
        networks.sort_unstable_by_key(|&(first, last, _)| (first, std::cmp::Reverse(last)));
        let mut ranges = Self::default();
        let mut open: Vec<(T, u32)> = Vec::new();
        for network in networks.into_iter().map(Some).chain([None]) {
            while let Some((last, _)) = open.pop_if(|(last, _)| network.is_none_or(|(first, ..)| *last < first)) {
                if let Some(start) = successor(last) {
                    ranges.start_range(start, open.last().map(|&(_, value)| value));
                }
            }
            if let Some((first, last, value)) = network {
                ranges.start_range(first, Some(value));
                open.push((last, value));
            }
        }
        ranges
    }

    fn start_range(&mut self, start: T, value: Option<u32>) {
        if self.starts.pop_if(|previous| *previous == start).is_some() {
            self.values.pop();
        }
        self.starts.push(start);
        self.values.push(value);
    }

    #[inline]
    fn get(&self, address: T) -> Option<u32> {
        self.values[self.starts.partition_point(|&start| start <= address).checked_sub(1)?]
    }
}

/// A network in CIDR form, or one address.
pub(super) fn parse(text: &str) -> Option<IpNet> {
    match text.split_once('/') {
        Some((address, length)) => IpNet::new(address.parse().ok()?, length.parse().ok()?).ok().map(|net| net.trunc()),
        None => text.parse::<IpAddr>().ok().map(IpNet::from),
    }
}

/// Parses the address at the start of `text`. A prefix length or a port range may follow it.
pub(super) fn parse_leading_address(text: &str) -> Option<IpAddr> {
    let address = text.trim_start_matches('[').split(['/', ']', ' ']).next()?;
    address.parse().ok().or_else(|| address.split_once(':')?.0.parse().ok())
}
