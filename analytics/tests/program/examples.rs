//! The worked examples, with their generated data.

use std::fs;
use std::process::Command;

use crate::server::Server;
use crate::support::{StoreFixture, check_equal, find_free_port, parse_json_lines, run_command, wait_until};

fn get_example_path(path: &str) -> String {
    format!("{}/../examples/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn run_generator(script: &str, arguments: &[&str]) -> Vec<u8> {
    run_command(0, Command::new("python3").arg(get_example_path(script)).args(arguments)).stdout
}

#[test]
#[ignore = "system tier: needs Python"]
fn vendor_files_feed_the_usage_tables() {
    let fixture = StoreFixture::new(&[]);
    let expected = parse_json_lines(&run_generator("4g-usage/make_files.py", &[fixture.path("in").to_str().unwrap()]));
    let files = fs::read_dir(fixture.path("in")).unwrap().map(|entry| entry.unwrap().path());
    run_command(0, fixture.command(&["import", "--stream", &get_example_path("4g-usage/xdr.toml")]).args(files));
    assert_eq!(
        fixture.query("SELECT window_start, users, bytes_down FROM usage_1h WHERE dimension = 'all' ORDER BY 1"),
        expected
    );
    assert_eq!(
        fixture.query_csv("SELECT value FROM usage_1d WHERE dimension = 'domain' ORDER BY users DESC LIMIT 1"),
        "site1.example"
    );
    assert_eq!(fixture.query_csv("SELECT position, count(*) FROM set_aside GROUP BY 1"), "102,2");
}

#[test]
#[ignore = "system tier: needs Python"]
fn proxy_logs_are_cleaned_by_the_rules() {
    let (stream, jobs) = (get_example_path("proxy-logs/proxy.toml"), get_example_path("proxy-logs/jobs"));
    let fixture = StoreFixture::new(&["--stream", &stream, "--jobs", &jobs, "--define", "REGION=south"]);
    fixture.write("key", "0123456789abcdef");
    run_generator("proxy-logs/make_logs.py", &[fixture.path("in").to_str().unwrap()]);
    let import = |flags: &[&str]| {
        let files = fs::read_dir(fixture.path("in")).unwrap().map(|entry| entry.unwrap().path());
        run_command(0, fixture.command(&["import"]).args(flags).args(files).env("KEY_FILE", fixture.path("key")))
    };
    let preview = parse_json_lines(&import(&["--dry-run", "--format", "json"]).stdout);
    assert_eq!((preview.len(), fixture.path("store").exists()), (320, false));
    assert!(String::from_utf8(import(&[]).stderr).unwrap().contains("80 rows added; 20 dropped by the rules"));

    let summary = "SELECT region, count(*) AS n, count(client_ip) + count(client_port) AS clients,
        min(length(subscriber)) AS digits, min(time) AS first FROM records GROUP BY 1 ORDER BY 1";
    assert_eq!(fixture.query_csv(summary), "north,160,0,24,2026-03-01T08:00:00Z south,160,0,24,2026-03-01T08:00:00Z");
    let videos = "SELECT DISTINCT host, domain, path FROM records WHERE category = 'video'";
    assert_eq!(fixture.query_csv(videos), "www.youtube.com,youtube.com,/watch");
    let services = "SELECT service, requests, max_latency_us FROM region_services ORDER BY 1";
    assert_eq!(fixture.query_csv(services), "Staff portal,20,91000 YouTube,20,90000");
}

#[test]
#[ignore = "system tier: needs Python and python3-thrift"]
fn app_events_become_devices_and_channels() {
    let fixture = StoreFixture::new(&[
        "--stream",
        &get_example_path("app-events/app_events.toml"),
        "--jobs",
        &get_example_path("app-events/jobs"),
    ]);
    // Three quarters of the events come from Apache Thrift's Python library.
    let events = String::from_utf8(run_generator("app-events/make_events.py", &[])).unwrap();
    let write_part = |part: usize| {
        fixture.write("0", events.lines().skip(part).step_by(4).map(|line| format!("{line}\n")).collect::<String>());
    };
    for (part, arguments) in [(1, &["binary"][..]), (2, &["compact"]), (3, &["compact", "--framed"])] {
        write_part(part);
        // Debian's interpreter has the package, and another one on the path may not.
        let mut command = Command::new("/usr/bin/python3");
        command.arg(get_example_path("app-events/to_thrift.py")).args(arguments);
        let output = run_command(0, command.stdin(fs::File::open(fixture.path("0")).unwrap()));
        fixture.write(&part.to_string(), output.stdout);
    }
    write_part(0);
    fixture.run_with_status(0, &["import", "0", "1", "2", "3"]);
    let campaigns = "SELECT campaign, count(*) FROM app_events GROUP BY 1 ORDER BY 1";
    assert_eq!(fixture.query_csv(campaigns), "spring sale,120 ,132");
    assert_eq!(
        fixture.query_csv("SELECT DISTINCT id FROM shared_ids ORDER BY 1"),
        "imei:000000000000000 mac:02:00:00:00:00:00"
    );
    let channels =
        "SELECT channel, active_devices, new_devices, implausible_devices FROM channels ORDER BY window_start, 1";
    assert_eq!(fixture.query_csv(channels), "ads,20,20,0 store,20,20,0 ads,20,10,0 farm,12,12,12 store,20,10,0");
    let count_devices_by = |column| {
        fixture.query_csv(&format!("SELECT {column}, count(DISTINCT device) FROM devices GROUP BY 1 ORDER BY 1"))
    };
    assert_eq!(count_devices_by("model"), "Meizu M1,15 Samsung Galaxy S21,15 Xiaomi Mi 1,30 ,12");
    assert_eq!(count_devices_by("region"), "North,30 South,30 West,12");
}

#[test]
#[ignore = "system tier: needs Python"]
fn vehicles_have_a_last_position_and_a_distance() {
    let (fixture, port) =
        (StoreFixture::new(&["--jobs", &get_example_path("vehicles/jobs")]), find_free_port().to_string());
    fixture.write(
        "positions.toml",
        fs::read_to_string(get_example_path("vehicles/positions.toml")).unwrap().replace("5010", &port),
    );
    let _server = Server::start(&fixture, &["run", "--streams", "positions.toml"]);
    run_generator("vehicles/drive.py", &[&port]);
    // They drove 10, 20 and 30 arc minutes, of 1.853 km each.
    let latest = "SELECT vehicle, round(latitude, 3) AS y, longitude, round(total_km, 1) AS km FROM vehicles
        WHERE window_start = (SELECT max(window_start) FROM vehicles) ORDER BY 1";
    wait_until(|| {
        check_equal(&*fixture.query_csv(latest), "van-0,48.167,11.5,18.5 van-1,48.333,11.5,37.1 van-2,48.5,11.5,55.6")
    });
}
