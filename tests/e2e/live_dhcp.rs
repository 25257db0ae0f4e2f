//! Attribution from a real DHCP server (Kea), relay (ISC) and client (BusyBox), each in its own network namespace.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::netns::{create_veth, run_in_namespace, run_ip, run_tool};
use crate::support::{ChildProcess, build_command, parse_json_lines, run_command, wait_for, wait_until};

const SERVER: &str = "192.0.2.67";
const LEASED_ADDRESS: &str = "100.64.0.9";
/// The relay uses the name of the client's interface as the circuit id.
const LINE: &str = "line7";

/// A network namespace, which a veth pair joins to the relay's.
struct Host(ChildProcess);

impl Host {
    fn attach(relay_interface: &str, relay_address: &str) -> Self {
        let host = Self(ChildProcess::start(Command::new("unshare").args(["--net", "sleep", "600"])));
        let get_namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        let process = host.0.id().to_string();
        wait_until("the new namespace", || get_namespace(&process) != get_namespace("thread-self"));
        run_ip(&format!("link add {relay_interface} up type veth peer name eth0 netns {process}"));
        run_ip(&format!("address add {relay_address}/24 dev {relay_interface}"));
        host.run("ip link set eth0 up");
        // DHCP programs read raw frames, and reject those whose checksum was left to the hardware.
        run_tool("ethtool", &format!("-K {relay_interface} tx off"));
        host.run("ethtool -K eth0 tx off");
        wait_until("the link", || host.run("ip link show eth0").contains("state UP"));
        host
    }

    fn build_command(&self, command_line: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.0.id().to_string()]).args(command_line.split(' '));
        command
    }

    #[track_caller]
    fn run(&self, command_line: &str) -> String {
        run_command(&mut self.build_command(command_line)).assert_exit_code(0).stdout
    }

    fn configure_address(&self, address: &str, gateway: &str) {
        self.run(&format!("ip address add {address}/24 dev eth0"));
        self.run(&format!("ip route add default via {gateway}"));
    }
}

fn start_kea(host: &Host, directory: &Path) -> ChildProcess {
    let config = json!({"Dhcp4": {
        "interfaces-config": {"interfaces": ["eth0"], "dhcp-socket-type": "udp"},
        "lease-database": {"type": "memfile", "name": directory.join("leases.csv"), "lfc-interval": 0},
        "store-extended-info": true,
        "subnet4": [{"id": 1, "subnet": "100.64.0.0/24", "pools": [{"pool": format!("{LEASED_ADDRESS}/32")}]}],
        "loggers": [{"name": "kea-dhcp4", "severity": "INFO", "output_options": [{"output": "stderr"}]}],
    }});
    fs::write(directory.join("kea.json"), config.to_string()).unwrap();
    let variables = ["KEA_PIDFILE_DIR", "KEA_LOCKFILE_DIR", "KEA_DHCP_DATA_DIR"].map(|name| (name, directory));
    let mut kea =
        ChildProcess::start(host.build_command("kea-dhcp4 -c kea.json").current_dir(directory).envs(variables));
    kea.wait_for_stderr("DHCP4_STARTED");
    kea
}

fn start_probe(directory: &Path, name: &str, flags: &str) -> ChildProcess {
    let arguments = format!(
        "capture -i tap0 --workers 1 --aaa-from 192.0.2.0/24 --attribution-delay 1s --state-dir {name} \
         --output {name}.json {flags}"
    );
    let mut probe = ChildProcess::start(build_command(arguments.split_whitespace()).current_dir(directory));
    probe.wait_for_stderr("capturing on");
    probe
}

fn read_records(directory: &Path, name: &str) -> Vec<Value> {
    parse_json_lines(&fs::read_to_string(directory.join(format!("{name}.json"))).unwrap())
}

/// Sends a DNS query for `host` from `client`, and returns its subscriber in the records of the probe `name`.
fn attribute_query(client: &Host, host: &str, directory: &Path, name: &str) -> Value {
    // No DNS server answers, so the command fails.
    let _query = ChildProcess::start(&mut client.build_command(&format!("busybox nslookup -type=a {host} {SERVER}")));
    let find_record = || read_records(directory, name).into_iter().find(|record| record["host"] == host);
    wait_for("the query's record", find_record)["subscriber"].clone()
}

#[test]
#[ignore = "system tier: needs root"]
fn relayed_lease_names_live_traffic_until_its_release_and_seeds_a_cold_start() {
    run_in_namespace(|| {
        let temporary = tempfile::tempdir().unwrap();
        let directory = temporary.path();
        let (server, client) = (Host::attach("uplink", "192.0.2.1"), Host::attach(LINE, "100.64.0.1"));
        server.configure_address(SERVER, "192.0.2.1");
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        create_veth(0, 1, 1500);
        run_tool("tc", "qdisc add dev uplink clsact");
        for direction in ["ingress", "egress"] {
            let rule = "protocol ip u32 match u32 0 0 action mirred egress mirror dev wire0";
            run_tool("tc", &format!("filter add dev uplink {direction} {rule}"));
        }
        let _kea = start_kea(&server, directory);
        let relay_arguments = ["-4", "-d", "--no-pid", "-a", "-id", LINE, "-iu", "uplink", SERVER];
        let mut relay = ChildProcess::start(Command::new("dhcrelay").args(relay_arguments));
        relay.wait_for_stderr("Socket/fallback");

        let probe = start_probe(directory, "first", "");
        // With this script, the client changes nothing on the host.
        let mut udhcpc = ChildProcess::start(&mut client.build_command("busybox udhcpc -f -R -i eth0 -s /bin/true"));
        udhcpc.wait_for_stderr(&format!("lease of {LEASED_ADDRESS} obtained"));
        client.configure_address(LEASED_ADDRESS, "100.64.0.1");
        assert_eq!(attribute_query(&client, "leased.example", directory, "first"), LINE);
        probe.interrupt().assert_exit_code(0);

        let probe = start_probe(directory, "second", "--kea-leases leases.csv");
        assert_eq!(attribute_query(&client, "seeded.example", directory, "second"), LINE);
        udhcpc.signal("TERM");
        udhcpc.finish().assert_stderr_contains("release");
        assert_eq!(attribute_query(&client, "released.example", directory, "second"), Value::Null);
        probe.interrupt().assert_exit_code(0);

        let records = ["first", "second"].map(|name| read_records(directory, name)).concat();
        let sessions = records.iter().filter(|record| record["type"] == "session");
        let summaries = sessions.map(|it| json!([it["event"], it["source"], it["circuit_id"], it["terminate_cause"]]));
        let expected = [json!(["start", "dhcp", LINE, null]), json!(["stop", "dhcp", LINE, "Release"])];
        assert_eq!(summaries.collect::<Vec<_>>(), expected);
    });
}
