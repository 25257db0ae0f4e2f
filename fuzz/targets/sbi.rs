//! The bodies of 5G service requests.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tapline_fuzz::mobile_core::replay_service_requests(input));
