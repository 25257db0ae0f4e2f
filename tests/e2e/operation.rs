//! Settings, man pages, metrics and `top`, through the program.

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use crate::support::metrics::{DEFAULT_ADDRESS, fetch_endpoint, sum_samples};
use crate::support::{ChildProcess, build_command, netns, run_command, wait_for, wait_until};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging");

#[test]
fn flags_come_from_a_file_and_the_environment() {
    let directory = TempDir::new().unwrap();
    let settings = "records = 'dns'\n[generate]\noutput = 'in.pcap'\npackets = 2_000\nprofile = 'mix'\n";
    fs::write(directory.path().join("t.toml"), settings).unwrap();
    run_command(build_command(["generate", "--config", "t.toml"]).current_dir(&directory)).assert_exit_code(0);

    let run_replay = |variable: &str, flags: &[&str]| {
        let mut command = build_command(["replay", "in.pcap"]);
        run_command(
            command
                .args(flags)
                .current_dir(&directory)
                .env("TAPLINE_CONFIG", "t.toml")
                .env("TAPLINE_RECORDS", variable),
        )
    };
    for (variable, flags, expected_type) in
        [("", &[][..], "dns"), ("tls", &[], "tls"), ("tls", &["--records", "flow"], "flow")]
    {
        let records = run_replay(variable, flags).records();
        assert!(!records.is_empty() && records.iter().all(|record| record["type"] == expected_type), "{records:?}");
    }
    run_replay("nonsense", &[]).assert_exit_code(2).assert_stderr_contains("TAPLINE_RECORDS: invalid value 'nonsense'");
}

#[test]
fn every_setting_in_the_packaged_file_is_a_flag() {
    let directory = TempDir::new().unwrap();
    let packaged = fs::read_to_string(format!("{PACKAGING}/tapline.toml")).unwrap();
    let uncommented =
        packaged.lines().map(|line| line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line));
    fs::write(directory.path().join("t.toml"), uncommented.collect::<Vec<_>>().join("\n")).unwrap();
    // Any command checks the keys of every section.
    run_command(build_command(["manual", "--config", "t.toml"]).current_dir(&directory)).assert_exit_code(0);
}

#[test]
fn each_command_has_a_man_page_completions_and_examples() {
    let page = run_command(&mut build_command(["manual"])).assert_exit_code(0).stdout;
    let commands: Vec<_> =
        page.lines().filter_map(|line| line.strip_prefix(r"tapline\-")?.strip_suffix("(1)")).collect();
    assert!(commands.contains(&"capture"), "{page}");
    let completions = run_command(&mut build_command(["completions", "fish"])).assert_exit_code(0).stdout;
    for command in commands {
        assert!(
            run_command(&mut build_command(["manual", command]))
                .assert_exit_code(0)
                .stdout
                .contains(&format!(".TH tapline-{command} 1"))
        );
        assert!(
            run_command(&mut build_command([command, "--help"])).assert_exit_code(0).stdout.contains("Example"),
            "no example for {command}"
        );
        assert!(completions.contains(&format!("-a \"{command}\"")), "{command}");
    }
    run_command(&mut build_command(["manual", "nonsense"])).assert_exit_code(2);
}

fn start_capture(directory: &TempDir, flags: &str) -> ChildProcess {
    let arguments = format!("capture -i tap0 --driver packet --workers 2 --state-dir state {flags}");
    let mut probe = ChildProcess::start(build_command(arguments.split_whitespace()).current_dir(directory));
    probe.wait_for_stderr("capturing on");
    probe
}

fn send_traffic(flags: &str) {
    run_command(&mut build_command(format!("generate --profile requests -i wire0 {flags}").split(' ')))
        .assert_exit_code(0);
}

