//! Packets in memory, distributed to one queue for each worker as a NIC would distribute them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use tapline_bench::Traffic;
use tapline_capture::file::Files;
use tapline_capture::{Burst, Frame, Source};
use tapline_dpi::{Packet, PacketSink};
use tapline_exporter::Histogram;
use tapline_net::{FiveTuple, LINKTYPE_ETHERNET, TunnelHeader};
use tapline_runtime::live::LiveSource;
use tapline_runtime::{WorkerConfig, find_owner};

const BURST_SIZE: usize = 64;
const CACHE_LINE_BYTES: usize = 64;
/// Longer gaps are shortened to this, so that a quiet capture stands for a busy link.
const MAX_GAP_NS: u64 = 10_000;
/// A real queue cannot run ahead of the wire. One that is this far ahead of another, in packet time, waits.
const MAX_LEAD_NS: u64 = 200_000_000;
const FIRST_PORT: u32 = 1024;
/// Coprime with the number of ports from `FIRST_PORT` on, so a port recurs only after all the others.
const PORT_STEP: u32 = 4099;

/// How the NIC chooses a packet's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hashing {
    /// Every packet arrives at the worker that owns its flow.
    Symmetric,
    /// A connection arrives at any worker, as when the NIC sees only a tunnel's outer headers.
    Arbitrary,
}

/// Frames one after another, each at the start of a cache line.
pub struct PacketStore {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    last_time_ns: u64,
    capacity_bytes: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    /// Since the first frame.
    time_ns: u64,
    length: u32,
    wire_len: u32,
    link: u16,
}

impl PacketStore {
    pub fn from_traffic(traffic: Traffic) -> Result<Self> {
        let mut store = Self::new();
        for tapline_bench::Frame { time_ns, bytes } in traffic {
            store.push(&Frame { time_ns, bytes: &bytes, wire_len: bytes.len() as u32, link: LINKTYPE_ETHERNET })?;
        }
        Ok(store)
    }

    pub fn from_files(files: &mut Files) -> Result<Self> {
        let (mut store, mut push_result) = (Self::new(), Ok(()));
        while files.read_burst(|frames| push_result = frames.iter().try_for_each(|frame| store.push(frame)))?
            != Burst::End
        {
            std::mem::replace(&mut push_result, Ok(()))?;
        }
        Ok(store)
    }

    pub fn packet_count(&self) -> usize {
        self.entries.len()
    }

    pub fn distribute_packets(&mut self, config: &WorkerConfig, hashing: Hashing, loops: u32) -> Vec<Queue<'_>> {
        // The session table's thread uses the wall clock, and would expire the sessions of an old capture.
        let start_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let period_ns = self.entries.last().map_or(0, |last| last.time_ns) + MAX_GAP_NS;
        let times: Arc<[_]> = (0..config.worker_count).map(|_| AtomicU64::new(start_ns)).collect();
        let create_queue = |index| Queue {
            slots: Vec::new(),
            next: 0,
            start_ns,
            period_ns,
            loops,
            index,
            times: times.clone(),
            burst_started_at: None,
            burst_nanos: Histogram::new(3).expect("three digits are allowed"),
        };
        let mut queues: Vec<_> = (0..config.worker_count).map(create_queue).collect();

        let (mut decoder, mut remaining) = (config.create_decoder(), &mut self.bytes[..]);
        for &entry in &self.entries {
            let length = entry.length as usize;
            let aligned = remaining
                .split_off_mut(..length.next_multiple_of(CACHE_LINE_BYTES))
                .expect("every entry has its bytes");
            let bytes = &mut aligned[..length];
            let mut classifier = PacketClassifier { config, packet: None };
            decoder.decode_frames([entry.to_frame(0, bytes)], &mut classifier);
            let (index, port_offset) = classifier.packet.map_or((0, None), |(tuple, owner, is_signalling)| {
                let index = if hashing == Hashing::Symmetric { owner } else { hash_ports(&tuple, config.worker_count) };
                (index, find_client_port_offset(&tuple, bytes).filter(|_| !is_signalling))
            });
            queues[index].slots.push(Slot { entry, bytes, port_offset });
        }
        queues
    }

    fn new() -> Self {
        let capacity_bytes =
            read_proc_bytes("/proc/meminfo", "MemAvailable:").map_or(usize::MAX, |free| free as usize / 3);
        Self { bytes: Vec::new(), entries: Vec::new(), last_time_ns: 0, capacity_bytes }
    }

    fn push(&mut self, &Frame { time_ns, bytes, wire_len, link }: &Frame<'_>) -> Result<()> {
        ensure!(
            self.bytes.len() + self.entries.len() * 2 * size_of::<Slot<'_>>() < self.capacity_bytes,
            "the packets take over {}, a third of the free memory; use fewer (`editcap -r`, or --packets)",
            ByteSize::b(self.capacity_bytes as u64)
        );
        let gap = time_ns.saturating_sub(std::mem::replace(&mut self.last_time_ns, time_ns)).min(MAX_GAP_NS);
        let time_ns = self.entries.last().map_or(0, |last| last.time_ns + gap);
        self.entries.push(Entry { time_ns, length: bytes.len() as u32, wire_len, link });
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(CACHE_LINE_BYTES), 0);
        Ok(())
    }
}

