//! Signalling under an overload of bulk traffic. The workers are stalled until every frame has been sent.

use super::frames::{
    Layer, NamedFrames, UDP, encapsulate_in_access_link, encapsulate_in_transport, encode_gtp_u, encode_udp,
};
use super::netns::{create_veth, run_in_namespace, run_ip, wait_for_link};
use super::*;

const RING_SIZE: u32 = 256;

fn build_signalling_config(driver: Driver, worker_count: usize) -> Config {
    let ports = [
        (Transport::Udp, 67),
        (Transport::Udp, 1813),
        (Transport::Udp, 2123),
        (Transport::Tcp, 3868),
        (Transport::Sctp, 3868),
    ];
    let signalling = SignallingFilter {
        ports: ports.map(|(transport, port)| SignallingPort { transport, port }).into(),
        trusted_networks: ["172.16.0.0/23", "fd00:aaaa::/48", "fe80::11:22ff:fe33:4455/128"]
            .map(|network| network.parse().unwrap())
            .into(),
    };
    Config { ring_size: Some(RING_SIZE), signalling, ..build_config(driver, worker_count) }
}

fn list_trusted_pairs() -> [AddressPair; 2] {
    [AddressPair::parse("172.16.1.1", "10.9.0.2"), AddressPair::parse("fd00:aaaa::1", "fd00:9::2")]
}

fn list_untrusted_pairs() -> [AddressPair; 2] {
    [AddressPair::parse("172.16.2.1", "172.16.0.2"), AddressPair::parse("fd00:aaaa:1::1", "fd00:aaaa::2")]
}

fn name_frames(name: &'static str, layers: impl IntoIterator<Item = Layer>) -> NamedFrames {
    layers.into_iter().map(|layer| (name, encode_ethernet(layer))).collect()
}

/// Returns signalling that has no encapsulation and no fragments.
fn build_plain_signalling(pair: AddressPair) -> NamedFrames {
    let sctp_header = [50_000u16, 3868, 0, 0, 0, 0].map(u16::to_be_bytes).concat();
    let layers = [
        pair.build_udp(1813, b"request", &[]),
        pair.build_ip(UDP, &[], &encode_udp([2123, 40_000], b"response")),
        pair.build_tcp(3868, 1, 0x10, b"Diameter"),
        pair.build_ip(132, &sctp_header, b"Diameter"),
    ];
    name_frames("plain", layers)
}

/// Returns plain packets that differ from signalling in one respect.
fn build_plain_non_signalling() -> NamedFrames {
    let other_ports =
        list_trusted_pairs().map(|pair| [pair.build_udp(3868, &[1; 9], &[]), pair.build_tcp(1813, 1, 2, &[])]);
    let untrusted = list_untrusted_pairs().map(build_plain_signalling).concat();
    [name_frames("another port", other_ports.concat()), untrusted].concat()
}

/// Fills every bulk ring of both queues of `tap0`, sends `signalling` and `others`, and asserts that exactly the
/// frames of `signalling` survive. Returns the reported cause of signalling loss.
fn assert_only_signalling_survives(
    (capture, ring_sets): &mut (Capture, Vec<RxRingSet>),
    signalling: &NamedFrames,
    others: &NamedFrames,
) -> Option<SignallingLossCause> {
    let flood = build_bulk_frames(1200 * ring_sets.len() as u32, |_| 1000);
    let previous_drop_count = capture.read_drops().total() as usize;
    (0..2).for_each(|queue| send_frames("wire0", queue, &flood));
    send_frames("wire0", 0, others.iter().map(|(_, frame)| frame));
    send_frames("wire0", 1, signalling.iter().map(|(_, frame)| frame));
    let sent_count = 2 * flood.len() + signalling.len() + others.len();
    let received = receive_frames(capture, ring_sets, previous_drop_count + sent_count).concat();

    assert!(received.len() < flood.len(), "the bulk rings did not overflow");
    // AF_PACKET strips the outer VLAN tag, so frames are compared as multisets of their remainder.
    let count_matches = |frames: &mut dyn Iterator<Item = &Vec<u8>>, frame: &[u8]| {
        frames.filter(|candidate| candidate.ends_with(&frame[16..])).count()
    };
    for (name, frame) in signalling.iter().chain(others) {
        let expected_count = count_matches(&mut signalling.iter().map(|(_, frame)| frame), frame);
        assert_eq!(count_matches(&mut received.iter(), frame), expected_count, "{name}: {:?}", capture.description());
    }
    capture.poll_signalling_loss().map(|loss| loss.cause)
}

