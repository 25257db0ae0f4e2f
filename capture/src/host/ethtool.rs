//! A NIC's settings, through the ioctl of ethtool(8). The commands and layouts are those of `linux/ethtool.h`.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use super::sys::{self, decode_c_string};

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GRINGPARAM: u32 = 0x10;
const ETHTOOL_GPAUSEPARAM: u32 = 0x12;
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSTATS: u32 = 0x1d;
const ETHTOOL_GRXFH: u32 = 0x29;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETHTOOL_GFEATURES: u32 = 0x3a;
const ETHTOOL_SFEATURES: u32 = 0x3b;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
const ETHTOOL_GRSSH: u32 = 0x46;
const ETH_SS_STATS: u32 = 1;
const ETH_SS_FEATURES: u32 = 4;
const ETH_GSTRING_LEN: usize = 32;

/// The features that coalesce packets before a packet socket receives them, by their names in `ethtool -K`.
pub const COALESCING_FEATURES: [&str; 3] = ["rx-gro", "rx-lro", "rx-gro-hw"];

/// The settings of one interface. A request for a setting that the driver lacks fails with `EOPNOTSUPP`.
pub struct Ethtool {
    name: String,
}

pub struct Driver {
    pub name: String,
    /// The PCI address, for a PCI device.
    pub bus: String,
}

pub struct Channels {
    pub receive: u32,
    pub combined: u32,
    /// The maximum for whichever of the two types is in use.
    pub max_count: u32,
}

/// The size of the NIC's own receive rings.
pub struct RingSizes {
    pub size: u32,
    pub max_size: u32,
}

/// Flow control (IEEE 802.3 annex 31B).
#[derive(Clone, Copy)]
pub struct PauseSettings {
    pub is_negotiated: bool,
    /// Whether the NIC sends pause frames when its buffers fill.
    pub sends_pause_frames: bool,
}

pub struct Rss {
    pub key: Vec<u8>,
    /// The indirection table: the queue for each value of the hash's low bits.
    pub table: Vec<u32>,
    pub toeplitz: bool,
}

#[derive(Clone, Copy)]
pub struct Feature {
    pub is_enabled: bool,
    pub is_changeable: bool,
    bit_index: usize,
}

impl Ethtool {
    pub fn new(interface_name: &str) -> Self {
        Self { name: interface_name.into() }
    }

