//! `--ipfix`, against nfcapd, nfacctd and tshark, and against collectors that are down.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::process::Command;

use serde_json::Value;
use tapline_bench::message::radius::Accounting;
use tapline_bench::{Media, Profile, Tcp, TraceBuilder, TrafficConfig, Udp, pcap};
use tapline_capture::live::Sender;
use tempfile::TempDir;

use crate::support::metrics::{fetch_endpoint, sum_samples};
use crate::support::netns::{create_veth, run_in_namespace};
use crate::support::{ChildProcess, ProcessOutput, build_command, parse_json_lines, run_command, wait_for, wait_until};

/// A working directory with `input.pcap`.
struct ExportFixture(TempDir);

impl ExportFixture {
    fn new(capture: &[u8]) -> Self {
        let fixture = Self(TempDir::new().unwrap());
        fixture.write_file("input.pcap", capture);
        fixture
    }

    /// Few enough flows that a collector's receive buffer holds them all, however slow it is.
    fn with_generated_traffic(profile: Profile) -> Self {
        let (frames, _) = TrafficConfig { profile, packets: 4000, seed: 5 }.generate_with_expected(Media::Filtered);
        Self::new(&pcap::encode_file(&frames))
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    fn start_tool(&self, command_line: &str) -> ChildProcess {
        let (program, arguments) = command_line.split_once(' ').unwrap();
        ChildProcess::start(Command::new(program).args(arguments.split(' ')).current_dir(&self.0))
    }

    fn start_probe(&self, arguments: &str) -> ChildProcess {
        ChildProcess::start(build_command(arguments.split(' ')).args(["--report", "report.json"]).current_dir(&self.0))
    }

    fn replay(&self, flags: &str) -> ProcessOutput {
        self.start_probe(&format!("replay input.pcap {flags}")).finish()
    }

    fn read_report(&self) -> Value {
        serde_json::from_str(&self.read_file("report.json")).unwrap()
    }

    /// Exports to `port` beside a file, and returns the file's `flow` records.
    fn export_flows(&self, port: u16) -> Vec<Value> {
        let flags = format!("--workers 2 --ipfix 127.0.0.1:{port} --ipfix-enterprise 32473 --output -");
        Vec::from_iter(self.replay(&flags).records().into_iter().filter(|record| record["type"] == "flow"))
    }

    /// Returns the stream that a TCP collector receives from a replay with `flags`.
    fn collect_stream(&self, flags: &str) -> Vec<u8> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let flags = format!("--ipfix tcp://{} {flags}", listener.local_addr().unwrap());
        let collector = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            listener.accept().unwrap().0.read_to_end(&mut bytes).unwrap();
            bytes
        });
        assert_eq!(self.replay(&flags).assert_exit_code(0).stdout, "");
        collector.join().unwrap()
    }

    /// Returns the values of each of tshark's `cflow.` fields in `trace`, in which it must find nothing to remark.
    fn decode_with_tshark(&self, trace: &TraceBuilder, fields: &str) -> Vec<Vec<String>> {
        self.write_file("export.pcap", trace.to_pcap());
        let flags = String::from_iter(fields.split(' ').map(|field| format!(" -e cflow.{field}")));
        let command_line = format!("tshark -n -r export.pcap -T fields -e _ws.expert.message{flags}");
        let mut columns = vec![Vec::new(); fields.split(' ').count()];
        for line in self.start_tool(&command_line).finish().assert_exit_code(0).stdout.lines() {
            let (remarks, cells) = line.split_once('\t').unwrap();
            assert!(remarks.is_empty(), "{remarks}");
            for (column, cell) in columns.iter_mut().zip(cells.split('\t')).filter(|(_, cell)| !cell.is_empty()) {
                column.extend(cell.split(',').map(String::from));
            }
        }
        columns
    }
}

/// Packets and bytes by source and destination, as `address port address port`.
type Volumes = BTreeMap<String, [u64; 2]>;

