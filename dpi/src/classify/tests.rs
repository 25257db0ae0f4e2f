use tapline_net::Side::{self, Client, Server};

use super::{Detector, History, MAX_PAYLOADS, TCP_DETECTORS, UDP_DETECTORS};
use crate::application::Application::{self, *};

const UNASSIGNED_PORTS: [u16; 2] = [40_000, 41_000];
const DNS_QUERY: &str = "1234 0100 0001 0000 0000 0000 076578616d706c65 00 0001 0001";

type Payloads = Vec<(Side, Vec<u8>)>;

/// Decodes hexadecimal words. `rN` stands for N random bytes, and `zN` for N zeros.
fn build_bytes(words: &str) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(7);
    let decode_pair = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    let decode_word = |word: &str| -> Vec<u8> {
        match word.split_at(1) {
            ("r", count) => (0..count.parse().unwrap()).map(|_: usize| random.u8(1..255)).collect(),
            ("z", count) => vec![0; count.parse().unwrap()],
            _ => word.as_bytes().chunks(2).map(decode_pair).collect(),
        }
    };
    words.split(' ').flat_map(decode_word).collect()
}

/// Payloads are separated by `|`. One that begins with `<` is the server's, and one with `'` after that is text.
fn parse_conversation(conversation: &str) -> Payloads {
    let parse_payload = |text: &str| {
        let (side, text) = text.strip_prefix('<').map_or((Client, text), |rest| (Server, rest));
        (side, text.strip_prefix('\'').map_or_else(|| build_bytes(text), Vec::from))
    };
    conversation.split('|').map(parse_payload).collect()
}

fn classify(detectors: Detector, ports: [u16; 2], payloads: &Payloads) -> Option<Application> {
    let mut history = History::default();
    payloads.iter().find_map(|(side, bytes)| history.add_payload(detectors, *side, ports, bytes, bytes.len()))
}

