//! `/health` and its metric.

use std::fs;
use std::process::Command;

use crate::server::Server;
use crate::support::{StoreFixture, check_equal, run_command, wait_until};

#[test]
#[ignore = "system tier: needs root, to mount a small file system"]
fn health_fails_while_the_disk_is_full() {
    let fixture = StoreFixture::new(&[]);
    let script = r#"mkdir store && mount -t tmpfs -o size=8m tmpfs store && echo $$ >pid && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "-", env!("CARGO_BIN_EXE_tapline-analytics"), "run", "--store=store"]);
    let server = Server::from_command(command.current_dir(fixture.path("")));
    // The mount is visible only through the server's own mount namespace.
    let filler_path = format!("/proc/{}/cwd/store/filler", fs::read_to_string(fixture.path("pid")).unwrap().trim());

    assert_eq!(fs::write(&filler_path, vec![1; 8 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    wait_until(|| check_equal(server.get("/health"), (503, "cannot write the store; the log has the cause\n".into())));
    assert!(server.get("/metrics").1.contains("\ntapline_analytics_health_check_failing{check=\"write\"} 1\n"));
    fs::remove_file(&filler_path).unwrap();
    wait_until(|| check_equal(server.get("/health"), (200, "ok\n".into())));
}

#[test]
fn metrics_have_the_documented_names() {
    let fixture = StoreFixture::new(&[]);
    fixture.write("events.toml", "format = 'delimited'\ncolumns = [{ name = 'time', type = 'time' }]\n");
    let server = Server::start(&fixture, &["run", "--streams", "events.toml"]);
    assert_eq!(server.post("/api/streams/events", "time\n2026-03-01T00:00:00Z\n").0, 200);
    let metrics = server.get("/metrics").1;
    let (_, section) = include_str!("../../../docs/dashboard.md").split_once("## Metrics").unwrap();
    let rows: Vec<Vec<_>> =
        section.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').collect()).collect();
    assert!(rows.len() >= 5);
    for cells in rows {
        for name in cells[1].split(',') {
            let [name, label] = [name, cells[2]].map(|text| text.trim_matches([' ', '`']));
            assert!(metrics.contains(&format!("\ntapline_analytics_{name}{{{label}=\"")), "{name} is not in {metrics}");
        }
    }
    assert!(metrics.contains("\ntapline_analytics_stream_rows_total{stream=\"events\"} 1\n"));
    let alerts = include_str!("../../../packaging/analytics-alerts.yml");
    for name in alerts.split([' ', '(', '{', '[']).filter(|word| word.starts_with("tapline_")) {
        assert!(metrics.contains(&format!("\n{name}{{")), "an alert uses {name}");
    }
}

#[test]
#[ignore = "system tier: needs promtool"]
fn metrics_pass_promtool() {
    let fixture = StoreFixture::new(&[]);
    fixture.write("metrics", Server::start(&fixture, &["run"]).get("/metrics").1);
    run_command(
        0,
        Command::new("promtool").args(["check", "metrics"]).stdin(fs::File::open(fixture.path("metrics")).unwrap()),
    );
}
