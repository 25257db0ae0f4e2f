//! Recognises a flow's `application` from its first payloads.
//!
//! A detector is a pure function of one [`Payload`], which includes the first bytes of each side's previous payload.
//! It must accept random bytes less than once in a million payloads, and must not rely on a port alone.
//! To add one, declare its label in `application.rs` and list it in [`UDP_DETECTORS`] or [`TCP_DETECTORS`].

mod games;
mod infrastructure;
mod mail;
mod media;
mod messaging;
mod p2p;
mod payload;
mod remote_access;
mod vpn;
mod web;

#[cfg(test)]
mod tests;

use etherparse::IpNumber;
use serde::{Deserialize, Serialize};
use tapline_net::Side;

use crate::application::Application;
use crate::chunked_vec::ChunkedVec;
use crate::flow::{Flow, FlowId};
use crate::limits::MAX_CACHED_BYTES;
use crate::packet::{Packet, TCP, UDP};
use payload::{Payload, Prefix};

/// The maximum number of payloads examined in one flow.
const MAX_PAYLOADS: u8 = 15;

/// The result of a detector that matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Evidence {
    Conclusive(Application),
    /// Another protocol could look like this once, so a second payload must match too.
    Tentative(Application),
}

type Detector = fn(&Payload<'_>) -> Option<Evidence>;

/// Makes one detector of several. Direct calls are inlined, so most of them reject a payload with one comparison.
macro_rules! first_match {
    ($($detector:expr,)+) => {
        |payload| {
            $(let detect: Detector = $detector;
            if let Some(evidence) = detect(payload) {
                return Some(evidence);
            })+
            None
        }
    };
}

/// The first match is used, so detectors with fixed signatures precede those that compare successive headers.
const UDP_DETECTORS: Detector = first_match![
    infrastructure::detect_dns_datagram,
    web::detect_quic_long_header,
    media::detect_stun,
    web::detect_dtls,
    infrastructure::detect_dhcp,
    infrastructure::detect_dhcpv6,
    infrastructure::detect_ntp,
    infrastructure::detect_snmp,
    infrastructure::detect_ssdp,
    media::detect_sip,
    media::detect_mpeg_ts,
    messaging::detect_discord,
    messaging::detect_telegram_call,
    messaging::detect_zoom,
    remote_access::detect_rdp_datagram,
    remote_access::detect_teamviewer_datagram,
    vpn::detect_ike,
    vpn::detect_wireguard,
    vpn::detect_esp,
    vpn::detect_openvpn,
    p2p::detect_bittorrent_datagram,
    games::detect_raknet,
    media::detect_rtp,
    media::detect_turn_channel,
    web::detect_quic_short_header,
];

const TCP_DETECTORS: Detector = first_match![
    web::detect_tls,
    web::detect_http,
    infrastructure::detect_dns_segment,
    remote_access::detect_ssh,
    remote_access::detect_vnc,
    remote_access::detect_telnet,
    remote_access::detect_rdp_segment,
    remote_access::detect_teamviewer_segment,
    infrastructure::detect_smb,
    mail::detect_smtp,
    mail::detect_ftp,
    mail::detect_pop3,
    mail::detect_imap,
    media::detect_sip,
    media::detect_rtsp,
    media::detect_rtmp,
    media::detect_stun_segment,
    messaging::detect_whatsapp,
    messaging::detect_telegram_transport,
    messaging::detect_xmpp,
    messaging::detect_mqtt,
    p2p::detect_bittorrent_segment,
    vpn::detect_pptp,
    vpn::detect_socks,
    |payload| vpn::detect_openvpn(&payload.strip_length_prefix()?),
    |payload| media::detect_stun(&payload.strip_length_prefix()?),
    |payload| media::detect_rtp(&payload.strip_length_prefix()?),
    web::detect_unaligned_tls,
];

/// What one flow's earlier payloads showed. The arrays are indexed by side.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct History {
    prefixes: [Prefix; 2],
    payload_counts: [u8; 2],
    tentative: Option<Application>,
    is_finished: bool,
}

impl History {
    /// `wire_len` is the length that `bytes` had before any truncation by the capture.
    fn add_payload(
        &mut self,
        detect: Detector,
        side: Side,
        ports: [u16; 2],
        bytes: &[u8],
        wire_len: usize,
    ) -> Option<Application> {
        if self.is_finished {
            return None;
        }
        let payload = Payload {
            bytes,
            len: wire_len,
            ports,
            index: self.payload_counts[side as usize],
            previous: self.prefixes[side as usize].view(),
            peer: self.prefixes[!side as usize].view(),
        };
        let application = detect(&payload).and_then(|evidence| match evidence {
            Evidence::Conclusive(application) => Some(application),
            Evidence::Tentative(application) => self.tentative.replace(application).filter(|&last| last == application),
        });
        self.prefixes[side as usize] = Prefix::new(bytes, wire_len);
        self.payload_counts[side as usize] += 1;
        self.is_finished = application.is_some() || self.payload_counts.iter().sum::<u8>() == MAX_PAYLOADS;
        application
    }
}

/// The classification state of one worker's flows.
#[derive(Default)]
pub(crate) struct Classifier {
    /// Indexed by flow.
    histories: ChunkedVec<History>,
}

impl Classifier {
    pub const BYTES_PER_FLOW: usize = size_of::<History>();

    /// Call this when a flow opens.
    #[inline]
    pub fn reset(&mut self, id: FlowId) {
        if let Some(history) = self.histories.get_mut(id.index()) {
            *history = History::default();
        }
    }

    /// Whether its state is too large to stay in the cache.
    #[inline(always)]
    pub fn is_large(&self) -> bool {
        self.histories.allocated_len() * Self::BYTES_PER_FLOW > MAX_CACHED_BYTES
    }

    #[inline(always)]
    pub fn prefetch(&self, id: FlowId) {
        if let Some(history) = self.histories.get(id.index()) {
            tapline_net::cache::prefetch(history);
        }
    }

    pub fn get_history(&self, id: FlowId) -> History {
        self.histories.get(id.index()).copied().unwrap_or_default()
    }

    pub fn set_history(&mut self, id: FlowId, history: History) {
        *self.histories.get_or_allocate(id.index()) = history;
    }

    /// Whether `packet` can show its flow's application.
    #[inline(always)]
    pub fn is_informative(packet: &Packet<'_>) -> bool {
        !matches!(packet.metadata.tuple.protocol, TCP | UDP)
            || !packet.payload().is_empty() && !packet.metadata.flags.rst()
    }

    /// Examines an informative packet of a flow that [`Flow::is_unclassified`]. Returns an application at most once for
    /// each flow.
    pub fn classify(&mut self, id: FlowId, flow: &mut Flow, side: Side, packet: &Packet<'_>) -> Option<Application> {
        let (metadata, bytes) = (&packet.metadata, packet.payload());
        let detectors = match metadata.tuple.protocol {
            TCP => TCP_DETECTORS,
            UDP => UDP_DETECTORS,
            protocol => {
                flow.end_probing();
                return vpn::detect_ip_protocol(IpNumber(protocol), bytes);
            }
        };
        let history = self.histories.get_or_allocate(id.index());
        let wire_len = bytes.len() + metadata.missing_len as usize;
        let application = history.add_payload(detectors, side, metadata.tuple.ports, bytes, wire_len);
        // On TCP the probe count belongs to the search for a message start, which may continue.
        if history.is_finished && metadata.tuple.protocol == UDP {
            flow.end_probing();
        }
        application
    }
}
