//! Steering, ordering, drop accounting and interface handling.

use super::frames::{SOURCE_PORT, TCP, UDP, build_owned_frames};
use super::netns::{create_veth, run_in_namespace, run_ip, run_tool, wait_for_link};
use super::*;

#[test]
#[ignore = "system tier: needs root"]
fn every_encapsulation_is_steered_to_owner_of_innermost_addresses() {
    for driver in [Driver::Xdp, Driver::Packet] {
        run_in_namespace(|| {
            create_veth(0, 2, 1500);
            let (mut capture, mut ring_sets) = open(&build_config(driver, 3)).unwrap();
            let mut cases = Vec::new();
            for pair in (0..12).map(AddressPair::from_index).flat_map(|pair| [pair, pair.reversed()]) {
                cases.extend(
                    build_owned_frames(pair, 40).into_iter().map(|(name, frame)| (name, frame, pair.compute_owner(3))),
                );
            }
            let (first, second) = cases.split_at(cases.len() / 2);
            send_frames("wire0", 0, first.iter().map(|case| &case.1));
            send_frames("wire0", 1, second.iter().map(|case| &case.1));
            let received = receive_frames(&mut capture, &mut ring_sets, cases.len());
            for (name, frame, owner) in &cases {
                // AF_PACKET strips the outer VLAN tag.
                assert!(received[*owner].iter().any(|actual| actual.ends_with(&frame[16..])), "{driver:?}: {name}");
            }
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn generic_mode_assigns_each_queue_to_one_worker() {
    run_in_namespace(|| {
        create_veth(0, 2, 1500);
        let generic = Config { xdp_mode: Some(XdpMode::Generic), ..build_config(Driver::Xdp, 3) };
        let ((mut capture, mut ring_sets), frames) = (open(&generic).unwrap(), build_bulk_frames(50, |_| 40));
        send_frames("wire0", 0, &frames);
        assert_eq!(receive_frames(&mut capture, &mut ring_sets, frames.len()), [frames, Vec::new(), Vec::new()]);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn frames_of_any_size_from_two_ports_arrive_complete_and_ordered() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            (0..2).for_each(|index| create_veth(index, 1, 9000));
            let interfaces = vec!["tap0".into(), "tap1".into()];
            let (mut capture, mut ring_sets) =
                open(&Config { interfaces, burst_size: 7, ..build_config(driver, 1) }).unwrap();
            let mut senders = ["wire0", "wire1"].map(|wire| Sender::open(wire, 0).unwrap());
            let frames = build_bulk_frames(200, |index| if index == 0 { 8972 } else { index as usize * 977 % 8950 });
            for (index, frame) in frames.iter().enumerate() {
                let sender = &mut senders[usize::from(index % 3 == 0)];
                sender.send(frame).and_then(|()| sender.flush()).unwrap();
            }
            capture.detach();
            assert!(receive_frames(&mut capture, &mut ring_sets, frames.len()) == [frames], "{driver:?}");
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn stalled_worker_counts_its_drops_and_recovers() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 1, 1500);
            let (mut capture, mut ring_sets) =
                open(&Config { ring_size: Some(512), ..build_config(driver, 2) }).unwrap();
            let flood = build_bulk_frames(10_000, |_| 1000);
            send_frames("wire0", 0, &flood);
            let Ok(Burst::Frames(first)) = ring_sets[0].read_burst(|_| ()) else { panic!("no frame was delivered") };
            assert!(ring_sets[0].backlog() > 0.7, "{driver:?}: {}", ring_sets[0].backlog());
            receive_frames(&mut capture, &mut ring_sets, flood.len() - first);
            let drops = capture.read_drops();
            assert!(drops.total() > 0 && drops.total() == drops[DropCause::RingFull], "{driver:?}: {drops:?}");

            for _ in 0..20 {
                send_frames("wire0", 0, &flood[..100]);
                receive_frames(&mut capture, &mut ring_sets, 100 + drops.total() as usize);
            }
            assert_eq!(capture.read_drops(), drops);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn packets_on_unread_queue_are_counted() {
    run_in_namespace(|| {
        create_veth(0, 2, 1500);
        let (mut capture, mut ring_sets) =
            open(&Config { queue_count: Some(1), ..build_config(Driver::Xdp, 1) }).unwrap();
        send_frames("wire0", 1, &build_bulk_frames(5, |_| 10));
        receive_frames(&mut capture, &mut ring_sets, 5);
        assert_eq!(capture.read_drops()[DropCause::UnreadQueue], 5);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn port_that_never_had_a_link_is_no_signalling_loss() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        run_ip("link set wire0 down");
        let (mut capture, _ring_sets) = open(&build_config(Driver::Packet, 1)).unwrap();
        assert_eq!(capture.poll_signalling_loss(), None);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn capture_survives_link_flap_and_fails_on_removed_interface() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 1, 1500);
            let (mut capture, mut ring_sets) = open(&build_config(driver, 2)).unwrap();
            for end in ["tap0", "wire0"] {
                run_ip(&format!("link set {end} down"));
                capture.poll_links().unwrap();
                // The loss is reported for as long as the link is down, and for the interval in which it returns.
                for _ in 0..2 {
                    assert_eq!(capture.poll_signalling_loss().unwrap().cause, SignallingLossCause::LinkDown);
                }
                run_ip(&format!("link set {end} up"));
                wait_for_link(0);
                capture.poll_links().unwrap();
                assert_eq!(capture.poll_signalling_loss().unwrap().cause, SignallingLossCause::LinkDown);
                assert_eq!(capture.poll_signalling_loss(), None);
                send_frames("wire0", 0, &build_bulk_frames(50, |_| 10));
                assert_eq!(receive_frames(&mut capture, &mut ring_sets, 50).concat().len(), 50);
            }
            run_ip("link delete tap0");
            assert!(matches!(capture.poll_links(), Err(Error::Removed(_))));
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn interface_is_restored_and_can_be_reopened_immediately() {
    run_in_namespace(|| {
        create_veth(0, 2, 1500);
        run_tool("ethtool", "-K tap0 gro on");
        let read_state = || run_ip("-details link show tap0") + &run_tool("ethtool", "-k tap0");
        let before = read_state();
        for driver in [Driver::Xdp, Driver::Xdp, Driver::Packet] {
            let opened = open(&build_config(driver, 2)).unwrap();
            let expected_text = if driver == Driver::Xdp { "prog/xdp" } else { "generic-receive-offload: off" };
            assert!(read_state().contains("promiscuity 1") && read_state().contains(expected_text), "{}", read_state());
            drop(opened);
            // A process that another test is forking briefly holds copies of the descriptors.
            let start = Instant::now();
            while read_state() != before {
                assert!(start.elapsed() < TIMEOUT, "{}", read_state());
            }
        }
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn xdp_rejects_interface_that_host_uses() {
    let bridged = "link add br0 up type bridge;link set tap0 master br0";
    let cases = [
        ("address add 169.254.3.3/16 dev tap0".into(), None),
        (bridged.to_string(), None),
        ("address add 192.0.2.1/24 dev wire0".into(), None),
        ("address add 192.0.2.1/24 dev tap0".into(), Some("tap0 has the address 192.0.2.1")),
        ("route add 198.51.100.0/24 dev tap0 table 7".into(), Some("tap0 has a route to 198.51.100.0/24")),
        ("route add default nexthop dev wire0 nexthop dev tap0".into(), Some("tap0 has a default route")),
        (format!("{bridged};address add 192.0.2.1/24 dev br0"), Some("tap0 feeds bridge br0, which has the address")),
        ("link add mv0 link tap0 type macvlan;address add 192.0.2.1/24 dev mv0".into(), Some("feeds macvlan mv0")),
    ];
    for (commands, reason) in cases {
        run_in_namespace(|| {
            create_veth(0, 1, 1500);
            commands.split(';').for_each(|command| drop(run_ip(command)));
            let message = open(&build_config(Driver::Xdp, 1)).err().map(|error| error.to_string());
            assert_eq!(message.is_some(), reason.is_some(), "{commands}: {message:?}");
            if let Some((message, reason)) = message.zip(reason) {
                assert!(message.contains(reason), "{message}");
                open(&build_config(Driver::Packet, 1)).unwrap();
                open(&Config { force: true, ..build_config(Driver::Xdp, 1) }).unwrap();
            }
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn shunted_flow_is_truncated_until_its_ports_are_reused() {
    run_in_namespace(|| {
        create_veth(0, 1, 9000);
        let (mut capture, mut ring_sets) = open(&Config { shunt: true, ..build_config(Driver::Xdp, 1) }).unwrap();
        let (mut shunt, mut sender) = (ring_sets[0].shunt.take().unwrap(), Sender::open("wire0", 0).unwrap());
        let mut count_truncated_bytes = |frame: &[u8]| {
            sender.send(frame).and_then(|()| sender.flush()).unwrap();
            let received = receive_frames(&mut capture, &mut ring_sets, 1).concat().concat();
            assert!(frame.starts_with(&received));
            frame.len() - received.len()
        };
        for (pair, payload) in [(AddressPair::from_index(0), 1000), (AddressPair::from_index(1), 8000)] {
            shunt.add(&pair.octets(), [SOURCE_PORT, 443], UDP, 0);
            for (name, frame) in build_owned_frames(pair, payload).iter().filter(|(_, frame)| frame.len() > payload) {
                assert_eq!(count_truncated_bytes(frame), payload - 32, "{name}");
            }
            assert_eq!(count_truncated_bytes(&encode_ethernet(pair.reversed().build_bulk(payload))), 0);

            shunt.add(&pair.octets(), [SOURCE_PORT, 443], TCP, u32::MAX - 5);
            let (ack, syn) = (0x10, 0x02);
            let mut send_segment = |sequence, flags, payload: &[u8]| {
                count_truncated_bytes(&encode_ethernet(pair.build_tcp(443, sequence, flags, payload)))
            };
            assert_eq!(
                [3_000_000, 6_000_000, 1 << 30].map(|sequence| send_segment(sequence, ack, &[7; 1000])),
                [968, 968, 0]
            );
            assert_eq!(send_segment(6_001_000, ack, &[0x16, 3].repeat(500)), 0);
            assert_eq!([send_segment(6_002_000, syn, &[]), send_segment(6_002_001, ack, &[7; 1000])], [0, 0]);
        }
    });
}

/// DPDK can be initialised only once in a process, so this is its only test here.
#[test]
#[cfg(feature = "dpdk")]
#[ignore = "system tier: needs DPDK's drivers"]
fn dpdk_delivers_chained_buffers_as_contiguous_frames() {
    let frames = build_bulk_frames(100, |index| index as usize * 7919 % 40_000);
    let mut pcap = [0xa1b2_c3d4, 0x4_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for frame in &frames {
        pcap.extend([0, 0, frame.len() as u32, frame.len() as u32].map(u32::to_le_bytes).concat());
        pcap.extend(frame);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, pcap).unwrap();
    let interfaces = vec![format!("net_pcap0,rx_pcap={}", file.path().display())];
    let (mut capture, mut ring_sets) =
        open(&Config { interfaces, burst_size: 5, ..build_config(Driver::Dpdk, 2) }).unwrap();
    assert!(receive_frames(&mut capture, &mut ring_sets, frames.len()).concat() == frames);
}

#[test]
#[ignore = "system tier: needs root"]
fn plain_packets_reach_their_owner_without_ebpf() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let frames = build_bulk_frames(300, |_| 10);
        let (mut capture, mut ring_sets) = open_without_ebpf(&build_config(Driver::Packet, 3));
        assert_eq!(capture.description(), ["tap0 (AF_PACKET, fan-out by outer addresses)"]);
        send_frames("wire0", 0, &frames);
        let received = receive_frames(&mut capture, &mut ring_sets, frames.len());
        assert!(
            frames
                .iter()
                .zip(0..)
                .all(|(frame, index)| received[AddressPair::from_index(index).compute_owner(3)].contains(frame))
        );
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn lookup_finds_interface_and_address_while_tables_change() {
    run_in_namespace(|| {
        // Enough addresses and links for each dump to span several datagrams.
        let mut setup = String::new();
        for index in 1..=60 {
            setup += &format!("link add a{index} type veth peer name b{index}\n");
            (1..=20).for_each(|host| setup += &format!("address add 10.{index}.{host}.1/32 dev a{index}\n"));
        }
        let churn = "address add 10.0.0.1/32 dev a1\naddress delete 10.0.0.1/32 dev a1\n".repeat(2000);
        let [setup, churn] = [setup, churn].map(|commands| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, commands).unwrap();
            file
        });
        run_ip(&format!("-batch {}", setup.path().display()));
        run_ip("address add 192.0.2.1/32 dev b60");
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| run_ip(&format!("-batch {}", churn.path().display())));
            for _ in std::iter::once(()).chain(std::iter::repeat(()).take_while(|()| !writer.is_finished())) {
                let usage = crate::host::Interface::find_by_name("b60").unwrap().find_host_use().unwrap();
                assert_eq!(usage.as_deref(), Some("has the address 192.0.2.1"));
            }
        });
    });
}