/// The expected application, the server's port, and the conversation.
type Case = (Option<Application>, u16, &'static str);

const UDP_CASES: &[Case] = &[
    (Some(BitTorrent), 0, "'d1:ad2:id20:abcdefghij0123456789e1:q4:ping1:t2:aa1:y1:qe"),
    (Some(BitTorrent), 0, "4100 1234 r4 z4 00100000 0001 0000"),
    (Some(BitTorrent), 0, "0100 1235 r8 00100000 r904|<2100 1234 r8 00100000 r4"),
    (Some(BitTorrent), 0, "0000041727101980 z4 r4"),
    (Some(Dhcp), 67, "01010600 z232 63825363 350101ff"),
    (Some(Dhcp), 547, "01 r3 0008 0002 0000"),
    (Some(Discord), 0, "0001 0046 r4 z66"),
    (Some(Dns), 0, DNS_QUERY),
    (Some(Dtls), 0, "17 fefd 0001 000000000009 0020 r32"),
    (Some(Ipsec), 0, "z4 r16 2e 20 23 08 00000001 00000040 r36"),
    (Some(Ipsec), 4500, "c1a2b3c4 00000007 r88|c1a2b3c4 00000008 r120"),
    (Some(Mdns), 5353, DNS_QUERY),
    (Some(MpegTs), 0, "47 r187 47 r187 47 r187 47 r187"),
    (Some(Ntp), 123, "23 z47"),
    (Some(Ntp), 0, "<24 02 06 e9 00000123 00000456 r28 ee r7"),
    (Some(OpenVpn), 0, "38 r8 z5|<40 r25|28 r8 01 r12"),
    (Some(OpenVpn), 0, "48000003 00000010 r80|48000003 00000011 r90|48000003 00000012 r70"),
    (Some(Quic), 0, "c3 00000001 08 r8 00 r1185"),
    (Some(Quic), 0, "0d r8 51303433 r1300"),
    (Some(Quic), 0, "41 r40|5a r40|47 r40"),
    (Some(RakNet), 0, "01 r8 00ffff00fefefefefdfdfdfd12345678 r8"),
    (Some(RakNet), 0, "84 050000 60 0050 010000 02000000 r10"),
    (Some(Rdp), 0, "ffffffff 0040 1801 r4 04d0 04d0 z1216"),
    (Some(Rtp), 0, "8000 ffff 00001000 11223344 r160|8000 0000 000010a0 11223344 r160"),
    (Some(Rtp), 0, "81c9 0007 r28"),
    (Some(Sip), 0, "'\r\n\r\n|'OPTIONS sip:a@example.com SIP/2.0\r\n\r\n"),
    (Some(Snmp), 0, "3018 020101 0406 7075626c6963 a00b r11"),
    (Some(Ssdp), 0, "<'HTTP/1.1 200 OK\r\nst: upnp:rootdevice\r\n\r\n"),
    (Some(Stun), 0, "0001 0000 2112a442 r12"),
    (Some(Stun), 0, "0001 0008 r16 0003 0004 z4"),
    (Some(Stun), 0, "4001 0020 80 r31|4001 0030 80 r47|4001 0018 90 r23"),
    (Some(TeamViewer), 0, "z10 03 1724 47 1000 r16"),
    (Some(Telegram), 0, "r16 ffffffffffffffffffffffff feffffff r8"),
    (Some(WireGuard), 0, "01000000 r128 z16"),
    (Some(WireGuard), 0, "04000000 a1b2c3d4 09 z7 r32|04000000 a1b2c3d4 0a z7 r64"),
    (Some(Zoom), 0, "010002 r16 z7 02 r80"),
    (Some(Zoom), 0, "1f0201 z21 00000007 r7 00000024 r36"),
    (Some(Zoom), 0, "03 00000009 r8|<04 00000009 r8"),
    (Some(Zoom), 0, "05 0001 r4 00 10 r90|05 0002 r4 00 10 r90|05 0003 r4 00 0f r50"),
    // NetBIOS and LLMNR have the format of DNS.
    (None, 137, "1234 0110 0001 z6 20 r32 00 0020 0001"),
    (None, 5355, DNS_QUERY),
    // GTPv2 has the header of TURN's channel data.
    (None, 0, "4820 0020 80 r31|4820 0020 80 r31|4820 0020 80 r31"),
    (None, 0, "4001 0020 00 r31|4001 0020 00 r31|4001 0020 00 r31"),
    // An id and a counter, and repetitions of one packet.
    (None, 0, "c1a2b3c4 00000007 r88|c1a2b3c4 00000008 r120|c1a2b3c4 00000009 r120"),
    (None, 0, "8000 0001 r168|8000 0001 r168|8000 0001 r168"),
    (None, 0, "2f r40|2f r60|2f r80"),
    (None, 53, "z64|z64|z64"),
];

const TCP_CASES: &[Case] = &[
    (Some(BitTorrent), 0, "'\x13BitTorrent protocol"),
    (Some(BitTorrent), 0, "r1400|0000000d 06 00000012 00008000 00004000"),
    (Some(Dns), 0, "0019 1234 0100 0001 z6 076578616d706c65 00 0001 0001"),
    (Some(Ftp), 0, "<'220 ready\r\n|'USER anonymous\r\n"),
    (Some(Ftp), 0, "'PASV\r\n|<'227 ok (192,0,2,1,4,1)\r\n"),
    (Some(Http), 0, "<'HTTP/1.1 206 Partial Content\r\n"),
    (Some(Imap), 0, "<'* OK ready\r\n"),
    (Some(Imap), 0, "'a7 NOOP\r\n|<'* 23 EXISTS\r\n"),
    (Some(Imap), 0, "'a1 CAPABILITY\r\n"),
    (Some(Mqtt), 0, "100c 0004 4d515454 04 02 003c 0000"),
    (Some(Mqtt), 0, "3007 0003 612f62 3432"),
    (Some(OpenVpn), 0, "000e 38 r8 z5|0016 28 r8 01 r12"),
    (Some(Pop3), 0, "<'+OK ready\r\n"),
    (Some(Pop3), 0, "'RETR 1\r\n|<'+OK\r\n"),
    (Some(Pop3), 0, "'CAPA\r\n"),
    (Some(Pptp), 0, "009c 0001 1a2b3c4d 0001 z146"),
    (Some(Rdp), 0, "0300 0013 0e e0 z5 01 00 0800 03000000"),
    (Some(Rtmp), 0, "03 r1447|r89"),
    (Some(Rtp), 0, "00ac 8000 0001 00001000 11223344 r160|00ac 8000 0002 000010a0 11223344 r160"),
    (Some(Rtsp), 0, "'DESCRIBE rtsp://example.com/a RTSP/1.0\r\n"),
    (Some(Sip), 0, "<'SIP/2.0 200 OK\r\n"),
    (Some(Smb), 0, "00000040 fe534d42 z60"),
    (Some(Smtp), 0, "<'220 ftp.example.com\r\n|'ehlo client\r\n"),
    (Some(Socks), 0, "05 02 00 02|<05 02"),
    (Some(Socks), 0, "04 01 0050 c0000201 00|<00 5a z6"),
    (Some(Socks), 0, "<0500|<05 00 00 01 z6"),
    (Some(Ssh), 0, "00000104 06 14 r16 0000000b 637572766532353531392d"),
    (Some(Ssh), 0, "<'SSH-2.0-server\r\n"),
    (Some(Stun), 0, "0014 0001 0000 2112a442 r12"),
    (Some(TeamViewer), 0, "1724 0a 2000 r32"),
    (Some(Telegram), 0, "ef 0a z8 r32"),
    (Some(Telnet), 0, "<fffd18|fffb18"),
    (Some(Tls), 0, "<17 0303 0500 r900"),
    (Some(Tls), 0, "<r1400|<r700 17 0303 4011 r695"),
    (Some(Vnc), 0, "<'RFB 003.008\n"),
    (Some(WhatsApp), 0, "5741 0603 r40"),
    (Some(WhatsApp), 0, "45|44 0001 r40"),
    (Some(Xmpp), 0, "'<?xml version='1.0'?><stream:stream xmlns='jabber:client'>"),
    // Redis, IRC, plain XML, and S7 over ISO transport.
    (None, 0, "'*1\r\n$4\r\nSAVE\r\n|<'+OK\r\n"),
    (None, 0, "'USER a 0 * :a\r\n|<':irc.example.com 001 a :Welcome\r\n"),
    (None, 0, "'<?xml version='1.0'?><message>a</message>"),
    (None, 0, "0300 0016 11 e0 0000 0001 00 c0010a c1020100 c2020102"),
];

fn list_cases() -> impl Iterator<Item = (Detector, Case)> {
    let with_detectors = |detectors, cases: &'static [Case]| cases.iter().map(move |&case| (detectors, case));
    with_detectors(UDP_DETECTORS, UDP_CASES).chain(with_detectors(TCP_DETECTORS, TCP_CASES))
}

#[test]
fn conversations_get_their_labels() {
    for (detectors, (expected, port, conversation)) in list_cases() {
        let ports = if port == 0 { UNASSIGNED_PORTS } else { [UNASSIGNED_PORTS[0], port] };
        assert_eq!(classify(detectors, ports, &parse_conversation(conversation)), expected, "{conversation:?}");
    }
    for &application in Application::ALL {
        assert!(list_cases().any(|(_, case)| case.0 == Some(application)), "no case for {application:?}");
    }
}

#[test]
fn truncated_and_mutated_payloads_do_not_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for (detectors, (_, port, conversation)) in list_cases() {
        let payloads = parse_conversation(conversation);
        for captured_len in 1..100 {
            let mut history = History::default();
            for (side, bytes) in &payloads {
                let mut captured = bytes[..bytes.len().min(captured_len)].to_vec();
                let index = random.usize(..2 * captured.len());
                captured.get_mut(index).into_iter().for_each(|byte| *byte = random.u8(..));
                let wire_len = if random.bool() { bytes.len() } else { captured.len() };
                history.add_payload(detectors, *side, [port, port], &captured, wire_len);
                assert_eq!(
                    history.prefixes[*side as usize].view().len == 0,
                    history.payload_counts[*side as usize] == 0
                );
            }
        }
    }
}

