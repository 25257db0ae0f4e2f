//! DNS, over UDP and over TCP.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    tapline_fuzz::conversation::replay_udp(input, "192.0.2.1:53");
    tapline_fuzz::conversation::replay_tcp(input, "192.0.2.1:53");
});
