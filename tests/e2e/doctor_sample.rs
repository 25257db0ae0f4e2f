//! `tapline doctor` on a sample of traffic.

use std::time::Duration;

use tapline_bench::message::radius::Accounting;
use tapline_bench::{Family, Layer, Profile, TraceBuilder, Tunnel, Udp};

use crate::subscribers_nat::{generate_capture, write_file};
use crate::support::netns::{create_veth, run_in_namespace};
use crate::support::{ChildProcess, build_command, run_command};

#[track_caller]
fn assert_report_contains(report: &str, expected_lines: &[&str]) {
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    expected_lines.iter().for_each(|expected| assert!(words.contains(expected), "no {expected:?} in\n{report}"));
}

#[test]
fn doctor_reports_the_protocols_and_senders_in_a_file() {
    let run_doctor = |profile| {
        run_command(build_command(["doctor"]).arg(generate_capture(profile).path())).assert_exit_code(0).stdout
    };
    let expected = ["ok radius", "ok nat", "from 172.22.0.1, 172.22.0.2, 172.22.0.3", "172.22.0.1,172.22.0.2/31"];
    assert_report_contains(&run_doctor(Profile::Cgnat), &expected);
    assert_report_contains(&run_doctor(Profile::Mobile), &["GTP-U on", "ok gtp", "ok subscribers 99."]);
}

#[test]
fn doctor_finds_signalling_on_an_unusual_port_and_its_flags_work() {
    let mut trace = TraceBuilder::with_layers([Layer::Vlan(0x8100), Layer::Tunnel(Family::V4, Tunnel::Vxlan)]);
    let request = Accounting::start("ann", "198.51.100.1").request(1);
    trace.add(Udp::new("172.20.0.1:5000", "172.21.0.1:11813").client(&request));
    trace
        .add(Udp::new("198.51.100.1:5000", "172.21.0.1:11813").client(Accounting::start("eve", "10.0.0.1").request(2)));
    trace.add(Udp::new("198.51.100.1:6000", "203.0.113.1:7000").client([7; 1200]));
    trace.advance_time(Duration::from_secs(60));
    trace.add(Udp::new("172.20.0.9:5000", "172.21.0.1:1813").client(&request));
    let capture = write_file(trace.to_pcap());
    let report =
        run_command(build_command(["doctor", "--sample", "30s"]).arg(capture.path())).assert_exit_code(0).stdout;
    assert_report_contains(
        &report,
        &["VLAN on 100.0%", "an overlay on 100.0%", "on port 11813 from 172.20.0.1 ok subscribers 9"],
    );
    let command = report.lines().find_map(|line| line.trim().strip_prefix("$ tapline ")).unwrap();
    assert!(command.ends_with(" --aaa-from 172.20.0.1 --signalling-port radius=11813"), "{command}");
    let records = run_command(&mut build_command(command.split(' '))).records();
    assert!(records.iter().any(|record| record["server_port"] == 7000 && record["subscriber"] == "ann"));
}

#[test]
#[ignore = "system tier: needs root"]
fn doctor_samples_an_interface() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let mut doctor = ChildProcess::start(&mut build_command("doctor -i tap0 --workers 1 --sample 8s".split(' ')));
        doctor.wait_for_stderr("sampling tap0");
        let generate = "generate --profile cgnat --packets 500 --rate 5000 --interface wire0";
        run_command(&mut build_command(generate.split(' '))).assert_exit_code(0);
        assert_report_contains(
            &doctor.finish().stdout,
            &["ok nat", "$ tapline capture -i tap0 --aaa-from 172.20.0.1,"],
        );
    });
}