fn sum_volumes(rows: impl IntoIterator<Item = (String, [u64; 2])>) -> Volumes {
    let mut volumes = Volumes::new();
    for (key, [packets, bytes]) in rows.into_iter().filter(|(_, [packets, _])| *packets > 0) {
        let sums = volumes.entry(key).or_default();
        *sums = [sums[0] + packets, sums[1] + bytes];
    }
    volumes
}

fn sum_flow_volumes(flows: &[Value]) -> Volumes {
    sum_volumes(flows.iter().flat_map(|flow| {
        let get_number = |name: String| flow[name].as_u64().unwrap_or(0);
        let mut ends = ["client", "server"].map(|side| {
            format!("{} {}", flow[format!("{side}_ip")].as_str().unwrap(), get_number(format!("{side}_port")))
        });
        ends.rotate_left(usize::from(flow["inbound"] == true));
        [("up", 0), ("down", 1)].map(|(direction, source)| {
            let counts = ["packets", "bytes"].map(|unit| get_number(format!("{unit}_{direction}")));
            (format!("{} {}", ends[source], ends[1 - source]), counts)
        })
    }))
}

/// Parses lines of a source address and port, a destination address and port, packets and bytes.
fn parse_volumes(rows: impl IntoIterator<Item = [String; 6]>) -> Volumes {
    let rows = rows.into_iter().map(|row| row.map(|cell| cell.trim().to_owned()));
    sum_volumes(rows.map(|row| (row[..4].join(" "), [row[4].parse().unwrap(), row[5].parse().unwrap()])))
}

/// Returns the length of the receive queue of the UDP socket on port 4739, if that is bound.
fn read_receive_queue() -> Option<u64> {
    let table = fs::read_to_string("/proc/thread-self/net/udp").unwrap();
    let columns =
        table.lines().map(|line| Vec::from_iter(line.split_whitespace())).find(|row| row[1].ends_with(":1283"))?;
    u64::from_str_radix(columns[4].split_once(':')?.1, 16).ok()
}

/// Ann serves a page to a remote client, and sends one IPv6 datagram.
fn build_subscriber_trace() -> TraceBuilder {
    let mut trace = TraceBuilder::new();
    trace.add(
        Udp::new("198.51.100.1:5000", "198.51.100.2:1813").client(Accounting::start("ann", "10.0.0.1").request(1)),
    );
    let mut web = Tcp::new("192.0.2.9:40000", "10.0.0.1:80");
    trace.add(web.connect()).add(web.client("GET / HTTP/1.1\r\nHost: ann.example\r\n\r\n"));
    trace.add(Udp::new("[2001:db8::1]:40000", "[2001:db8::2]:9").client([0; 52]));
    trace
}

#[test]
#[ignore = "system tier: needs root and nfdump"]
fn nfcapd_receives_the_packets_and_bytes_of_the_flow_records() {
    run_in_namespace(|| {
        let fixture = ExportFixture::with_generated_traffic(Profile::Mobile);
        fs::create_dir(fixture.0.path().join("flows")).unwrap();
        let collector = fixture.start_tool("nfcapd -b 127.0.0.1 -p 4739 -w flows");
        wait_for("nfcapd's socket", read_receive_queue);
        let expected = sum_flow_volumes(&fixture.export_flows(4739));
        wait_until("nfcapd to read everything", || read_receive_queue() == Some(0));
        collector.interrupt();
        let rows = fixture.start_tool("nfdump -R flows -6 -N -q -o fmt:%sa,%sp,%da,%dp,%pkt,%byt").finish().stdout;
        let rows = rows.lines().map(|line| Vec::from_iter(line.split(',').map(String::from)).try_into().unwrap());
        assert_eq!(parse_volumes(rows), expected);
        assert!(fixture.start_tool("nfdump -R flows -I").finish().stdout.contains("Sequence failures: 0"));
    });
}

