//! NAT events in IPFIX, NetFlow v9 and syslog.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(tapline_fuzz::signalling::replay_steps(input, 4739)));