#[test]
#[ignore = "system tier: needs root and promtool"]
fn metrics_add_up_and_match_the_alerts_the_manual_and_top() {
    netns::run_in_namespace(|| {
        netns::create_veth(0, 1, 1500);
        let directory = TempDir::new().unwrap();
        let mut probe = start_capture(&directory, "--aaa-from 0.0.0.0/0 --status-every 1s --attribution-delay 1s");
        let top = ChildProcess::start(&mut build_command(["top"]));
        send_traffic("--packets 2000 --rate 2000");
        let sent_count: f64 = {
            let link: serde_json::Value = serde_json::from_str(&netns::run_ip("-json -stats link show wire0")).unwrap();
            link[0]["stats64"]["tx"]["packets"].as_f64().unwrap()
        };

        let page = wait_for("consistent metrics", || {
            let page = fetch_endpoint("/metrics")?.1;
            let sum_families =
                |families: &[&str]| families.iter().map(|family| sum_samples(&page, family)).sum::<f64>();
            let is_consistent = sum_families(&["packets_received_total"]) == sent_count
                && sum_families(&["packets_processed_total", "packets_shunted_total", "packets_dropped_total"])
                    == sent_count
                && sum_families(&["records_made_total"])
                    == sum_families(&["records_filtered_total", "records_delivered_total"])
                && sum_families(&["records_delivered_total"]) == probe.stdout().lines().count() as f64
                && sum_families(&["flows_ended_total"]) > 0.0;
            is_consistent.then_some(page)
        });
        for series in [
            "records_made_total{type=\"http\"}",
            "records_filtered_total{cause=\"media\"}",
            "worker_packets_total{worker=\"1\"}",
            "worker_busy_seconds_total",
            "delivery_latency_seconds_count",
            "subscriber_ratio",
        ] {
            assert!(sum_samples(&page, series) > 0.0, "{series} in {page}");
        }
        assert_eq!(fetch_endpoint("/health"), Some((200, "ok\n".into())));

        fs::write(directory.path().join("page"), &page).unwrap();
        run_command(
            Command::new("promtool")
                .args(["check", "metrics"])
                .stdin(File::open(directory.path().join("page")).unwrap()),
        )
        .assert_exit_code(0);
        run_command(
            Command::new("promtool")
                .args(["check", "rules", "alerts.yml", "analytics-alerts.yml"])
                .current_dir(PACKAGING),
        )
        .assert_exit_code(0);
        let alerts = include_str!("../../packaging/alerts.yml");
        for name in
            alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("tapline_"))
        {
            assert!(page.contains(&format!("\n{name}")), "an alert uses {name}");
        }
        for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE tapline_")?.split(' ').next()) {
            assert!(include_str!("../../docs/monitoring.md").contains(&format!("`{name}`")), "the manual lacks {name}");
        }

        wait_until("a line from top", || top.stdout().contains("packets/s"));
        probe.wait_for_stderr("; no loss");
        probe.interrupt().assert_exit_code(0);
        top.finish().assert_exit_code(1).assert_stderr_contains("cannot read a probe at 127.0.0.1:9817");
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn lost_packets_fail_the_health_check() {
    netns::run_in_namespace(|| {
        netns::create_veth(0, 1, 1500);
        let directory = TempDir::new().unwrap();
        let probe = start_capture(&directory, "--ring-size 64 --output records.json");
        probe.signal("STOP");
        send_traffic("--packets 30000 --rate 0");
        probe.signal("CONT");
        let (status, _) =
            wait_for("the loss to show", || fetch_endpoint("/health").filter(|(_, body)| body.contains("ring_full")));
        assert_eq!(status, 503);
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn metrics_port_in_use_is_an_error_only_if_requested() {
    netns::run_in_namespace(|| {
        netns::create_veth(0, 1, 1500);
        let (_listener, directory) = (std::net::TcpListener::bind(DEFAULT_ADDRESS).unwrap(), TempDir::new().unwrap());
        let mut probe = start_capture(&directory, "--status-every 1s");
        probe.wait_for_stderr("packets/s");
        probe.interrupt().assert_exit_code(0).assert_stderr_contains("cannot serve metrics on 127.0.0.1:9817");
        let arguments = ["capture", "-i", "tap0", "--driver", "packet", "--state-dir", "state", "--metrics", "9817"];
        run_command(build_command(arguments).current_dir(&directory))
            .assert_exit_code(1)
            .assert_stderr_contains("choose another address with --metrics");
    });
}
