//! Fills `corpus/` with inputs for every target, from generated traffic and from the captures named as arguments.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Cursor;
use std::{env, fs};

use etherparse::{LaxSlicedPacket, TransportSlice};
use tapline_bench::message::diameter::{Application, CreditControl, RequestType};
use tapline_bench::message::pfcp::N4Session;
use tapline_bench::message::sbi::ServiceRequest;
use tapline_bench::message::tls::ClientHello;
use tapline_bench::message::{dns, gtp, http2, quic};
use tapline_bench::{Layer, Profile, Traffic, TrafficConfig, Udp, pcap};
use tapline_capture::file::Files;
use tapline_capture::{Burst, Source};
use tapline_fuzz::{signalling, steps};
use tapline_record::{List, Record, RecordType};

/// Short inputs make for more executions.
const MAX_INPUT_LEN: usize = 4096;
/// How many inputs one capture gives each target.
const INPUTS_PER_CAPTURE: usize = 12;

fn main() -> std::io::Result<()> {
    for profile in [Profile::Requests, Profile::Mix, Profile::Mobile, Profile::Cgnat, Profile::Ipoe] {
        save_capture_inputs(pcap::encode_file(Traffic::new(TrafficConfig { profile, packets: 3000, seed: 1 })));
    }
    for path in env::args_os().skip(1) {
        save_capture_inputs(fs::read(path)?);
    }
    save_synthetic_inputs();
    save_mobile_core_inputs();
    Ok(())
}

fn save(target: &str, input: &[u8]) {
    let (input, mut hasher) = (&input[..input.len().min(MAX_INPUT_LEN)], DefaultHasher::new());
    input.hash(&mut hasher);
    fs::create_dir_all(format!("corpus/{target}"))
        .and_then(|()| fs::write(format!("corpus/{target}/{:016x}", hasher.finish()), input))
        .expect("corpus/ can be written");
}

fn save_capture_inputs(file: Vec<u8>) {
    save("files", &file);
    let Ok(mut files) = Files::from_reader("seed", Cursor::new(file)) else { return };
    let mut frames = Vec::new();
    while let Ok(Burst::Frames(_)) =
        files.read_burst(|burst| frames.extend(burst.iter().map(|f| (f.link, f.bytes.to_vec()))))
    {}

    for (link, bytes) in frames.iter().step_by(frames.len() / INPUTS_PER_CAPTURE + 1) {
        save("decoder", &[&link.to_be_bytes(), &bytes[..bytes.len().min(256)]].concat());
    }
    let ethernet = || frames.iter().filter(|(link, _)| *link == 1).map(|(_, bytes)| bytes);
    let mut start = Vec::new();
    ethernet().take(40).for_each(|bytes| steps::write(&mut start, 0, bytes));
    save("engine", &start);

    let mut conversations = BTreeMap::<_, Vec<u8>>::new();
    for (target, client_port, from_server, payload) in ethernet().filter_map(|bytes| classify_frame(bytes)) {
        // Signalling makes sense only as a history.
        let key = (target, if matches!(target, "radius" | "gtp" | "nat") { 0 } else { client_port });
        steps::write(conversations.entry(key).or_default(), from_server.into(), payload);
    }
    let mut saved = BTreeMap::<_, usize>::new();
    for ((target, _), input) in conversations {
        if *saved.entry(target).and_modify(|count| *count += 1).or_default() < INPUTS_PER_CAPTURE {
            save(target, &input);
        }
        if let Some(port) = [("radius", 1813), ("gtp", 2123), ("nat", 4739)]
            .iter()
            .find_map(|(name, port)| (*name == target).then_some(port))
        {
            let mut states = Vec::new();
            signalling::replay_steps(&input, *port)
                .iter()
                .take(4)
                .for_each(|state| steps::write(&mut states, 0, state));
            save("stored_session", &states);
        }
    }
}

/// A frame's target, its client's port, whether the server sent it, and its payload.
fn classify_frame(frame: &[u8]) -> Option<(&'static str, u16, bool, &[u8])> {
    let (tcp, from, to, payload) = match LaxSlicedPacket::from_ethernet(frame).ok()?.transport? {
        TransportSlice::Tcp(tcp) => (true, tcp.source_port(), tcp.destination_port(), tcp.payload()),
        TransportSlice::Udp(udp) => (false, udp.source_port(), udp.destination_port(), udp.payload()),
        _ => return None,
    };
    let target = match (from.min(to), tcp) {
        (53, _) => "dns",
        (443, true) => "tls",
        (443, false) => "quic",
        (67, false) => "dhcp",
        (546 | 547, false) => "dhcpv6",
        (1813, false) => "radius",
        (2123, false) => "gtp",
        (514 | 2055 | 4739, false) => "nat",
        (80 | 3128 | 8080, true) => "http",
        _ => "applications",
    };
    let is_gtp_response = target == "gtp" && matches!(payload.get(1), Some(17 | 19 | 21 | 33 | 35 | 37));
    (!payload.is_empty()).then_some((target, from.max(to), from < to || is_gtp_response, payload))
}

