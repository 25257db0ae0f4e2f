//! The encapsulation around a packet.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::Endpoint;

/// The type of a tunnel, which determines what its outer addresses identify.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TunnelKind {
    /// ERSPAN, TZSP, HP ERM or a vendor's UDP shim. The outer addresses are a switch's and a collector's.
    Mirror,
    /// SRv6, the operator's transport: the packet has a segment routing header, an Ethernet payload (RFC 8986), or a
    /// destination in `5f00::/16` (RFC 9602). Without any of these it looks like [`Self::IpInIp`].
    Srv6,
    GtpU,
    /// IP directly in IP: DS-Lite, 6rd, 6in4.
    IpInIp,
    /// L2TP version 2 or 3.
    L2tp,
    Gre,
    /// The data channel between a wireless access point and its controller.
    Capwap,
    /// VXLAN, Geneve, NSH, or MPLS in UDP or IP.
    Overlay,
}

impl TunnelKind {
    /// Whether it carries one subscriber's packets, so that nothing inside it is the operator's.
    #[inline]
    pub fn is_access_link(self) -> bool {
        matches!(self, Self::GtpU | Self::L2tp | Self::Capwap)
    }
}

/// The outer header of one tunnel, as a packet carried it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TunnelHeader {
    pub from: Endpoint,
    pub to: Endpoint,
    /// The receiver's tunnel endpoint identifier, if the tunnel is GTP-U.
    pub teid: Option<u32>,
    pub kind: TunnelKind,
}

/// The tunnels around a connection's packets, outermost first. Both stacks are empty for plain traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TunnelStacks<'a> {
    pub from_client: &'a [TunnelHeader],
    pub from_server: &'a [TunnelHeader],
    /// The [`digest_pppoe_session`] of the outermost PPPoE header of the connection's packets.
    pub pppoe_session: Option<NonZeroU32>,
}

impl TunnelStacks<'_> {
    /// Returns the stacks with client and server exchanged.
    #[inline]
    pub fn reversed(self) -> Self {
        Self { from_client: self.from_server, from_server: self.from_client, ..self }
    }
}

/// Identifies a PPPoE session by its id and both MAC addresses (RFC 2516 section 4), in either order.
///
/// The digest is unseeded, so that it is the same in every process and may be stored.
#[inline]
pub fn digest_pppoe_session(session_id: u16, mac_addresses: [[u8; 6]; 2]) -> NonZeroU32 {
    // The finalizer of SplitMix64, a bijection.
    let mix = |value: u64| {
        let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ value >> 31
    };
    let [id_low, id_high] = session_id.to_le_bytes();
    let [first, second] =
        mac_addresses.map(|[a, b, c, d, e, f]| mix(u64::from_le_bytes([a, b, c, d, e, f, id_low, id_high])));
    NonZeroU32::new((first.wrapping_add(second) >> 32) as u32).unwrap_or(NonZeroU32::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pppoe_digest_ignores_direction_and_depends_on_every_input() {
        let (host, other_host, concentrator) = ([2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2], [2, 0, 0, 0, 1, 0]);
        let digest = digest_pppoe_session(7, [host, concentrator]);
        assert_eq!(digest, digest_pppoe_session(7, [concentrator, host]));
        assert_ne!(digest, digest_pppoe_session(8, [host, concentrator]));
        assert_ne!(digest, digest_pppoe_session(7, [other_host, concentrator]));
    }
}
