//! Runs a sample of the mirror through the probe, and collects what it holds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use tapline_capture::file::Files;
use tapline_capture::live::{self, Driver};
use tapline_capture::{Burst, Frame, Source};
use tapline_dpi::{Counters, Packet, PacketDecoder, PacketSink};
use tapline_net::{LINKTYPE_ETHERNET, TunnelHeader, TunnelKind};
use tapline_record::{Record, RecordType};
use tapline_runtime::WorkerConfig;
use tapline_runtime::replay::Replay;
use tapline_subscriber::{ObservedSignalling, Sessions, Survey, Trust};

use crate::capture::CaptureArgs;

const IDLE_TIMEOUT: Duration = Duration::from_millis(20);

pub struct Sample {
    pub counters: Counters,
    /// The packets that the interface or the kernel dropped before they could be read.
    pub dropped_count: u64,
    /// The packet count of each encapsulation, by name.
    pub encapsulations: BTreeMap<&'static str, u64>,
    pub signalling: Vec<ObservedSignalling>,
    /// The bytes in `flow` records, and the part of them that has a subscriber.
    pub flow_bytes: u64,
    pub attributed_bytes: u64,
}

fn get_tunnel_name(kind: TunnelKind) -> &'static str {
    match kind {
        TunnelKind::Mirror => "a remote mirror",
        TunnelKind::Srv6 => "SRv6",
        TunnelKind::GtpU => "GTP-U",
        TunnelKind::IpInIp => "IP in IP",
        TunnelKind::L2tp => "L2TP",
        TunnelKind::Gre => "GRE",
        TunnelKind::Capwap => "CAPWAP",
        TunnelKind::Overlay => "an overlay",
    }
}

/// Yields the tags and labels before a frame's first IP header, of which decoded packets keep no trace.
fn list_link_encapsulations(frame: &Frame) -> impl Iterator<Item = &'static str> {
    const ETHER_TYPE_OFFSET: usize = 12;
    let tags = frame.bytes.get(ETHER_TYPE_OFFSET..).filter(|_| frame.link == LINKTYPE_ETHERNET).unwrap_or_default();
    let mut ether_types = tags.as_chunks::<4>().0.iter().map(|tag| u16::from_be_bytes([tag[0], tag[1]])).peekable();
    let tag_count = std::iter::from_fn(|| ether_types.next_if(|it| matches!(it, 0x8100 | 0x88a8 | 0x9100))).count();
    let vlan = [None, Some("VLAN"), Some("QinQ")][tag_count.min(2)];
    vlan.into_iter().chain(matches!(ether_types.next(), Some(0x8847 | 0x8848)).then_some("MPLS"))
}

/// Counts the encapsulations of each packet, and passes it to the survey.
struct SurveySink<'a> {
    survey: &'a mut Survey,
    sessions: &'a mut Sessions,

    encapsulations: &'a mut BTreeMap<&'static str, u64>,
}

impl PacketSink for SurveySink<'_> {
    fn divert(&mut self, packet: &Packet<'_>, tunnels: &[TunnelHeader]) -> bool {
        if !packet.is_fragment() {
            packet.to_datagram(tunnels).inspect(|datagram| self.survey.inspect_packet(datagram, self.sessions));
        }
        false
    }

    fn process(&mut self, packets: &[Packet<'_>], tunnels: &[TunnelHeader]) {
        for packet in packets {
            let tunnels = packet.tunnels(tunnels).iter().map(|header| get_tunnel_name(header.kind));
            let mut names: Vec<_> = tunnels.chain(packet.is_in_pppoe().then_some("PPPoE")).collect();
            names.sort_unstable();
            names.dedup();
            names.into_iter().for_each(|name| *self.encapsulations.entry(name).or_default() += 1);
        }
    }
}