#[test]
#[ignore = "system tier: needs root and pmacct"]
fn nfacctd_receives_the_packets_and_bytes_of_the_flow_records() {
    run_in_namespace(|| {
        let fixture = ExportFixture::with_generated_traffic(Profile::Mix);
        let settings = "nfacctd_ip: 127.0.0.1\nnfacctd_port: 4739\nnfacctd_time_new: true\nplugins: print\n\
            aggregate: src_host, src_port, dst_host, dst_port\nprint_output: json\nprint_refresh_time: 1\n\
            print_output_file: flows.json\nprint_output_file_append: true\n";
        fixture.write_file("nfacctd.conf", settings);
        let collector = fixture.start_tool("nfacctd -f nfacctd.conf");
        wait_until("nfacctd to start", || (collector.stdout() + &collector.stderr()).contains("waiting for NetFlow"));
        let expected = sum_flow_volumes(&fixture.export_flows(4739));
        let read_volumes = || {
            parse_volumes(parse_json_lines(&fixture.read_file("flows.json")).iter().map(|row| {
                let names = ["ip_src", "port_src", "ip_dst", "port_dst", "packets", "bytes"];
                names.map(|name| row[name].to_string().replace('"', ""))
            }))
        };
        let count_packets = |volumes: &Volumes| volumes.values().map(|[packets, _]| packets).sum::<u64>();
        wait_until("nfacctd to write everything", || count_packets(&read_volumes()) >= count_packets(&expected));
        collector.interrupt();
        assert_eq!(read_volumes(), expected);
    });
}

#[test]
#[ignore = "system tier: needs tshark"]
fn tshark_decodes_udp_messages_without_a_remark() {
    let (fixture, socket) =
        (ExportFixture::with_generated_traffic(Profile::Mobile), UdpSocket::bind("127.0.0.1:0").unwrap());
    let flows = fixture.export_flows(socket.local_addr().unwrap().port());
    let (mut trace, mut udp, mut buffer) =
        (TraceBuilder::new(), Udp::new("192.0.2.1:5000", "192.0.2.2:4739"), [0; 2000]);
    socket.set_nonblocking(true).unwrap();
    while let Ok(length) = socket.recv(&mut buffer) {
        assert!(length <= 1400);
        trace.add(udp.client(&buffer[..length]));
    }
    let columns = fixture.decode_with_tshark(&trace, "octets mib_mobile_imsi");
    let expected_bytes: u64 = sum_flow_volumes(&flows).values().map(|[_, bytes]| bytes).sum();
    assert_eq!(columns[0].iter().map(|bytes| bytes.parse::<u64>().unwrap()).sum::<u64>(), expected_bytes);
    let imsis = Vec::from_iter(flows.iter().filter_map(|flow| flow["imsi"].as_str()));
    assert!(!imsis.is_empty() && imsis.iter().all(|&imsi| columns[1].iter().any(|decoded| decoded == imsi)));
}

#[test]
#[ignore = "system tier: needs tshark"]
fn tshark_decodes_each_direction_from_the_subscribers_side_over_tcp() {
    let fixture = ExportFixture::new(&build_subscriber_trace().to_pcap());
    fixture.write_file("rules.toml", "[[rule]]\naction = \"drop\"\nserver_port = 1813\n");
    fixture.write_file("asn.tsv", "192.0.2.0\t192.0.2.255\t64500\tNL\tEXAMPLE\n");
    let (mut trace, mut tcp) = (TraceBuilder::new(), Tcp::new("192.0.2.1:5000", "192.0.2.2:4739"));
    trace.add(tcp.client(fixture.collect_stream("--rules rules.toml --asn-database asn.tsv --ipfix-domain 7")));
    let fields =
        "od_id srcaddr dstport srcaddrv6 protocol direction packets octets tcpflags user_name srcas dstas appl_name";
    let columns = Vec::from_iter(fixture.decode_with_tshark(&trace, fields).iter().map(|column| column.join(" ")));
    let expected = ["7 7", "10.0.0.1 192.0.2.9", "40000 80 9", "2001:db8::1", "6 6 17", "0 1 0", "1 3 1", "48 165 100"];
    assert_eq!(
        columns,
        [&expected[..], &["0x1a 0x1a 0x00", "ann ann", "0 64500 0", "64500 0 0", "http http"]].concat()
    );
}

