//! The detectors of `application`: on an unassigned port, and on the ports that a detector tests.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let port = [9000, 123, 547, 4500, 5353][input.len() % 5];
    tapline_fuzz::conversation::replay_udp(input, &format!("192.0.2.1:{port}"));
    tapline_fuzz::conversation::replay_tcp(input, "192.0.2.1:9000");
});
