//! Remote shells and desktops.

use super::Evidence;
use super::payload::{ByteReader, Payload};
use crate::application::Application::{Rdp, Ssh, TeamViewer, Telnet, Vnc};

/// The identification string of RFC 4253 section 4.2, or the key exchange that follows it (section 7.1).
pub(super) fn detect_ssh(payload: &Payload<'_>) -> Option<Evidence> {
    const KEXINIT: u8 = 20;
    if let [0, 0, _, _, _, KEXINIT, ..] = payload.bytes {
        return Ssh
            .conclude_if(payload.bytes.has_keyword("diffie-hellman-") || payload.bytes.has_keyword("curve25519-"));
    }
    Ssh.conclude_if(matches!(payload.bytes.strip_prefix(b"SSH-")?, [b'1' | b'2', b'.', b'0'..=b'9', ..]))
}

/// The version message of RFC 6143 section 7.1.1.
pub(super) fn detect_vnc(payload: &Payload<'_>) -> Option<Evidence> {
    Vnc.conclude_if(matches!(payload.bytes.strip_prefix(b"RFB ")?, [b'0', _, _, b'.', _, _, _, b'\n', ..]))
}

/// Option negotiation (RFC 854): IAC, then WILL, WONT, DO or DONT, then an assigned option.
pub(super) fn detect_telnet(payload: &Payload<'_>) -> Option<Evidence> {
    let is_negotiation = |command: &&[u8; 3]| matches!(command, [0xff, 0xfb..=0xfe, 0..=49]);
    let command_count = payload.bytes.as_chunks().0.iter().take(2).take_while(is_negotiation).count();
    Telnet.conclude_if(command_count == 2).or(Telnet.suggest_if(command_count == 1))
}

/// An X.224 connection request or confirmation with RDP's cookie or negotiation (MS-RDPBCGR section 2.2.1). Other
/// protocols over ISO transport have parameters there instead.
pub(super) fn detect_rdp_segment(payload: &Payload<'_>) -> Option<Evidence> {
    let [3, 0, _, _, _, 0xe0 | 0xd0, _, _, _, _, 0, data @ ..] = payload.bytes else { return None };
    Rdp.conclude_if(
        payload.bytes.read_be::<2>(2)? == payload.len
            && (data.starts_with(b"Cookie: ") || matches!(data, [1..=3, _, 8, 0, ..])),
    )
}

/// MS-RDPEUDP section 2.2: a SYN with its two MTUs, or a source packet, whose two sequence numbers are equal until one
/// is retransmitted.
pub(super) fn detect_rdp_datagram(payload: &Payload<'_>) -> Option<Evidence> {
    const SYN: usize = 0x0001;
    const ACK_AND_DATA: usize = 0x000c;
    const CONGESTION_FLAGS: usize = 0x0060;
    const ACK_OF_ACKS: usize = 0x0100;
    const ACK_DELAYED: usize = 0x0400;
    let (bytes, flags) = (payload.bytes, payload.bytes.read_be::<2>(6)?);
    if flags & SYN != 0 {
        let is_mtu = |offset| matches!(bytes.read_be::<2>(offset), Some(1132..=1232));
        return Rdp.conclude_if(flags < 0x2000 && is_mtu(12) && is_mtu(14) && (1132..=1232).contains(&payload.len));
    }
    if flags & !(CONGESTION_FLAGS | ACK_OF_ACKS | ACK_DELAYED) != ACK_AND_DATA {
        return None;
    }
    let ack_vector_end = (10 + bytes.read_be::<2>(8)?).next_multiple_of(4);
    let offset = ack_vector_end + if flags & ACK_OF_ACKS == 0 { 0 } else { 4 };
    let sequence_number = bytes.read_be::<4>(offset).filter(|&number| number > 0xffff)?;
    Rdp.conclude_if(sequence_number == bytes.read_be::<4>(offset + 4)?)
}

/// Whether a command begins at `offset` and fills the payload. Each of the two header versions has a magic number, a
/// command code and a little-endian length.
fn is_teamviewer_command(payload: &Payload<'_>, offset: usize) -> Option<bool> {
    let command = payload.bytes.get(offset..)?;
    let command_len = match command {
        [0x17, 0x24, ..] => 5 + command.read_le::<2>(3)?,
        [0x11, 0x30, ..] => 24 + command.read_le::<4>(4)?,
        _ => return None,
    };
    Some(offset + command_len == payload.len)
}

pub(super) fn detect_teamviewer_segment(payload: &Payload<'_>) -> Option<Evidence> {
    TeamViewer.conclude_if(is_teamviewer_command(payload, 0)?)
}

/// Eleven bytes of sequence numbers and flags precede the command.
pub(super) fn detect_teamviewer_datagram(payload: &Payload<'_>) -> Option<Evidence> {
    TeamViewer.conclude_if(is_teamviewer_command(payload, 11)?)
}
