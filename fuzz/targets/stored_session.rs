//! Sessions as Redis and the state file hold them.

#![no_main]

use tapline_fuzz::signalling::START;
use tapline_fuzz::{check_record, steps};
use tapline_subscriber::{Sessions, Settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut sessions = Sessions::new(Settings::default());
    for step in steps::read(input) {
        _ = sessions.restore([step.bytes], START, Some(&mut check_record));
        sessions.maintain(tapline_subscriber::Progress::at(START), &mut check_record);
    }
});
