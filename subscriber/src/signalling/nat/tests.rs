//! The decoding of messages. Their effect on sessions is tested in `crate::tests::nat`.

use std::path::Path;

use serde_json::{Value, json};
use tapline_record::Timestamp;

use super::event::Action;
use super::template::Element;
use super::*;

/// Returns the UDP payloads of a little-endian pcap file of IPv4, with or without Ethernet.
fn read_udp_payloads(file: &[u8]) -> Vec<&[u8]> {
    let (link_header_length, mut rest, mut payloads) = (if file[20] == 1 { 14 } else { 0 }, &file[24..], Vec::new());
    while let Some(header) = rest.split_off(..16) {
        let frame = rest.split_off(..u32::from_le_bytes(header[8..12].try_into().unwrap()) as usize).unwrap();
        payloads.push(&frame[link_header_length + 28..]);
    }
    payloads
}

fn build_exporter(port: u16) -> Endpoint {
    Endpoint { ip: [192, 0, 2, 1].into(), port: Some(port) }
}

#[test]
fn each_source_port_has_its_own_templates_also_after_a_takeover() {
    let decode = |collector: &mut Collector, port, set_id: u16, body: &[u16]| {
        let set_length = 4 + 2 * body.len() as u16;
        let words = [&[10, 16 + set_length, 0, 0, 0, 0, 0, 0, set_id, set_length], body].concat();
        let (bytes, mut inside) = (Vec::from_iter(words.into_iter().flat_map(u16::to_be_bytes)), None);
        let message = Message::parse(&bytes, Timestamp::ZERO).unwrap();
        collector.decode_message(build_exporter(port), &message, |record, _| inside = record.get_inside_address());
        inside.map(|address| address.to_string()).unwrap_or_default()
    };
    let (mut collector, mut successor) = (Collector::default(), Collector::default());
    decode(&mut collector, 5000, 2, &[256, 2, 8, 4, 225, 4]);
    decode(&mut collector, 5001, 2, &[256, 2, 225, 4, 8, 4]);
    for (exporter, time, template) in collector.encode_templates() {
        successor.decode_message(exporter, &Message::parse(&template, time).unwrap(), |_, _| {});
    }
    for collector in [&mut collector, &mut successor] {
        let addresses = [5000, 5001, 5002].map(|port| decode(collector, port, 256, &[0x0a00, 1, 0x0a00, 2]));
        assert_eq!(addresses, ["10.0.0.1", "10.0.0.2", "10.0.0.2"]);
    }
}

#[test]
fn public_captures_decode_as_tshark_decodes_them() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/conformance/nat");
    let Ok(entries) = directory.read_dir() else {
        assert!(std::env::var_os("CI").is_none(), "{} does not exist", directory.display());
        return eprintln!("skipped: {} does not exist", directory.display());
    };
    let paths: Vec<_> =
        entries.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("pcap".as_ref())).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let (mut collector, mut decoded) = (Collector::default(), Vec::new());
        for (frame, payload) in (1..).zip(read_udp_payloads(&std::fs::read(&path).unwrap())) {
            let message = Message::parse(payload, Timestamp::ZERO).unwrap();
            let summary = collector.decode_message(build_exporter(5000), &message, |record, _| {
                let get_text = |element| record.get_integer::<u64>(element).map(|value| value.to_string());
                let mut fields = json!({
                    "frame": frame,
                    "event": get_text(Element::NatEvent),
                    "inside": record.get_inside_address().map(|address| address.to_string()),
                    "inside_port": get_text(Element::SourceTransportPort),
                    "outside": record.get_ipv4(Element::PostNatSourceIpv4Address).map(|address| address.to_string()),
                    "outside_port": get_text(Element::PostNaptSourceTransportPort),
                    "protocol": get_text(Element::ProtocolIdentifier),
                });
                fields.as_object_mut().unwrap().retain(|_, value| !value.is_null());
                decoded.push(fields);
            });
            assert_eq!(summary.error, None);
            // Each later message is decoded with templates that a takeover has passed on.
            let mut successor = Collector::default();
            for (exporter, time, template) in collector.encode_templates() {
                successor.decode_message(exporter, &Message::parse(&template, time).unwrap(), |_, _| {});
            }
            collector = successor;
        }
        let facts: Value =
            serde_json::from_slice(&std::fs::read(path.with_added_extension("facts.json")).unwrap()).unwrap();
        assert_eq!(Value::from(decoded), facts["nat_events"], "{}", path.display());
    }
}

/// Returns each event as "+inside outside:first-last/protocol", with "-" for a release, or its outcome.
fn format_syslog_events(text: &str, patterns: &[NatPattern]) -> String {
    let mut events = Vec::new();
    syslog::parse_message(text.as_bytes(), patterns, Timestamp::ZERO, &mut events);
    let format_event = |event: Result<NatEvent, Outcome>| match event {
        Ok(NatEvent { action, inside, outside, ports, protocol, .. }) => {
            let sign = if action == Action::Delete { '-' } else { '+' };
            format!("{sign}{inside} {outside}:{}-{}/{protocol}", ports.first, ports.last)
        }
        Err(outcome) => outcome.name().into(),
    };
    events.into_iter().map(format_event).collect::<Vec<_>>().join(", ")
}

