//! The UDP headers in which switches and routers send mirrored packets to a collector.

use tapline_net::{MirrorFormat, MirrorPort};

use super::link::{IP, Layer, infer_layer, skip_ieee_802_11};
use super::numbers::{read_u16, udp_port};

/// The ports that are decoded without configuration.
pub(super) const DEFAULT_MIRROR_PORTS: [MirrorPort; 2] = [
    MirrorPort { format: MirrorFormat::Tzsp, port: udp_port::TZSP },
    MirrorPort { format: MirrorFormat::HpErm, port: udp_port::HP_ERM },
];

/// Returns the type and the bytes of the mirrored packet in a UDP `payload`.
pub(super) fn skip_mirror_header(format: MirrorFormat, payload: &[u8], missing_len: usize) -> Option<(Layer, &[u8])> {
    /// A 32-bit mirror or intercept id, and a 32-bit session id.
    const SHIM_LEN: usize = 8;
    /// Nokia's `ip-udp-shim-sampled`: a 4-bit version, four flags and an interface index.
    const SAMPLED_SHIM_LEN: usize = 4;
    const SAMPLED_SHIM_VERSION: u8 = 1;
    const HP_ERM_LEN: usize = 12;
    match format {
        MirrorFormat::Tzsp => skip_tzsp_header(payload),
        MirrorFormat::HpErm => Some((Layer::Ethernet, payload.get(HP_ERM_LEN..)?)),
        MirrorFormat::Juniper | MirrorFormat::Nokia => {
            let may_be_sampled = format == MirrorFormat::Nokia && payload.first()? >> 4 == SAMPLED_SHIM_VERSION;
            let lengths: &[usize] = if may_be_sampled { &[SAMPLED_SHIM_LEN, SHIM_LEN] } else { &[SHIM_LEN] };
            // An exact length is stronger evidence, so truncation is considered last.
            [false, true].into_iter().find_map(|may_be_truncated| {
                let mut candidates = lengths.iter().filter_map(|&length| payload.get(length..));
                candidates.find_map(|inner| Some((infer_layer(inner, missing_len, may_be_truncated)?, inner)))
            })
        }
    }
}

/// The TaZmen Sniffer Protocol: a version, a type, an encapsulation, and tagged fields up to an end tag.
fn skip_tzsp_header(payload: &[u8]) -> Option<(Layer, &[u8])> {
    const VERSION: u8 = 1;
    const TYPE_RECEIVED: u8 = 0;
    const TYPE_TRANSMIT: u8 = 1;
    const TAG_PADDING: u8 = 0;
    const TAG_END: u8 = 1;
    const ETHERNET: u16 = 1;
    const PPP: u16 = 4;
    const RAW_IP: u16 = 7;
    const IEEE_802_11: u16 = 18;
    let &[VERSION, TYPE_RECEIVED | TYPE_TRANSMIT, _, _, ref tags @ ..] = payload else { return None };
    let mut rest = tags;
    let inner = loop {
        rest = match *rest {
            [TAG_END, ref inner @ ..] => break inner,
            [TAG_PADDING, ref next @ ..] => next,
            [_, length, ref value @ ..] => value.get(length.into()..)?,
            _ => return None,
        };
    };
    match read_u16(payload, 2)? {
        ETHERNET => Some((Layer::Ethernet, inner)),
        PPP => Some((Layer::Ppp, inner)),
        RAW_IP => Some((IP, inner)),
        IEEE_802_11 => skip_ieee_802_11(inner),
        _ => None,
    }
}
