use tapline_bench::message::nat::{
    DataRecord, Exporter, Format, NAT44_SESSION_CREATE as CREATE, NAT44_SESSION_DELETE as DELETE,
    PORT_BLOCK_ALLOCATION as ALLOCATE, PORT_BLOCK_DEALLOCATION as RELEASE, format_block_syslog,
};

use super::*;

const NAT: &str = "192.0.2.9:50000";
const COLLECTOR: &str = "192.0.2.2:4739";
const ANN: &str = "100.64.0.1";
const BOB: &str = "100.64.0.2";
const TCP: u8 = 6;
const UDP: u8 = 17;

fn create_fixture(settings: Settings) -> Fixture {
    let mut table = Fixture::new(settings);
    table.receive(0, Accounting::start("ann", ANN).prefix("2001:db8:1::".parse().unwrap(), 64));
    table.receive(0, Accounting::start("bob", BOB));
    table.log.clear();
    table
}

fn to_unix_seconds(seconds: u32) -> u32 {
    to_time(seconds).since(Timestamp::ZERO).as_secs() as u32
}

fn build_event(nat_event: u8, seconds: u32, inside: &str) -> DataRecord {
    DataRecord::new(nat_event, to_time(seconds).micros() / 1000, parse_ip(inside), [203, 0, 113, 1].into())
}

fn build_connection(nat_event: u8, seconds: u32, inside: &str, remote: &str) -> DataRecord {
    build_event(nat_event, seconds, inside).with_port(TCP, 5000).with_remote_end(remote.parse().unwrap())
}

impl Fixture {
    fn receive_from_nat(&mut self, seconds: u32, payload: &[u8]) -> Outcome {
        self.observe(&build_datagram(to_time(seconds), NAT, COLLECTOR, payload))
    }

    fn receive_event(&mut self, seconds: u32, record: DataRecord) -> Outcome {
        let payload =
            Exporter::default().export(to_unix_seconds(seconds), Some(&record), std::slice::from_ref(&record));
        self.receive_from_nat(seconds, &payload)
    }

    fn lookup_port(&self, port: u16, protocol: u8, remote: &str, seconds: impl Into<f64>) -> String {
        let client = parse_endpoint(&format!("203.0.113.1:{port}"));
        let ends = Endpoints { client, server: parse_endpoint(remote), protocol };
        self.format_lookup(&ends, TunnelStacks::default(), to_time(seconds), |it| it.subscriber.unwrap_or("-").into())
    }
}

#[test]
fn port_block_has_the_subscriber_of_its_inside_address_from_the_time_of_the_event() {
    for format in [Format::Ipfix, Format::NetflowV9] {
        let (mut table, mut exporter) = (create_fixture(Settings::default()), Exporter::new(format, 7));
        let events = [(ALLOCATE, 10, ANN), (RELEASE, 20, ANN), (ALLOCATE, 30, BOB)]
            .map(|(nat_event, seconds, inside)| build_event(nat_event, seconds, inside).with_block(1024, 2047));
        let message = exporter.export(to_unix_seconds(33), Some(&events[0]), &events);
        assert_eq!(table.receive_from_nat(34, &message), Outcome::Applied);
        assert_eq!(table.lookup_history("203.0.113.1:2047", [9, 10, 19, 20, 30]), "- ann ann - bob");
        assert_eq!(table.lookup_subscriber("203.0.113.1:2048", 15), "-");
        assert_eq!(table.lookup_subscriber("203.0.113.1:2047", 9.9), "ann", "the packet that caused the event");
        let expected = ["10 start ann", "20 stop ann", "30 start bob"].map(|it| format!("{it} 203.0.113.1:1024-2047"));
        assert_eq!(table.log, expected);
    }
}

#[test]
fn wrong_exporter_clock_is_corrected() {
    for offset in [-3600_i32, 3600] {
        let (mut table, shift) = (create_fixture(Settings::default()), |time: u32| time.strict_add_signed(offset));
        let event = build_event(ALLOCATE, shift(5000), ANN).with_block(1024, 2047);
        let message =
            Exporter::default().export(to_unix_seconds(shift(5004)), Some(&event), std::slice::from_ref(&event));
        table.receive_from_nat(5004, &message);
        assert_eq!(table.lookup_history("203.0.113.1:1024", [4997, 5000]), "- ann");
    }
}

