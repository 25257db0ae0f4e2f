//! Probes on veth pairs, with accounting from the wire, from their own listener, and through Redis.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use tapline_bench::message::radius::{Accounting, SECRET};
use tapline_bench::{Packet, TraceBuilder};

use crate::subscribers_redis::{Redis, run_radclient, wait_for_listen_address};
use crate::subscribers_replay::{build_accounting, build_connection, index_subscribers};
use crate::support::netns::{create_veth, run_in_namespace};
use crate::support::{ChildProcess, build_command, parse_json_lines, run_command, wait_for, wait_until};

struct Probe {
    process: ChildProcess,
    wire: String,
    request_count: usize,
}

impl Probe {
    fn start(pair: usize, state: &Path, flags: &[&str]) -> Self {
        let mut command = build_command(["capture", "-i", &format!("tap{pair}"), "--workers", "2"]);
        let mut process =
            ChildProcess::start(command.args(["--attribution-delay", "1s", "--state-dir"]).arg(state).args(flags));
        process.wait_for_stderr("capturing on");
        Self { process, wire: format!("wire{pair}"), request_count: 0 }
    }

    fn send(&self, packets: impl IntoIterator<Item = Packet>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, TraceBuilder::new().add(packets).to_pcap()).unwrap();
        run_command(Command::new("tcpreplay").args(["-q", "-i", &self.wire]).arg(file.path())).assert_exit_code(0);
    }

    /// Sends a request from each of 10.0.0.1, .2 and .3, and returns their records' subscribers.
    fn lookup_subscribers(&mut self) -> String {
        self.request_count += 1;
        let paths = [1, 2, 3].map(|host| format!("{}-{host}", self.request_count));
        self.send(
            (1..).zip(&paths).flat_map(|(host, path)| {
                build_connection(&format!("10.0.0.{host}:{}", 4000 + self.request_count), path)
            }),
        );
        wait_for("three records", || {
            let found: BTreeMap<_, _> = index_subscribers(&parse_json_lines(&self.process.stdout()));
            Some(paths.iter().map(|path| found.get(path).cloned()).collect::<Option<Vec<_>>>()?.join(" "))
        })
    }

    fn wait_for_event(&self, event: &str, user: &str) {
        let has_event = || {
            parse_json_lines(&self.process.stdout()).iter().any(|it| it["event"] == event && it["subscriber"] == user)
        };
        wait_until(&format!("the {event} of {user}"), has_event);
    }
}

#[test]
#[ignore = "system tier: needs root, redis-server, radclient and tcpreplay"]
fn two_probes_follow_radclient_through_restarts_of_everything() {
    run_in_namespace(|| {
        let (mut redis, state) = (Redis::start("yes"), tempfile::tempdir().unwrap());
        let url = redis.url();
        let start = |pair: usize| Probe::start(pair, &state.path().join(pair.to_string()), &["--redis", &url]);
        // The response must come from the second address, where the request went.
        let (_aaa, _) = redis.start_aaa("0.0.0.0:1813");
        let server = "127.0.0.2:1813";
        run_radclient(server, &["Start ann 10.0.0.1"]);
        (0..2).for_each(|pair| create_veth(pair, 1, 1500));
        let mut probes = [start(0), start(1)];
        run_radclient(server, &["Start bob 10.0.0.2"]);
        for probe in &mut probes {
            probe.wait_for_event("start", "bob");
            assert_eq!(probe.lookup_subscribers(), "ann bob -");
        }

        redis.crash();
        probes[0].process.wait_for_stderr("continuing with");
        assert_eq!(probes[0].lookup_subscribers(), "ann bob -");
        let [mut survivor, killed] = probes;
        drop(killed);
        redis.launch();
        run_radclient(server, &["Stop ann 10.0.0.1", "Start cat 10.0.0.3"]);
        survivor.wait_for_event("start", "cat");
        assert_eq!([survivor.lookup_subscribers(), start(1).lookup_subscribers()], ["- bob cat"; 2]);
        survivor.process.interrupt().assert_exit_code(0);
        assert_eq!(start(0).lookup_subscribers(), "- bob cat");
    });
}

#[test]
#[ignore = "system tier: needs root, radclient and tcpreplay"]
fn a_single_host_keeps_its_sessions_through_kill_9() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let state = tempfile::tempdir().unwrap();
        let secrets = state.path().join("secrets");
        fs::write(&secrets, SECRET).unwrap();
        let flags =
            ["--aaa-from", "192.0.2.0/24", "--aaa-listen", "127.0.0.1:0", "--aaa-secrets", secrets.to_str().unwrap()];
        let mut probe = Probe::start(0, state.path(), &flags);
        probe.send(build_accounting(&Accounting::start("ann", "10.0.0.1")));
        probe.wait_for_event("start", "ann");
        run_radclient(&wait_for_listen_address(&mut probe.process), &["Start bob 10.0.0.2"]);
        drop(probe);

        let mut probe = Probe::start(0, state.path(), &flags[2..]);
        probe.send(build_accounting(&Accounting::start("cat", "10.0.0.3")));
        probe.process.wait_for_stderr("ignoring signalling from 192.0.2.1;");
        assert_eq!(probe.lookup_subscribers(), "ann? bob -");
        assert_eq!(probe.process.interrupt().assert_exit_code(0).stderr.matches("ignoring signalling from").count(), 1);
    });
}
