//! PPP in PPPoE and L2TP.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tapline_fuzz::ppp::replay_steps(input));