#[test]
#[ignore = "system tier: needs root"]
fn signalling_in_any_encapsulation_survives_bulk_overflow() {
    let (mut signalling, mut others) = (NamedFrames::new(), build_plain_non_signalling());
    for (trusted, untrusted) in list_trusted_pairs().into_iter().zip(list_untrusted_pairs()) {
        signalling.extend(build_plain_signalling(trusted));
        signalling.extend(encapsulate_in_transport(&trusted.build_udp(1813, b"encapsulated", &[])));
        others.extend(encapsulate_in_transport(&untrusted.build_udp(1813, b"untrusted", &[])));
        others.extend(encapsulate_in_access_link(&trusted.build_udp(1813, b"spoofed", &[])));
    }
    // With 8 workers, the bulk rings together are larger than XDP's buffer pool.
    for (driver, worker_count) in KERNEL_DRIVERS.into_iter().flat_map(|driver| [1, 3, 8].map(|count| (driver, count))) {
        run_in_namespace(|| {
            create_veth(0, 2, 1500);
            let mut opened = open(&build_signalling_config(driver, worker_count)).unwrap();
            assert_eq!(assert_only_signalling_survives(&mut opened, &signalling, &others), None);
        });
    }
}

fn build_pppoe_frame(source: [u8; 6], code: u8, ppp_packet: &[u8]) -> Vec<u8> {
    let ether_type: u16 = if code == 0 { 0x8864 } else { 0x8863 };
    let header = [0x11, code, 0, 7, 0, ppp_packet.len() as u8];
    [&[2, 0, 0, 0, 0, 9][..], &source, &ether_type.to_be_bytes(), &header, ppp_packet, &[0; 40]].concat()
}

