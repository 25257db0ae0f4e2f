//! Protobuf records, as a consumer reads them from a topic.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    tapline_record::decode_records(input).flatten().for_each(|record| tapline_fuzz::check_record(&record));
});
