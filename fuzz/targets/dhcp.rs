//! DHCPv4.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(tapline_fuzz::signalling::replay_steps(input, 67)));
