//! `tapline doctor`.

use crate::support::netns::{create_veth, run_in_namespace, run_ip, run_tool};
use crate::support::{TAPLINE, build_command, find_free_port, run_command};

/// Returns the commands that a report suggests, for the interface alone.
fn list_fixes(report: &str) -> Vec<&str> {
    report.lines().filter_map(|line| line.trim().strip_prefix("$ ")).filter(|fix| fix.contains(" tap0")).collect()
}

#[test]
#[ignore = "system tier: needs root"]
fn doctor_changes_nothing_and_its_commands_fix_what_it_found() {
    run_in_namespace(|| {
        create_veth(0, 4, 1500);
        run_ip("link set tap0 down");
        let read_state =
            || [run_ip("-details link show tap0"), run_tool("ethtool", "-k tap0"), run_tool("ethtool", "-l tap0")];
        let run_doctor = || run_command(&mut build_command(["doctor", "-i", "tap0", "--workers", "2"]));
        let before = read_state();
        let report = run_doctor().assert_exit_code(1).stdout;
        assert_eq!(read_state(), before);
        for fix in ["ip link set tap0 up", "ethtool -L tap0 rx 2", "ip link set tap0 mtu 3000"] {
            assert!(list_fixes(&report).contains(&fix), "no {fix} in\n{report}");
        }
        for (program, arguments) in list_fixes(&report).iter().filter_map(|fix| fix.split_once(' ')) {
            run_tool(program, arguments);
        }
        let report = run_doctor().assert_exit_code(0).stdout;
        assert!(list_fixes(&report).is_empty() && report.contains("Ready to capture"), "{report}");
    });
}

#[test]
#[ignore = "system tier: needs root"]
fn doctor_reports_every_blocking_failure() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        run_ip("address add 192.0.2.1/24 dev tap0");
        let mut command = std::process::Command::new("prlimit");
        command.args(["--memlock=65536", "setpriv", "--bounding-set=-all", TAPLINE, "doctor", "-i", "tap0", "--kafka"]);
        let report = run_command(command.arg(format!("127.0.0.1:{}", find_free_port()))).assert_exit_code(1).stdout;
        for topic in ["privileges", "locked memory", "host traffic", "brokers"] {
            assert!(report.contains(&format!("FAIL  {topic}")), "{report}");
        }
    });
}
