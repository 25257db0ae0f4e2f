//! A seeded simulation of an access network, which knows the true subscriber of every packet.
//!
//! Run it with `--nocapture` for the share of bytes by result.

mod dhcpv6;
mod fixed_line;
mod gtp;
mod l2tp;
mod mobile_core;
mod nat;
mod network;
mod probe;
mod radius;

use std::ops::Range;

use network::{DAY_MICROS, Nas, Network, SECOND};
use probe::{Report, Verification, run_probe};

const LINE_COUNT: usize = 10_000;

fn simulate(seed: u64, line_count: usize, outages: &[Range<u64>]) -> Report {
    let report = run_probe(&Network::generate(seed, line_count), outages);
    println!("{line_count} lines, {} outages: {report}", outages.len());
    assert_eq!(report.get_share(Verification::Wrong), 0.0, "seed {seed}: {:#?}", report.wrong_records);
    report
}

/// `min_shares` are the least shares of attributed bytes without a crash, and with one at noon.
fn simulate_one_nas(seed: u64, nas: impl Nas + 'static, min_shares: [f64; 2]) {
    let network = Network::generate_for(seed, 300, &[Box::new(nas)]);
    let outage = DAY_MICROS / 2..DAY_MICROS / 2 + 400 * SECOND;
    for (outages, min_share) in [&[][..], std::slice::from_ref(&outage)].into_iter().zip(min_shares) {
        let report = run_probe(&network, outages);
        println!("seed {seed}, {} outages: {report}", outages.len());
        assert_eq!(report.get_share(Verification::Wrong), 0.0, "{:#?}", report.wrong_records);
        assert!(report.get_share(Verification::Attributed) >= min_share, "{report}");
    }
}

#[test]
fn day_without_crashes_attributes_nearly_every_byte() {
    let report = simulate(1, LINE_COUNT, &[]);
    assert!(report.get_share(Verification::Attributed) >= 0.999, "{report}");
}

#[test]
fn crashes_never_give_a_wrong_subscriber() {
    let outages = [(1, 20), (3, 400), (5, 7200)]
        .map(|(sixth, seconds)| sixth * DAY_MICROS / 6..sixth * DAY_MICROS / 6 + seconds * SECOND);
    let report = simulate(2, LINE_COUNT, &outages);
    assert!(report.get_share(Verification::UnconfirmedWrong) > 0.0, "no address changed its subscriber in an outage");
    assert!(report.get_share(Verification::Attributed) >= 0.85, "{report}");
}