#[test]
fn lost_release_is_repaired_by_the_next_allocation() {
    let mut table = create_fixture(Settings::default());
    for (nat_event, seconds, inside) in
        [(ALLOCATE, 10, ANN), (ALLOCATE, 20, BOB), (RELEASE, 30, BOB), (ALLOCATE, 40, ANN)]
    {
        table.receive_event(seconds, build_event(nat_event, seconds, inside).with_block(1024, 2047));
    }
    assert_eq!(table.lookup_history("203.0.113.1:1500", [15, 25, 35, 45]), "ann bob - ann");
}

#[test]
fn scattered_block_binds_only_its_own_ports_and_protocol() {
    let mut table = create_fixture(Settings::default());
    let build_block = |nat_event, seconds, inside, first: u16| {
        let block = build_event(nat_event, seconds, inside).with(4, [UDP]).with(361, first.to_be_bytes());
        block.with(363, [0, 4]).with(364, 128_u16.to_be_bytes())
    };
    table.receive_event(10, build_block(ALLOCATE, 10, ANN, 1024));
    table.receive_event(10, build_block(ALLOCATE, 10, BOB, 1025));
    table.receive_event(20, build_block(RELEASE, 20, ANN, 1024));
    let lookup_ports = |protocol, seconds: u32| {
        [1024, 1025, 1026, 1532, 1533, 1536]
            .map(|port| table.lookup_port(port, protocol, "198.51.100.1:53", seconds))
            .join(" ")
    };
    assert_eq!(lookup_ports(UDP, 15), "ann bob - ann bob -");
    assert_eq!(lookup_ports(UDP, 25), "- bob - - bob -");
    assert_eq!(lookup_ports(TCP, 15), "- - - - - -");
}

#[test]
fn mapping_lasts_until_its_last_connection_is_deleted() {
    let mut table = create_fixture(Settings::default());
    let [first, second] = ["198.51.100.1:443", "198.51.100.2:443"];
    for (nat_event, seconds, remote) in
        [(CREATE, 10, first), (CREATE, 11, second), (DELETE, 20, first), (DELETE, 30, second)]
    {
        assert_eq!(table.receive_event(seconds, build_connection(nat_event, seconds, ANN, remote)), Outcome::Applied);
    }
    assert_eq!([15, 25, 35].map(|seconds| table.lookup_port(5000, TCP, second, seconds)), ["ann", "ann", "-"]);
    assert_eq!(table.lookup_port(5000, UDP, second, 15), "-");
    assert_eq!(table.log, ["10 start ann 203.0.113.1:5000-5000", "30 stop ann 203.0.113.1:5000-5000"]);
}

#[test]
fn overloaded_port_is_told_apart_by_the_remote_end() {
    let mut table = create_fixture(Settings::default());
    let remotes = ["198.51.100.1:443", "198.51.100.2:443", "198.51.100.3:443"];
    table.receive_event(10, build_connection(CREATE, 10, ANN, remotes[0]));
    table.receive_event(20, build_connection(CREATE, 20, BOB, remotes[1]));
    table.receive_event(30, build_connection(DELETE, 30, BOB, remotes[1]));
    assert_eq!(remotes.map(|remote| table.lookup_port(5000, TCP, remote, 25)), ["ann", "bob", "-"]);
    assert_eq!(table.lookup_port(5000, TCP, remotes[0], 35), "ann");
}

#[test]
fn nat64_entry_follows_the_ipv6_prefix_and_an_address_binding_binds_nothing() {
    let mut table = create_fixture(Settings::default());
    table.receive_event(10, build_event(10, 10, "2001:db8:1::5").with(8, [0; 4]).with_port(UDP, 6000));
    assert_eq!(table.receive_event(10, build_event(14, 10, BOB)), Outcome::Irrelevant);
    assert_eq!([6000, 6001].map(|port| table.lookup_port(port, UDP, "198.51.100.1:53", 15)), ["ann", "-"]);
}

#[test]
fn flow_record_binds_its_port_for_the_time_of_the_flow() {
    let mut table = create_fixture(Settings::default());
    let [start, end] = [10, 20].map(|seconds| (to_time(seconds).micros() / 1000).to_be_bytes());
    let flow =
        DataRecord::default().with(8, [100, 64, 0, 1]).with(225, [203, 0, 113, 1]).with(152, start).with(153, end);
    assert_eq!(table.receive_event(35, flow.clone()), Outcome::Irrelevant, "it has no outside port");
    table.receive_event(35, flow.with_port(TCP, 5000));
    assert_eq!([5, 10, 20, 25].map(|seconds| table.lookup_port(5000, TCP, AAA, seconds)), ["-", "ann", "ann", "-"]);
}

