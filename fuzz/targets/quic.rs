//! QUIC long headers, and the frames inside Initials.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tapline_fuzz::conversation::replay_quic(input));
