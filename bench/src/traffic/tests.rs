use clap::ValueEnum;

use super::{Media, Profile, Traffic, TrafficConfig};

fn create_config(profile: Profile) -> TrafficConfig {
    TrafficConfig { profile, packets: 20_000, seed: 7 }
}

#[test]
fn frames_depend_on_the_seed_and_not_on_whether_records_are_computed() {
    for &profile in Profile::value_variants() {
        let config = TrafficConfig { packets: 2000, ..create_config(profile) };
        assert!(Traffic::new(config).eq(config.generate_with_expected(Media::Filtered).0));
        assert!(Traffic::new(config).ne(Traffic::new(TrafficConfig { seed: 8, ..config })));
    }
}

#[test]
fn every_packet_is_in_a_flow_record_and_there_are_about_as_many_as_planned() {
    for (profile, packets) in Profile::value_variants().iter().flat_map(|&profile| [(profile, 1), (profile, 5000)]) {
        let (frames, expected) =
            TrafficConfig { packets, ..create_config(profile) }.generate_with_expected(Media::Kept);
        let counts = expected.records().iter().flat_map(|record| [&record["packets_up"], &record["packets_down"]]);
        assert_eq!(counts.filter_map(|count| count.as_u64()).sum::<u64>(), frames.len() as u64);
        assert!((packets..packets + 1000).contains(&(frames.len() as u64)), "{profile:?}: {}", frames.len());
        assert!(frames.is_sorted_by_key(|frame| frame.time_ns));
        assert!(frames.iter().all(|frame| (60..=1514).contains(&frame.bytes.len())));
    }
}

#[test]
fn requests_have_400_to_700_bytes_and_two_in_five_are_for_media() {
    let requests = |media| create_config(Profile::Requests).generate_with_expected(media).1.only(&["http"]);
    let (all, filtered) = (requests(Media::Kept), requests(Media::Filtered));
    assert!(all.records().iter().all(|record| (400..=700).contains(&record["request_bytes"].as_u64().unwrap())));
    assert!((57..=63).contains(&(100 * filtered.records().len() / all.records().len())));
}

#[test]
fn the_mean_frame_of_the_mix_is_about_850_bytes() {
    let sizes: Vec<_> = Traffic::new(create_config(Profile::Mix)).map(|frame| frame.bytes.len()).collect();
    let mean = sizes.iter().sum::<usize>() / sizes.len();
    assert!((800..900).contains(&mean), "{mean}");
}
