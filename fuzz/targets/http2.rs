//! Cleartext HTTP/2 and HPACK, after the prefaces.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tapline_fuzz::conversation::replay_http2(input));