fn save_mobile_core_inputs() {
    let [access, core] = [3, 2].map(|host| gtp::TunnelEnd { address: [172, 20, 0, host].into(), teid: 1 });
    let [imsi, msisdn, imei] = ["001010000000001", "49171", "3534567800000001"].map(String::from);
    let (address, prefix) = ([10, 45, 0, 2].into(), [0x2001, 0xdb8, 0, 0, 0, 0, 0, 0].into());
    let handset = gtp::Session { imsi, msisdn, imei, apn: "internet", cell: 1, address, prefix, access, core };
    let n4 = N4Session::new(&handset, [172, 20, 0, 1].into());
    let credit = |application, request_type| CreditControl::new(&handset, application, request_type).encode(1);
    let (policy, accept) = (ServiceRequest::create_policy(&handset), ServiceRequest::transfer_accept(&handset, true));
    let (gx, gy) = (credit(Application::Gx, RequestType::Initial), credit(Application::Gy, RequestType::Update));
    let response = http2::encode_message(1, &[(":status", "200")], b"{}");
    for (target, controls, messages) in [
        ("pfcp", [0, 1, 0, 1], [n4.establish(1), n4.modify(2), n4.delete(3)].concat()),
        ("diameter", [0, 1, 0, 1], [gx, gy].concat()),
        ("http2", [0, 1, 0, 1], vec![accept.encode_http2(1), response]),
        ("sbi", [0, 4, 5, 2], [&[policy.body][..], &n4.establish(1), &[accept.body]].concat()),
    ] {
        let mut input = Vec::new();
        messages
            .iter()
            .zip(controls.into_iter().cycle())
            .for_each(|(bytes, control)| steps::write(&mut input, control, bytes));
        save(target, &input);
    }
}

fn save_synthetic_inputs() {
    save("ppp", &tapline_fuzz::ppp::build_seed());
    let query = dns::query(1, "a.example", dns::A);
    let response = dns::response(&query, dns::NOERROR, &["b.example", "192.0.2.1"]);
    let (connect, hello) =
        (b"CONNECT a.example:443 HTTP/1.1\r\n\r\n".to_vec(), ClientHello::to("a.example").records(99));
    for (target, messages) in [
        ("dns", vec![dns::over_tcp(&query), dns::over_tcp(&response)]),
        ("tls", vec![connect, b"HTTP/1.1 200 OK\r\n\r\n".to_vec(), hello]),
    ] {
        let mut input = Vec::new();
        messages.iter().zip([0, 1, 0]).for_each(|(bytes, sender)| steps::write(&mut input, sender, bytes));
        save(target, &input);
    }
    for layer in Layer::all() {
        let frame =
            Udp::new("[2001:db8::1]:1", "[2001:db8::2]:2").client("x").with_extension_headers().encapsulate(&[layer]);
        save("decoder", &[&[0, 1], &frame.frame()[..]].concat());
    }
    for seed in 0..8 {
        let mut input = Vec::new();
        let fragments = Udp::new("10.0.0.1:1", "10.0.0.2:53").client([0; 60]).fragments(24);
        fragments.into_iter().for_each(|fragment| {
            steps::write(&mut input, 0, &fragment.encapsulate(&Layer::random_stack(seed, 2)).frame())
        });
        save("engine", &input);

        let (hello, mut input) =
            (ClientHello { seed, ech: true, ..ClientHello::to("a.example") }.handshake(), Vec::new());
        steps::write(&mut input, steps::PROTECT, &quic::crypto(100, &hello[100..]));
        steps::write(&mut input, steps::PROTECT, &[&quic::ACK[..], &quic::crypto(0, &hello[..100])].concat());
        save("quic", &input);
    }

    let mut records = Vec::new();
    for record_type in RecordType::ALL {
        let record = Record {
            client_ip: "10.0.0.1".parse().ok(),
            server_ip: "2001:db8::1".parse().ok(),
            subscriber: Some("alice@isp.example"),
            host: Some("www.a.example"),
            path: Some("/alice@isp.example/é"),
            status: Some(200),
            user_agent: Some("okhttp/4"),
            referer: Some("http://me:secret@b.example/?q"),
            answers: Some(List::from_lines("10.0.0.1\nb.example")),
            ..Record::new(record_type, signalling::START)
        };
        record.encode_protobuf(&mut records);
    }
    save("record", &records);
    for (rules, table) in [
        ("[[rule]]\naction = 'drop'\nhost = ['*.ads.*', 'x?z']\nclient_ip = '10.0.0.0/8'\nstatus = 404\n", ""),
        ("[media]\nadd_extensions = ['bin']\nremove_content_types = ['image/*']\n[fields]\nomit = ['path']\n", ""),
        ("[tables]\nservice = 't'\nstarter_services = false\n", "host,service\na.example,\"A, B\"\n"),
        ("[tables]\nterminal = 't'\n", "Handsets\r\n\r\ntac;user_agent;terminal\r\n00100001;;One\r\n;*okhttp*;App\r\n"),
        ("[tables]\nregion = 't'\n", "network\tcell\tregion\n10.0.0.0/8\t\tNorth\n\tecgi-001-01-5\tSouth\n"),
    ] {
        let mut input = Vec::new();
        [rules.as_bytes(), table.as_bytes(), &records].iter().for_each(|part| steps::write(&mut input, 1, part));
        save("rules", &input);
    }
}
