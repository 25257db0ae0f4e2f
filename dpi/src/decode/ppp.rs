//! Extracts the PPPoE and L2TP messages that set up and end sessions. They have no signalling port, and most have no
//! IP header.

use tapline_net::{FiveTuple, Transport, TunnelHeader, convert_mac_to_link_local};
use tapline_subscriber::redact_ppp_message;

use super::PacketSink;
use super::link::{self, Layer};
use crate::packet::{Packet, PacketMetadata};

#[derive(Default)]
pub(super) struct PppExtractor {
    /// Reused buffers.
    message: Vec<u8>,
    tunnels: Vec<TunnelHeader>,
}

impl PppExtractor {
    /// `frame` starts with `layer`. It is inside the tunnels of `outer`, and then inside `tunnel`.
    #[cold]
    pub fn extract_pppoe(
        &mut self,
        (layer, frame): (Layer, &[u8]),
        outer: &Packet<'_>,
        tunnels: &[TunnelHeader],
        tunnel: Option<TunnelHeader>,
        sink: &mut impl PacketSink,
    ) {
        let Some((mac_addresses, message)) = link::find_pppoe(layer, frame) else { return };
        self.tunnels.clear();
        self.tunnels.extend(outer.tunnels(tunnels).iter().copied().chain(tunnel));
        let mut encapsulation = outer.metadata.encapsulation;
        (encapsulation.first_tunnel, encapsulation.tunnel_count) = (0, self.tunnels.len() as u8);
        encapsulation.is_access_link |= tunnel.is_some_and(|tunnel| tunnel.kind.is_access_link());
        let addresses = mac_addresses.map(|mac| convert_mac_to_link_local(mac).octets());
        let tuple = FiveTuple { addresses, ports: [0, 0], protocol: Transport::Pppoe as u8, ipv6: true };
        let metadata = PacketMetadata { tuple, encapsulation, payload_offset: 0, ..outer.metadata };
        if redact_ppp_message(Transport::Pppoe, message, &mut self.message) {
            sink.observe_ppp(&Packet { metadata, bytes: &self.message }, &self.tunnels);
        }
    }

    /// `packet` is UDP to or from the L2TP port.
    #[cold]
    pub fn extract_l2tp(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader], sink: &mut impl PacketSink) {
        if redact_ppp_message(Transport::L2tp, packet.payload(), &mut self.message) {
            let tuple = FiveTuple { protocol: Transport::L2tp as u8, ..packet.metadata.tuple };
            let metadata = PacketMetadata { tuple, payload_offset: 0, ..packet.metadata };
            sink.observe_ppp(&Packet { metadata, bytes: &self.message }, tunnels);
        }
    }
}
