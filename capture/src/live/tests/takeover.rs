//! One capture takes over from another, with duplicates of its descriptors.

use super::netns::{create_veth, run_in_namespace, run_ip};
use super::*;

fn inherit_capture(
    predecessor: &Capture,
    config: &Config,
    requested: &Config,
    may_map_rings: bool,
) -> Result<InheritedCapture, Error> {
    let (setup, descriptors) = predecessor.export(config).unwrap();
    let descriptors = descriptors.iter().map(|descriptor| descriptor.try_clone_to_owned().unwrap()).collect();
    InheritedCapture::with_mapping(requested, setup, descriptors, may_map_rings)
}

#[test]
#[ignore = "system tier: needs root"]
fn successor_continues_in_the_same_rings() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 1, 3000);
            let (config, frames) = (build_config(driver, 1), build_bulk_frames(1500, |_| 10));
            let (mut capture, mut ring_sets) = open(&config).unwrap();
            // More frames than the pool has buffers, so a leak would show.
            for _ in 0..4 {
                let (inherited, mut received) =
                    (inherit_capture(&capture, &config, &config, true).unwrap(), Vec::new());
                send_frames("wire0", 0, &frames[..1000]);
                let mut collect =
                    |frames: &[Frame<'_>]| received.extend(frames.iter().map(|frame| frame.bytes.to_vec()));
                while ring_sets[0].read_burst(&mut collect).unwrap() == Burst::Idle {}
                assert!(!inherited.divert_packets().unwrap());
                ring_sets[0].flush(&mut collect);
                let position = capture.hand_over(&mut ring_sets);
                send_frames("wire0", 0, &frames[1000..]);
                (capture, ring_sets) = inherited.activate(position).unwrap();
                received.extend(receive_frames(&mut capture, &mut ring_sets, frames.len() - received.len()).concat());
                assert!(received == frames, "{driver:?}");
            }
            drop((capture, ring_sets));
            let link = run_ip("-details link show tap0");
            assert!(!link.contains("prog/xdp") && link.contains("promiscuity 0"), "{link}");
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn each_overflow_is_counted_by_exactly_one_process() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 1, 3000);
            let (config, frames) =
                (Config { ring_size: Some(64), ..build_config(driver, 1) }, build_bulk_frames(1000, |_| 1000));
            let (mut predecessor, mut ring_sets) = open(&config).unwrap();
            let inherited = inherit_capture(&predecessor, &config, &config, true).unwrap();
            send_frames("wire0", 0, &frames);
            assert!(predecessor.read_drops().total() > 0);
            let position = predecessor.hand_over(&mut ring_sets);
            send_frames("wire0", 0, &frames);
            let (mut successor, mut ring_sets) = inherited.activate(position).unwrap();
            receive_frames(&mut successor, &mut ring_sets, 2000 - predecessor.read_drops().total() as usize);
        });
    }
}

#[test]
#[ignore = "system tier: needs root"]
fn successor_that_must_bind_new_sockets_counts_the_packets_in_between() {
    run_in_namespace(|| {
        create_veth(0, 1, 3000);
        let (config, frames) = (build_config(Driver::Xdp, 2), build_bulk_frames(100, |_| 10));
        let (mut predecessor, mut ring_sets) = open(&config).unwrap();
        let inherited = inherit_capture(&predecessor, &config, &config, false).unwrap();
        send_frames("wire0", 0, &frames);
        assert!(inherited.divert_packets().unwrap());
        send_frames("wire0", 0, &frames[..30]);
        assert_eq!(receive_frames(&mut predecessor, &mut ring_sets, 100).concat().len(), 100);
        let (mut successor, mut ring_sets) = inherited.activate(predecessor.hand_over(&mut ring_sets)).unwrap();
        send_frames("wire0", 0, &frames);
        assert_eq!(receive_frames(&mut successor, &mut ring_sets, 130).concat().len(), 100);
        assert_eq!(successor.read_drops()[DropCause::Takeover], 30);
        assert!(successor.poll_signalling_loss().is_some());
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn refused_or_abandoned_takeover_leaves_the_capture_running() {
    for driver in KERNEL_DRIVERS {
        run_in_namespace(|| {
            create_veth(0, 1, 3000);
            let config = build_config(driver, 2);
            let (mut capture, mut ring_sets) = open(&config).unwrap();
            let error = inherit_capture(&capture, &config, &build_config(driver, 3), true).err().unwrap();
            assert!(error.to_string().starts_with("--workers is 2 in the running probe and 3 here"), "{error}");
            drop(inherit_capture(&capture, &config, &config, true).unwrap());
            send_frames("wire0", 0, &build_bulk_frames(100, |_| 10));
            assert_eq!(receive_frames(&mut capture, &mut ring_sets, 100).concat().len(), 100);
        });
    }
}