#[test]
#[ignore = "system tier: needs root"]
fn fixed_line_signalling_survives_bulk_overflow_and_subscribers_cannot_fill_its_ring() {
    const PADT: u8 = 0xa7;
    let (concentrator, subscriber) = ([0x02, 0x11, 0x22, 0x33, 0x44, 0x55], [2, 0, 0, 0, 0, 1]);
    let (trusted, client) = (list_trusted_pairs()[0], AddressPair::parse("0.0.0.0", "255.255.255.255"));
    let decline = encode_ethernet(client.build_udp(67, b"decline", &[]));
    let name = build_pppoe_frame(subscriber, 0, &[0xc0, 0x23, 1, 1, 0, 6, 0, 0]);
    let terminate = build_pppoe_frame(concentrator, PADT, &[]);
    let mut signalling = vec![("DHCP client", decline.clone()), ("PAP", name.clone())];
    signalling.extend(name_frames("L2TP control", [trusted.build_udp(1701, &[0xc8, 2, 0, 12, 0, 1, 0, 0], &[])]));
    // More than the quota for subscribers.
    signalling.extend(std::iter::repeat_n(("PADT", terminate), 600));
    let mut others = vec![("echo", build_pppoe_frame(concentrator, 0, &[0xc0, 0x21, 9, 1, 0, 4]))];
    others.extend(name_frames("L2TPv3 data", [trusted.build_udp(1701, &[0, 3, 0, 0, 0, 0, 0, 1], &[])]));
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 2, 1500);
            let mut opened = open(&build_signalling_config(driver, 1)).unwrap();
            assert_eq!(assert_only_signalling_survives(&mut opened, &signalling, &others), None);
            send_frames("wire0", 0, [&decline, &name].into_iter().cycle().take(40_000));
            assert_eq!(opened.0.poll_signalling_loss(), None);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn bulk_rings_cannot_exhaust_xdp_buffers_and_recover_after_overflow() {
    run_in_namespace(|| {
        create_veth(0, 1, 9000);
        let config = Config { ring_size: Some(2048), ..build_signalling_config(Driver::Xdp, 16) };
        let (mut capture, mut ring_sets) = open(&config).unwrap();
        let flood = build_bulk_frames(30_000, |index| if index % 16 == 0 { 8000 } else { 10 });
        let request = encode_ethernet(list_trusted_pairs()[0].build_udp(1813, b"request", &[]));
        for _ in 0..3 {
            let previous_drops = capture.read_drops();
            send_frames("wire0", 0, flood.iter().chain(std::iter::repeat_n(&request, 8000)));
            let expected_count = previous_drops.total() as usize + flood.len() + 8000;
            let received = receive_frames(&mut capture, &mut ring_sets, expected_count).concat();
            assert_eq!(received.iter().filter(|frame| **frame == request).count(), 8000);
            assert!(received.len() > 8000 + 2 * 2048, "only {} frames were received", received.len());
            assert!((capture.read_drops() - previous_drops)[DropCause::NoBuffer] > 0);
            assert_eq!(capture.poll_signalling_loss(), None);
        }

        // One stalled worker does not take the buffers of the others.
        let previous_drops = capture.read_drops();
        let stalled_frame = encode_ethernet(AddressPair::from_index(0).build_bulk(10));
        send_frames("wire0", 0, std::iter::repeat_n(&stalled_frame, 20_000).chain(&flood[..1000]));
        receive_frames(&mut capture, &mut ring_sets, previous_drops.total() as usize + 21_000);
        assert_eq!((capture.read_drops() - previous_drops)[DropCause::NoBuffer], 0);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn signalling_fragments_survive_and_user_plane_fragments_stay_in_bulk_rings() {
    let (mut signalling, mut others) = (NamedFrames::new(), NamedFrames::new());
    let build_request = |id: u8| encode_udp([50_000, 2123], &(0..150).map(|index| index ^ id).collect::<Vec<_>>());
    for (trusted, untrusted) in list_trusted_pairs().into_iter().zip(list_untrusted_pairs()) {
        let user_plane = encode_gtp_u(&AddressPair::from_index(0).build_bulk(150));
        others.extend(name_frames("GTP-U", trusted.build_fragments(UDP, 1, &user_plane)));
        others.extend(name_frames("reversed GTP-U", trusted.build_fragments(UDP, 2, &user_plane).into_iter().rev()));
        others.extend(name_frames("untrusted", untrusted.build_fragments(UDP, 3, &build_request(3))));
        signalling.extend(name_frames("beside GTP-U", trusted.build_fragments(UDP, 4, &build_request(4))));
    }
    let mirrored = encode_ethernet(list_trusted_pairs()[0].build_udp(1813, &build_request(5), &[]));
    let erspan = list_untrusted_pairs()[0].build_fragments(47, 5, &[&[0, 0, 0x88, 0xbe], &mirrored[..]].concat());
    signalling.extend(name_frames("fragmented ERSPAN", erspan));
    let accounting = AddressPair::parse("172.16.0.7", "10.9.0.2").build_fragments(UDP, 6, &build_request(6));
    signalling.extend(name_frames("reversed", accounting.into_iter().rev()));
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 2, 1500);
            let mut opened = open(&build_signalling_config(driver, 2)).unwrap();
            assert_eq!(assert_only_signalling_survives(&mut opened, &signalling, &others), None);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn signalling_survives_overflow_after_link_flap_and_in_generic_mode() {
    let signalling = list_trusted_pairs().map(build_plain_signalling).concat();
    let generic = Config { xdp_mode: Some(XdpMode::Generic), ..build_signalling_config(Driver::Xdp, 2) };
    for config in [build_signalling_config(Driver::Xdp, 2), build_signalling_config(Driver::Packet, 2), generic] {
        run_in_namespace(|| {
            create_veth(0, 2, 1500);
            let mut opened = open(&config).unwrap();
            run_ip("link set tap0 down");
            run_ip("link set tap0 up");
            wait_for_link(0);
            assert_eq!(opened.0.poll_signalling_loss().unwrap().cause, SignallingLossCause::LinkDown);
            assert_eq!(assert_only_signalling_survives(&mut opened, &signalling, &Vec::new()), None);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn without_ebpf_plain_signalling_survives_and_drops_are_unclassified() {
    run_in_namespace(|| {
        create_veth(0, 2, 1500);
        let mut opened = open_without_ebpf(&build_signalling_config(Driver::Packet, 3));
        let signalling = list_trusted_pairs().map(build_plain_signalling).concat();
        let cause = assert_only_signalling_survives(&mut opened, &signalling, &build_plain_non_signalling());
        assert_eq!(cause, Some(SignallingLossCause::UnclassifiedDrop));
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn signalling_ring_overflow_is_counted_and_reported_once() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 1, 1500);
            let (mut capture, mut ring_sets) = open(&build_signalling_config(driver, 2)).unwrap();
            let request = encode_ethernet(list_trusted_pairs()[0].build_udp(1813, &[1; 1400], &[]));
            let start_ns = ring_sets[0].now_ns();
            send_frames("wire0", 0, std::iter::repeat_n(&request, 30_000));
            receive_frames(&mut capture, &mut ring_sets, 30_000);
            let (end_ns, loss) = (ring_sets[0].now_ns(), capture.poll_signalling_loss().unwrap());
            assert_eq!(loss.cause, SignallingLossCause::Dropped);
            assert!(loss.start_ns <= start_ns && loss.end_ns >= end_ns, "{loss:?}");
            assert_eq!(capture.poll_signalling_loss(), None);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn unread_queue_is_a_signalling_loss_only_for_signalling() {
    run_in_namespace(|| {
        create_veth(0, 2, 1500);
        let config = Config { queue_count: Some(1), ..build_signalling_config(Driver::Xdp, 5) };
        let (mut capture, mut ring_sets) = open(&config).unwrap();
        send_frames("wire0", 1, &build_bulk_frames(5, |_| 10));
        receive_frames(&mut capture, &mut ring_sets, 5);
        assert_eq!(capture.poll_signalling_loss(), None);
        send_frames("wire0", 1, [&encode_ethernet(list_trusted_pairs()[0].build_udp(1813, b"request", &[]))]);
        receive_frames(&mut capture, &mut ring_sets, 6);
        assert_eq!(capture.poll_signalling_loss().unwrap().cause, SignallingLossCause::Dropped);
    });
}
