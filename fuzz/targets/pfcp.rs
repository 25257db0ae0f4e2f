//! PFCP, and the join of its sessions to one another.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(tapline_fuzz::signalling::replay_steps(input, 8805)));