#[test]
fn pseudonyms_and_omitted_fields_apply() {
    let fixture = ExportFixture::new(&build_subscriber_trace().to_pcap());
    fixture.write_file("key", "0123456789abcdef0123456789abcdef");
    fixture.write_file("rules.toml", "[fields]\nomit = [\"host\", \"domain\"]\n");
    let find_secrets = |stream: Vec<u8>| {
        [&b"\x03ann"[..], b"ann.example", &[10, 0, 0, 1]]
            .map(|secret| stream.windows(secret.len()).any(|window| window == secret))
    };
    assert_eq!(find_secrets(fixture.collect_stream("--records flow")), [true; 3]);
    assert_eq!(find_secrets(fixture.collect_stream("--pseudonymize key --rules rules.toml")), [false; 3]);
    let report = fixture.read_report();
    assert_eq!([&report["records"]["made"], &report["records"]["delivered"], &report["ipfix"]["delivered"]], [3; 3]);
}

#[test]
fn replay_counts_the_records_of_a_collector_that_is_down_and_writes_its_file() {
    let fixture = ExportFixture::with_generated_traffic(Profile::Mix);
    let udp_address = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let tcp_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let expected = fixture.replay("--output -").assert_exit_code(0).stdout;
    for collector in [format!("udp://{udp_address}"), format!("tcp://{tcp_address}")] {
        let output = fixture.replay(&format!("--output - --ipfix {collector}")).assert_exit_code(1);
        let output = output.assert_stderr_contains(&format!("cannot send to the IPFIX collector {collector}"));
        assert_eq!(output.stdout.lines().count(), expected.lines().count());
        let report = fixture.read_report();
        assert_eq!(report["ipfix"]["lost_by_cause"]["sink_failed"], report["records"]["made_by_type"]["flow"]);
        assert_eq!([&report["ipfix"]["delivered"], &report["records"]["lost"]], [0; 2]);
    }
}

#[test]
fn ipfix_without_flow_records_is_a_usage_error() {
    let output = run_command(&mut build_command("replay - --ipfix 127.0.0.1:4739 --records http".split(' ')));
    output.assert_exit_code(2).assert_stderr_contains("add flow to --records");
}

#[test]
#[ignore = "system tier: needs root"]
fn capture_reports_losses_in_its_metrics_and_resumes_with_templates() {
    run_in_namespace(|| {
        create_veth(0, 1, 1500);
        let fixture = ExportFixture::new(&[]);
        let mut probe = fixture.start_probe(
            "capture -i tap0 --workers 1 --state-dir state --attribution-delay 0s --output records --ipfix 127.0.0.1:4739",
        );
        probe.wait_for_stderr("capturing on");
        let mut sender = Sender::open("wire0", 0).unwrap();
        let mut send_connection = |client: &str| {
            let frame = Tcp::new(client, "192.0.2.1:80").reset(tapline_bench::Side::Client).frame();
            sender.send(&frame).and_then(|()| sender.flush()).unwrap();
        };
        send_connection("10.0.0.1:40000");
        let read_lost = || Some(sum_samples(&fetch_endpoint("/metrics")?.1, "ipfix_records_lost_total"));
        wait_until("a lost record in the metrics", || read_lost() == Some(1.0));

        let collector = UdpSocket::bind("127.0.0.1:4739").unwrap();
        probe.wait_for_stderr("is reachable again");
        send_connection("10.0.0.2:40000");
        collector.set_nonblocking(true).unwrap();
        let (mut buffer, mut set_ids) = ([0; 2000], Vec::new());
        wait_until("data, and refreshed templates", || {
            set_ids.extend(collector.recv(&mut buffer).map(|_| u16::from_be_bytes([buffer[16], buffer[17]])));
            set_ids.contains(&256) && set_ids.last() == Some(&2)
        });
        assert_eq!(set_ids[0], 2);
        probe.interrupt().assert_stderr_contains("ipfix: 2 flow records = 1 delivered + 1 lost (sink_failed 1)");
        assert_eq!(fixture.read_file("records").matches(r#""type":"flow""#).count(), 2);
    });
}