#[test]
fn data_waits_for_the_template_of_its_own_exporter_and_domain() {
    let (mut table, now) = (create_fixture(Settings::default()), to_unix_seconds(10));
    let event = [build_event(ALLOCATE, 10, ANN).with_block(1024, 2047)];
    let [mut own, mut other] = [1, 2].map(|domain| Exporter::new(Format::Ipfix, domain));
    assert_eq!(table.receive_from_nat(10, &own.export(now, None, &event)), Outcome::FirstHalf);
    table.receive_from_nat(11, &other.export(now, Some(&event[0]), &[]));
    table.observe(&build_datagram(to_time(11), "192.0.2.10:1", COLLECTOR, &own.export(now, Some(&event[0]), &[])));
    assert!(table.log.is_empty());
    assert_eq!(table.receive_from_nat(12, &own.export(now, Some(&event[0]), &[])), Outcome::Applied);
    assert_eq!(table.lookup_subscriber("203.0.113.1:1024", 10), "ann");
}

#[test]
fn enterprise_and_variable_length_fields_are_skipped() {
    let mut table = create_fixture(Settings::default());
    let template =
        [2, 36, 300, 6, 0x8000 | 225, 4, 0, 9, 371, 0xffff, 230, 1, 8, 4, 225, 4, 227, 2].map(u16::to_be_bytes);
    let record = [&[1, 44, 0, 24][..], &[9; 4], &[255, 0, 2, b'a', b'b'], &[8, 100, 64, 0, 1, 203, 0, 113, 1, 19, 136]];
    let message = [&[0, 10, 0, 76][..], &[0; 12], template.as_flattened(), &record.concat()].concat();
    assert_eq!(table.receive_from_nat(10, &message), Outcome::Applied);
    assert_eq!(table.lookup_subscriber("203.0.113.1:5000", 10), "ann");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut damaged = message.clone();
        damaged[random.usize(2..message.len())] = random.u8(..);
        table.receive_from_nat(20, &damaged);
    }
    assert!(table.sessions.counts().messages[Outcome::Malformed] > 100);
}

#[test]
fn only_a_trusted_nat_is_believed() {
    let trust = Trust::Networks(vec!["192.0.2.0/29".parse().unwrap(), "100.64.0.0/10".parse().unwrap()]);
    let mut table = create_fixture(Settings { trust, ..Settings::default() });
    let syslog = format_block_syslog(false, ANN.parse().unwrap(), [203, 0, 113, 1].into(), [1024, 2047]);
    assert_eq!(table.receive_event(10, DataRecord::default().with(8, [10, 0, 0, 1])), Outcome::Irrelevant);
    assert!(table.sessions.untrusted_senders().is_empty(), "a router that only exports flows is not reported");
    assert_eq!(table.receive_event(10, build_event(ALLOCATE, 10, ANN).with_block(1024, 2047)), Outcome::Untrusted);
    for (sender, expected) in
        [(NAT, Outcome::Untrusted), ("100.64.0.2:514", Outcome::FromSubscriber), (NAS, Outcome::Applied)]
    {
        assert!(table.log.is_empty());
        assert_eq!(table.observe(&build_datagram(to_time(10), sender, "192.0.2.2:514", &syslog)), expected);
    }
}

#[test]
fn stored_mappings_are_restored_and_are_unconfirmed_after_a_gap() {
    let mut writer = Fixture::default();
    writer.sessions.track_changes(1 << 32);
    writer.receive_event(10, build_event(ALLOCATE, 10, ANN).with_block(1024, 2047));
    writer.receive_event(10, build_connection(CREATE, 10, ANN, "198.51.100.1:443"));
    writer.receive_event(10, build_connection(CREATE, 10, BOB, "198.51.100.2:443"));
    writer.advance_to(11);
    let (changes, mut table) = (writer.sessions.take_changes(), Fixture::default());
    assert_eq!(table.sessions.restore(changes.iter().map(|change| &change.state[..]), to_time(100), None), 0);
    table.sessions.report_downtime(to_time(20)..to_time(100), true);
    table.sessions.finish_loading(to_time(100));
    table.receive(101, Accounting::start("ann", ANN));
    table.receive_event(110, build_event(ALLOCATE, 110, ANN).with_block(1024, 2047));
    table.receive_event(110, build_connection(CREATE, 110, ANN, "198.51.100.3:443"));
    assert_eq!(table.lookup_history("203.0.113.1:1024", [105, 115]), "ann? ann");
    assert_eq!(table.lookup_port(5000, TCP, "198.51.100.1:443", 115), "ann");
}
