//! The whole engine, on any Ethernet frames at any times.

#![no_main]

use std::time::Duration;

use tapline_fuzz::probe::Probe;
use tapline_fuzz::steps::{self, Step};

libfuzzer_sys::fuzz_target!(|input: &[u8]| Probe::run(|probe| {
    for Step { control, bytes } in steps::read(input) {
        let seconds = Duration::from_secs(1 << (control & 7));
        match control >> 3 & 7 {
            4 => probe.advance_time(seconds / 100),
            5 => probe.advance_time(seconds),
            6 => probe.time = probe.time - seconds,
            7 => probe.time = probe.time + seconds * 10_000,
            _ => {}
        }
        probe.process_frame(bytes, if control & 0x80 == 0 { 0 } else { 1400 });
    }
}));