#[test]
fn each_vendor_format_gives_its_allocation_and_release() {
    for (message, allocation, release, protocol) in [
        (
            "<142>Jan  5 10:00:00 2026-01-05 10:00:00: mx1{ss1}[jservices-nat]: JSERVICES_NAT_PORT_BLOCK_EVENT: \
             100.64.0.1 -> 203.0.113.1:1024-1535 0x695b8b20",
            "ALLOC",
            "RELEASE",
            0,
        ),
        (
            "<14>Jan  5 10:00:00 srx1 RT_NAT: RT_SRC_NAT_PBA_EVENT: Subscriber 100.64.0.1 used/maximum [1/8] blocks, \
             allocates port block [1024-1535] from 203.0.113.1 in source pool p1 lsys_id: 0",
            "INTERIM",
            "RELEASE",
            0,
        ),
        (
            "<14>1 2026-01-05T10:00:00.120Z srx1 RT_NAT - RT_SRC_NAT_PBA_EVENT [junos@2636.1.1.1.2.129 \
             internal-ip=\"100.64.0.1\" block-used=\"1\" block-max-per-host=\"8\" block-port-low=\"1024\" \
             block-port-high=\"1535\" reflexive-ip=\"203.0.113.1\" nat-pool-name=\"p1\"]",
            "ALLOC",
            "RELEASE",
            0,
        ),
        (
            "<134>1 2026 Jan 05 10:00:00 192.0.2.1 - - NAT44 - [UserbasedEVENT - 100.64.0.1 inside - 203.0.113.1 - 1024 1535 - -]",
            "A",
            "W",
            0,
        ),
        (
            "<166>%ASA-6-EVENT UDP block of ports for translation from inside:100.64.0.1 to outside:203.0.113.1/1024-1535.",
            "305014: Allocated",
            "305015: Released",
            17,
        ),
        (
            "<189>date=2026-01-05 time=10:00:00 logid=\"01000EVENT\" type=\"event\" subtype=\"system\" \
             saddr=\"100.64.0.1\" nat=203.0.113.1 portbegin=1024 portend=1535 poolname=\"p1\"",
            "22015",
            "22016",
            0,
        ),
    ] {
        for (event, sign) in [(allocation, '+'), (release, '-')] {
            let message = message.replace("EVENT", event);
            let expected = format!("{sign}100.64.0.1 203.0.113.1:1024-1535/{protocol}");
            assert_eq!(format_syslog_events(&message, &[]), expected, "{message}");
            let quoted = format!("<38>Jan  5 10:00:00 bng1 sshd[77]: Invalid user {message}");
            assert_eq!(format_syslog_events(&quoted, &[]), "");
        }
    }
}

#[test]
fn one_message_can_have_several_events() {
    let message = "<134>1 2026 Jan 05 10:00:00 cgn - - DSLITE - [UserbasedA - 192.168.1.2 red 2001:db8::1 203.0.113.1 - 1024 1087 - -]\
                   [UserbasedW - - red 2001:db8::2 203.0.113.1 - 2048 2111 - -]\n\
                   <134>1 2026 Jan 05 10:00:00 cgn - - NAT44 - [UserbasedA - 100.64.0.1 red - 203.0.113.1 - 99999 5]";
    let expected = "+2001:db8::1 203.0.113.1:1024-1087/0, -2001:db8::2 203.0.113.1:2048-2111/0, malformed";
    assert_eq!(format_syslog_events(message, &[]), expected);
}

#[test]
fn own_pattern_is_checked_and_applied() {
    let pattern = r"(?:map|(?<release>free)) (?<protocol>\w+) (?<inside>\S+) (?<outside>\S+) (?<first_port>\d+)\+(?<port_count>\d+)";
    let message = "map TCP 100.64.0.1 203.0.113.1 1024+64; free 17 100.64.0.1 203.0.113.1 65535+1";
    let expected = "+100.64.0.1 203.0.113.1:1024-1087/6, -100.64.0.1 203.0.113.1:65535-65535/17";
    assert_eq!(format_syslog_events(message, &[pattern.parse().unwrap()]), expected);
    for (pattern, expected) in
        [("(", "not a regular"), ("(?<inside>.)", "no group named outside"), ("(?<lastport>.)", "group lastport")]
    {
        assert!(pattern.parse::<NatPattern>().unwrap_err().contains(expected), "{pattern}");
    }
}

#[test]
fn streams_are_framed_by_length_or_line() {
    for (bytes, expected) in [
        (&b"\0\x0a\0\x40"[..], Framing::Length(64)),
        (b"\0\x0a\0\x04", Framing::Invalid),
        (b"<14>one\n<14>two", Framing::Length(8)),
        (b"<14>one", Framing::Incomplete),
        (b"120 <14>", Framing::Length(124)),
        (b"12", Framing::Incomplete),
        (b"GET / HTTP/1.1\r\n", Framing::Invalid),
    ] {
        assert_eq!(Nat::default().measure_message(bytes), expected, "{bytes:?}");
    }
}
