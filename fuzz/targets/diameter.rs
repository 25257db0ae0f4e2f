//! Diameter Gx and Gy over TCP.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tapline_fuzz::mobile_core::replay_diameter(input));
