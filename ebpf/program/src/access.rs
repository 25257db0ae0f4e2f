//! Classifies the signalling of a fixed line that no trusted IP address sends: DHCP from clients, and PPP.
//!
//! Subscribers can send it at any rate, and an overflow of the signalling ring makes every session unconfirmed. So only
//! a quota of it gets that ring, and the rest is read with the bulk traffic.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;

use crate::packet::Packet;
use crate::parser::HeaderParser;
use crate::wire::ethernet;
use crate::wire::header::{PPP_CONTROL, PPPOE_DISCOVERY};

/// 256 packets in 134 ms, or about 1,900 a second on each CPU.
const QUOTA_PACKETS: u64 = 256;
const QUOTA_INTERVAL_NS: u64 = 1 << 27;

/// The start of the current interval in nanoseconds, plus the number of packets admitted in it.
#[map]
static CLIENT_QUOTA: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// Returns false if this CPU has used up the quota of the current interval.
#[inline(always)]
pub fn take_from_quota(parser: &HeaderParser) -> bool {
    // The class of a first fragment would admit any number of later ones.
    let Some(state) = CLIENT_QUOTA.get_ptr_mut(0).filter(|_| !parser.is_fragment()) else { return false };
    // SAFETY: the helper has no preconditions, and the value belongs to this CPU.
    unsafe {
        let interval_start = bpf_ktime_get_ns() & !(QUOTA_INTERVAL_NS - 1);
        let used = (*state).max(interval_start);
        let is_available = used < interval_start + QUOTA_PACKETS;
        *state = used + u64::from(is_available);
        is_available
    }
}

/// Whether parsing ended at PPPoE discovery, or at a PPP control packet that may concern a session.
#[inline(always)]
pub fn is_ppp_signalling(parser: &HeaderParser) -> bool {
    matches!(parser.next_header.get(), PPPOE_DISCOVERY | PPP_CONTROL)
}

/// Returns the link-local address that stands for the source MAC address of the innermost frame, as host-order words.
#[inline(always)]
pub fn load_link_local_source(packet: &impl Packet, parser: &HeaderParser) -> Option<[u32; 4]> {
    const UNIVERSAL_BIT: u32 = 0x0200_0000;
    let offset = parser.ethernet_offset.get() + ethernet::SOURCE;
    let (high, low) = (packet.load_word(offset)?, packet.load_word(offset + 2)?);
    Some([0xfe80_0000, 0, (high ^ UNIVERSAL_BIT) | 0xff, 0xfe00_0000 | low & 0xff_ffff])
}
