//! A rules file, the CSV table that it may name, and then protobuf records to apply the rules to.

#![no_main]

use std::sync::Arc;

use tapline_fuzz::{check_record, steps};
use tapline_net::Side;
use tapline_rules::{Policy, PseudonymKey, Rules};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut steps = steps::read(input);
    let (Some(file), Some(table)) = (steps.next(), steps.next()) else { return };
    let Ok(mut rules) = Rules::parse("rules", file.bytes, |_| Ok(table.bytes.to_vec())) else { return };
    if file.control & 1 == 1 {
        rules.pseudonymize(PseudonymKey::new(&[b'k'; 64]).expect("a long enough key"));
    }
    let mut policy = Policy::new(Arc::new(rules));
    for mut record in steps.flat_map(|step| tapline_record::decode_records(step.bytes)).flatten() {
        if policy.apply(&mut record, Some(Side::Client), |_| true).is_ok() {
            check_record(&record);
        }
    }
});