#[test]
fn examination_ends_after_the_payload_limit() {
    for (unknown_count, expected) in [(MAX_PAYLOADS - 1, Some(Ssh)), (MAX_PAYLOADS, None)] {
        let payloads = parse_conversation(&("r50|".repeat(unknown_count.into()) + "'SSH-2.0-client\r\n"));
        assert_eq!(classify(TCP_DETECTORS, UNASSIGNED_PORTS, &payloads), expected);
    }
}

/// Half of the flows use a port that a detector tests, and half of the payloads have a length that one tests.
#[test]
fn random_payloads_are_labelled_less_than_once_in_10_000_flows() {
    const FLOW_COUNT: usize = 100_000;
    const PORTS: [u16; 6] = [21, 53, 123, 547, 4500, 5353];
    const LENS: [usize; 12] = [2, 3, 8, 14, 20, 48, 64, 74, 92, 148, 188, 1232];
    let mut random = fastrand::Rng::with_seed(1);
    let mut pool = vec![0; 16 << 20];
    random.fill(&mut pool);
    let mut labels = Vec::new();
    for flow_index in 0..FLOW_COUNT {
        let detectors = if flow_index % 2 == 0 { TCP_DETECTORS } else { UDP_DETECTORS };
        let ports =
            [random.u16(1024..), if random.bool() { PORTS[random.usize(..PORTS.len())] } else { random.u16(..) }];
        let mut history = History::default();
        while !history.is_finished {
            let len = if random.bool() { LENS[random.usize(..LENS.len())] } else { random.usize(1..=1460) };
            let (bytes, side) =
                (&pool[random.usize(..pool.len() - len)..][..len], if random.bool() { Client } else { Server });
            labels.extend(history.add_payload(detectors, side, ports, bytes, len));
        }
    }
    println!("{} of {FLOW_COUNT} flows were labelled: {labels:?}", labels.len());
    assert!(labels.len() < FLOW_COUNT / 10_000, "{labels:?}");
}
