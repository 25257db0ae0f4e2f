//! pcap, pcapng, gzip and zstd.

#![no_main]

use std::io::Cursor;

use tapline_capture::file::Files;
use tapline_capture::{Burst, Frame, Source};

/// A few compressed bytes can hold any number of packets, and reading them all would be reported as a timeout.
const MAX_BURSTS: usize = 1000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(mut files) = Files::from_reader("input", Cursor::new(input.to_vec())) else { return };
    let check = |frames: &[Frame<'_>]| assert!(frames.iter().all(|frame| frame.bytes.len() <= frame.wire_len as usize));
    for _ in 0..MAX_BURSTS {
        if !matches!(files.read_burst(check), Ok(Burst::Frames(_))) {
            break;
        }
    }
});
