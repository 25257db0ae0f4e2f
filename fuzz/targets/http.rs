//! HTTP/1.x, and the TCP reassembly under it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tapline_fuzz::conversation::replay_tcp(input, "192.0.2.1:80"));