/// Calls `read_frames` with a function that takes each burst. It returns the number of packets that it lost.
fn collect_sample(
    args: &CaptureArgs,
    read_frames: impl FnOnce(&mut dyn FnMut(&[Frame])) -> Result<u64>,
) -> Result<Sample> {
    let mut sessions = args.subscribers.load_without_service(Trust::All)?;
    let mut survey = Survey::start(&mut sessions);
    let mut config = WorkerConfig {
        signalling_ports: args.subscribers.list_signalling_ports(),
        ..args.probe.build_config(1, &args.probe.rules.load()?)?
    };
    config.engine.record_types = [RecordType::Flow].into_iter().collect();
    let (mut flow_bytes, mut attributed_bytes, mut encapsulations) = (0, 0, BTreeMap::new());
    let count_bytes = |record: &Record<'_>| {
        let bytes = record.bytes_up.unwrap_or(0) + record.bytes_down.unwrap_or(0);
        flow_bytes += bytes;
        attributed_bytes += if record.subscriber.is_some() { bytes } else { 0 };
    };
    let mut decoder: PacketDecoder = config.create_decoder();
    let mut replay = Replay::new(&config, sessions, count_bytes, |_: &Record<'_>| {});
    let dropped_count = read_frames(&mut |frames| {
        for name in frames.iter().flat_map(list_link_encapsulations) {
            *encapsulations.entry(name).or_default() += 1;
        }
        let mut sink = SurveySink {
            survey: &mut survey,
            sessions: replay.pipeline.sessions_mut(),
            encapsulations: &mut encapsulations,
        };
        decoder.decode_frames(frames.iter().copied(), &mut sink);
        replay.process_frames(frames);
    })?;
    let counters = replay.finish().packets;
    let signalling = survey.finish(replay.pipeline.sessions_mut());
    // Freeing millions of sessions one by one would take seconds.
    std::mem::forget(replay);
    Ok(Sample { counters, dropped_count, encapsulations, signalling, flow_bytes, attributed_bytes })
}

/// Reads the files up to `duration` after their first packet.
pub fn sample_files(args: &CaptureArgs, paths: &[PathBuf], duration: Option<Duration>) -> Result<Sample> {
    let mut files = Files::open(paths)?;
    let sample = collect_sample(args, |process| {
        let (mut end_time, mut is_complete) = (None, false);
        while !is_complete {
            let burst = files.read_burst(|frames| {
                end_time = end_time.or_else(|| Some(frames.first()?.timestamp() + duration?));
                let end_index = frames.iter().position(|frame| end_time.is_some_and(|end| frame.timestamp() >= end));
                is_complete |= end_index.is_some();
                process(&frames[..end_index.unwrap_or(frames.len())]);
            })?;
            is_complete |= burst == Burst::End;
        }
        Ok(0)
    });
    files.take_warnings().into_iter().for_each(|warning| tracing::warn!("{warning}"));
    sample
}

/// Captures for `duration`. In place of XDP it uses AF_PACKET, which takes no packet away from the host.
pub fn sample_interfaces(args: &CaptureArgs, config: &live::Config, duration: Duration) -> Result<Sample> {
    let driver = if config.driver == Driver::Dpdk { Driver::Dpdk } else { Driver::Packet };
    let config = live::Config {
        eal_arguments: config.eal_arguments.clone(),
        ..live::Config::new(config.interfaces.clone(), driver, 1)
    };
    collect_sample(args, |process| {
        let (mut capture, mut ring_sets) = live::open(&config)?;
        tracing::info!("sampling {} for {}", config.interfaces.join(", "), humantime::format_duration(duration));
        let (rings, started_at) = (&mut ring_sets[0], Instant::now());
        while started_at.elapsed() < duration {
            if rings.read_burst(&mut *process)? == Burst::Idle {
                rings.wait(IDLE_TIMEOUT);
            }
        }
        capture.detach();
        while let Burst::Frames(_) = rings.read_burst(&mut *process)? {}
        Ok(capture.read_drops().total())
    })
}