impl Entry {
    #[inline]
    fn to_frame<'a>(self, start_ns: u64, bytes: &'a [u8]) -> Frame<'a> {
        Frame { time_ns: start_ns + self.time_ns, bytes, wire_len: self.wire_len, link: self.link }
    }
}

/// Keeps the last packet's 5-tuple, its owner's index, and whether it is signalling.
struct PacketClassifier<'a> {
    config: &'a WorkerConfig,
    packet: Option<(FiveTuple, usize, bool)>,
}

impl PacketSink for PacketClassifier<'_> {
    fn divert(&mut self, packet: &Packet<'_>, _tunnels: &[TunnelHeader]) -> bool {
        self.packet = Some((
            *packet.tuple(),
            find_owner(packet, self.config.worker_count),
            packet.is_signalling(&self.config.signalling_ports),
        ));
        true
    }

    fn process(&mut self, _: &[Packet<'_>], _: &[TunnelHeader]) {}
}

fn hash_ports(tuple: &FiveTuple, queues: usize) -> usize {
    (u32::from(tuple.ports[0] ^ tuple.ports[1]).wrapping_mul(0x9e37_79b9) >> 16) as usize % queues
}

/// Returns the offset of the higher port in `frame`, unless IP options or extension headers precede it.
fn find_client_port_offset(tuple: &FiveTuple, frame: &[u8]) -> Option<u32> {
    let [source, destination] = tuple.ports;
    let mut pattern = [0; 8];
    pattern[..4].copy_from_slice(&tuple.addresses[1][12..]);
    pattern[4..].copy_from_slice([source, destination].map(u16::to_be_bytes).as_flattened());
    let offset = frame.windows(pattern.len()).position(|window| window == pattern)? as u32;
    (source != destination && u32::from(source.max(destination)) >= FIRST_PORT)
        .then_some(offset + if source > destination { 4 } else { 6 })
}

/// Returns, in bytes, a value that a file in `/proc` gives in kB.
pub fn read_proc_bytes(path: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let kilobytes: u64 =
        text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())?;
    Some(kilobytes * 1024)
}

struct Slot<'a> {
    entry: Entry,
    bytes: &'a mut [u8],
    port_offset: Option<u32>,
}

/// One worker's share of the packets, repeated `loops` times.
pub struct Queue<'a> {
    slots: Vec<Slot<'a>>,
    next: usize,
    /// When the present loop began, and how long one lasts, in packet time.
    start_ns: u64,
    period_ns: u64,
    loops: u32,
    index: usize,
    /// The time of each queue's next packet.
    times: Arc<[AtomicU64]>,
    burst_started_at: Option<Instant>,
    /// The time from each burst until the worker requested the next.
    pub burst_nanos: Histogram<u64>,
}

impl Source for Queue<'_> {
    type Error = Infallible;

    #[inline]
    fn read_burst(&mut self, mut process: impl FnMut(&[Frame<'_>])) -> Result<Burst, Infallible> {
        let now = Instant::now();
        if let Some(burst_started_at) = self.burst_started_at.take() {
            _ = self.burst_nanos.record((now - burst_started_at).as_nanos() as u64);
        }
        if self.next == self.slots.len() {
            (self.next, self.start_ns) = (0, self.start_ns + self.period_ns);
            self.loops = if self.slots.is_empty() { 0 } else { self.loops - 1 };
        }
        if self.loops == 0 {
            self.times[self.index].store(u64::MAX, Relaxed);
            return Ok(Burst::End);
        }
        let time_ns = self.start_ns + self.slots[self.next].entry.time_ns;
        // Infrequent stores limit contention for this cache line.
        if time_ns > self.times[self.index].load(Relaxed) + MAX_LEAD_NS / 16 {
            self.times[self.index].store(time_ns, Relaxed);
        }
        if self.times.iter().any(|other| time_ns.saturating_sub(other.load(Relaxed)) > MAX_LEAD_NS) {
            // Not `Burst::Idle`, at which a worker that is to stop when its source is empty would stop.
            self.wait_for_frames(Duration::ZERO);
            return Ok(Burst::Frames(0));
        }

        let count = BURST_SIZE.min(self.slots.len() - self.next);
        let mut frames = [Frame { time_ns: 0, bytes: &[], wire_len: 0, link: 0 }; BURST_SIZE];
        for (frame, Slot { entry, bytes, port_offset }) in frames.iter_mut().zip(&mut self.slots[self.next..]) {
            if let Some(port) = port_offset.and_then(|offset| bytes[offset as usize..].first_chunk_mut()) {
                let number = u32::from(u16::from_be_bytes(*port)) - FIRST_PORT + PORT_STEP;
                *port = ((FIRST_PORT + number % (0x1_0000 - FIRST_PORT)) as u16).to_be_bytes();
            }
            *frame = entry.to_frame(self.start_ns, bytes);
        }
        process(&frames[..count]);
        (self.next, self.burst_started_at) = (self.next + count, Some(now));
        Ok(Burst::Frames(count))
    }
}

impl LiveSource for Queue<'_> {
    /// Sleeps, so that waiting does not count as work.
    fn wait_for_frames(&mut self, _: Duration) {
        std::thread::sleep(Duration::from_micros(100));
    }
}