    /// Sends a structure of `word_count` words that starts with `prefix`, and returns it as the kernel updated it.
    fn send_command(&self, prefix: &[u32], word_count: usize) -> io::Result<Vec<u32>> {
        let mut words = prefix.to_vec();
        words.resize(word_count, 0);
        let mut request = libc::ifreq {
            ifr_name: std::array::from_fn(|index| self.name.as_bytes().get(index).map_or(0, |&byte| byte as _)),
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
        };
        let socket = sys::open_socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_GENERIC)?;
        // SAFETY: each caller passes the size of its command's structure, with the counts that the kernel reported.
        sys::check_status(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) })?;
        Ok(words)
    }

    /// Like [`Self::send_command`], for a structure of fixed size.
    fn query<const N: usize>(&self, prefix: &[u32]) -> io::Result<[u32; N]> {
        Ok(self.send_command(prefix, N)?.try_into().expect("the response has the size of the request"))
    }

    pub fn read_driver(&self) -> io::Result<Driver> {
        // `struct ethtool_drvinfo`
        const WORD_COUNT: usize = 49;
        const DRIVER: Range<usize> = 4..36;
        const BUS_INFO: Range<usize> = 100..132;
        let info = convert_to_bytes(&self.query::<WORD_COUNT>(&[ETHTOOL_GDRVINFO])?);
        Ok(Driver { name: decode_c_string(&info[DRIVER]), bus: decode_c_string(&info[BUS_INFO]) })
    }

    pub fn read_channels(&self) -> io::Result<Channels> {
        // `struct ethtool_channels`
        let [_, max_receive, _, _, max_combined, receive, _, _, combined] = self.query(&[ETHTOOL_GCHANNELS])?;
        Ok(Channels { receive, combined, max_count: if combined > 0 { max_combined } else { max_receive } })
    }

    pub fn read_ring_sizes(&self) -> io::Result<RingSizes> {
        // `struct ethtool_ringparam`
        let [_, max_size, _, _, _, size, _, _, _] = self.query(&[ETHTOOL_GRINGPARAM])?;
        Ok(RingSizes { size, max_size })
    }

    pub fn read_pause_settings(&self) -> io::Result<PauseSettings> {
        // `struct ethtool_pauseparam`
        let [_, autoneg, _, tx_pause] = self.query(&[ETHTOOL_GPAUSEPARAM])?;
        Ok(PauseSettings { is_negotiated: autoneg != 0, sends_pause_frames: tx_pause != 0 })
    }

    /// Returns the names of the driver's own counters, as in `ethtool -S`.
    pub(crate) fn read_statistic_names(&self) -> io::Result<Vec<String>> {
        self.read_strings(ETH_SS_STATS)
    }

    /// Returns the values of the driver's own counters, in the order of their names.
    pub(crate) fn read_statistics(&self) -> io::Result<Vec<u64>> {
        // `struct ethtool_stats`
        const HEADER_WORDS: usize = 2;
        let count = self.count_strings(ETH_SS_STATS)?;
        let words = self.send_command(&[ETHTOOL_GSTATS, count], HEADER_WORDS + 2 * add_growth_margin(count))?;
        let bytes = convert_to_bytes(&words[HEADER_WORDS..]);
        Ok(bytes.as_chunks().0.iter().take(words[1] as usize).map(|&bytes| u64::from_ne_bytes(bytes)).collect())
    }

    pub fn read_rss(&self) -> io::Result<Rss> {
        // `struct ethtool_rxfh`, followed by the indirection table and the key.
        const HEADER_WORDS: usize = 6;
        const HASH_FUNCTION_OFFSET: usize = 16;
        const ETH_RSS_HASH_TOP: u8 = 1;
        let [_, _, table_size, key_size, ..] = self.query::<HEADER_WORDS>(&[ETHTOOL_GRSSH])?;
        let key_index = HEADER_WORDS + table_size as usize;
        let word_count = key_index + key_size.div_ceil(4) as usize;
        let words = self.send_command(&[ETHTOOL_GRSSH, 0, table_size, key_size], word_count)?;
        Ok(Rss {
            key: convert_to_bytes(&words[key_index..])[..key_size as usize].to_vec(),
            table: words[HEADER_WORDS..key_index].to_vec(),
            toeplitz: convert_to_bytes(&words)[HASH_FUNCTION_OFFSET] & ETH_RSS_HASH_TOP != 0,
        })
    }

    /// Returns the flow types whose RSS hash covers anything other than exactly the two addresses.
    pub fn find_asymmetric_flow_types(&self) -> io::Result<Vec<&'static str>> {
        // `struct ethtool_rxnfc`
        const WORD_COUNT: usize = 48;
        const RXH_IP_SRC: u32 = 1 << 4;
        const RXH_IP_DST: u32 = 1 << 5;
        const FLOW_TYPES: [(u32, &str); 4] = [(1, "tcp4"), (2, "udp4"), (5, "tcp6"), (6, "udp6")];
        let mut names = Vec::new();
        for (flow_type, name) in FLOW_TYPES {
            let [_, _, fields @ ..] = self.query::<WORD_COUNT>(&[ETHTOOL_GRXFH, flow_type])?;
            // The two halves of a 64-bit mask, in either byte order.
            if fields[0] | fields[1] != RXH_IP_SRC | RXH_IP_DST {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn count_strings(&self, string_set: u32) -> io::Result<u32> {
        // `struct ethtool_sset_info`
        let mask = (1u64 << string_set).to_ne_bytes();
        let [first_half, second_half] = [0, 1].map(|index| u32::from_ne_bytes(mask.as_chunks().0[index]));
        let [_, _, _, _, count] = self.query(&[ETHTOOL_GSSET_INFO, 0, first_half, second_half])?;
        Ok(count)
    }

    /// Returns the names in one of the kernel's string sets.
    fn read_strings(&self, string_set: u32) -> io::Result<Vec<String>> {
        // `struct ethtool_gstrings`
        const HEADER_WORDS: usize = 3;
        let count = self.count_strings(string_set)?;
        let word_count = HEADER_WORDS + add_growth_margin(count) * ETH_GSTRING_LEN / 4;
        let words = self.send_command(&[ETHTOOL_GSTRINGS, string_set, count], word_count)?;
        let bytes = convert_to_bytes(&words[HEADER_WORDS..]);
        Ok(bytes.chunks(ETH_GSTRING_LEN).take(words[2] as usize).map(decode_c_string).collect())
    }

    pub fn read_features(&self) -> io::Result<BTreeMap<String, Feature>> {
        // `struct ethtool_gfeatures`, followed by a `struct ethtool_get_features_block` for every 32 features.
        const HEADER_WORDS: usize = 2;
        const BLOCK_WORDS: usize = 4;
        let names = self.read_strings(ETH_SS_FEATURES)?;
        let block_count = names.len().div_ceil(32);
        let words =
            self.send_command(&[ETHTOOL_GFEATURES, block_count as u32], HEADER_WORDS + BLOCK_WORDS * block_count)?;
        let blocks = words[HEADER_WORDS..].as_chunks::<BLOCK_WORDS>().0;
        let features = names.into_iter().enumerate().map(|(bit_index, name)| {
            let [is_changeable, _, is_enabled, _] =
                blocks[bit_index / 32].map(|word| word >> (bit_index % 32) & 1 != 0);
            (name, Feature { is_enabled, is_changeable, bit_index })
        });
        Ok(features.collect())
    }

    pub(crate) fn set_feature(&self, name: &str, is_enabled: bool) -> io::Result<()> {
        let features = self.read_features()?;
        let bit_index = features.get(name).ok_or(io::ErrorKind::Unsupported)?.bit_index;
        let block_count = features.values().map(|feature| feature.bit_index / 32 + 1).max().unwrap_or(0);
        // `struct ethtool_sfeatures`, followed by a mask and a value for every 32 features.
        let mut blocks = vec![[0; 2]; block_count];
        blocks[bit_index / 32] = [1, u32::from(is_enabled)].map(|bit| bit << (bit_index % 32));
        let request = [&[ETHTOOL_SFEATURES, block_count as u32], blocks.as_flattened()].concat();
        self.send_command(&request, request.len()).map(drop)
    }
}

/// The kernel writes as many entries as the driver has at the time of the call, and adding queues adds counters.
fn add_growth_margin(count: u32) -> usize {
    count as usize + 16_384
}

fn convert_to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}
