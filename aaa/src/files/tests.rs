use std::fs;

use tapline_bench::message::radius::{Accounting, SECRET};
use tapline_record::Timestamp;
use tapline_subscriber::{Sessions, Settings};
use tempfile::NamedTempFile;

use super::*;
use crate::tests::lookup_subscriber;

fn write_file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

fn encode_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T, Error>, expected: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(expected), "no {expected:?} in {message:?}");
}

#[test]
fn fixed_addresses_are_read_however_they_were_saved() {
    for file in [
        b"address,subscriber\n10.0.0.1,ann\n2001:db8::/48,\"Bob, Ltd\"\n".to_vec(),
        "\u{feff}Static IPs;\r\n;\r\nAccount;IP Address\r\nann; 10.0.0.1 \r\n;\r\nBob, Ltd;2001:DB8::/48".into(),
        encode_utf16("Network\tUser-Name\r\n10.0.0.1/32\tann\r\n10.0.0.1\tann\r\n2001:db8::/48\tBob, Ltd\r\n"),
    ] {
        let mut sessions = Sessions::default();
        load_fixed_addresses(write_file(file).path(), &mut sessions).unwrap();
        let subscribers = ["10.0.0.1", "10.0.0.2", "2001:db8::9"]
            .map(|it| lookup_subscriber(&sessions.subscribers(), it, crate::read_clock()));
        assert_eq!(subscribers, ["ann", "-", "Bob, Ltd"]);
    }
}

#[test]
fn ambiguous_fixed_address_is_refused_with_its_line() {
    for (rows, expected) in [
        ("10.0.0.1,ann\n10.0.0.1/32,bob", "line 3: line 2 gives 10.0.0.1/32 to another subscriber"),
        ("10.0.0.1/24,ann", "line 2: 10.0.0.1/24 has host bits set"),
        ("10.0.0,ann", "line 2: \"10.0.0\" is not an address"),
        ("0.0.0.0/0,ann", "line 2: no one subscriber can hold"),
        ("10.0.0.1,ann,4917012.0", "line 2: the MSISDN"),
        ("10.0.0.1,#N/A", "line 2: #N/A is a spreadsheet's error"),
        ("10.0.0.1,\"ann\n10.0.0.2,bob\"", "has a line break"),
        ("10.0.0.1,", "line 2: 10.0.0.1 has no subscriber"),
        ("10.0.0.1,2.62011E+14", "line 2: a spreadsheet has rounded"),
    ] {
        assert_error_contains(
            load_fixed_addresses(
                write_file(format!("address,subscriber,msisdn\n{rows}")).path(),
                &mut Sessions::default(),
            ),
            expected,
        );
    }
}

#[test]
fn port_ranges_and_deterministic_nat_give_each_port_its_subscriber() {
    let file = write_file(
        "Address;Ports;Protocol;Subscriber;Inside address;Block size\n\
         203.0.113.1;1024 – 2047;TCP;ann;;\n\
         203.0.113.1:1024-2047;;udp;bob;;\n\
         203.0.113.1;3000;;;100.64.0.3;\n\
         203.0.113.8-203.0.113.9;1024-65535;;;100.64.0.1-100.64.0.4;30000\n\
         100.64.0.2;;;cat;;\n100.64.0.3;;;dan;;\n",
    );
    let mut sessions = Sessions::default();
    load_fixed_addresses(file.path(), &mut sessions).unwrap();
    let (subscribers, time) = (sessions.subscribers(), crate::read_clock());
    let view = subscribers.view();
    for (host, port, protocol, expected) in [
        (1, 1024, 6, Some("ann")),
        (1, 2047, 17, Some("bob")),
        (1, 2048, 6, None),
        (1, 3000, 6, Some("dan")),
        (8, 31_023, 6, None),
        (8, 31_024, 6, Some("cat")),
        (8, 61_024, 6, None),
        (9, 1024, 17, Some("dan")),
    ] {
        let client = tapline_net::Endpoint { ip: [203, 0, 113, host].into(), port: Some(port) };
        let endpoints = tapline_net::Endpoints { client, server: client, protocol };
        let mut record = tapline_record::Record::new(tapline_record::RecordType::Flow, time);
        view.attribute(&endpoints, Default::default(), time).session.inspect(|session| session.fill(&mut record));
        assert_eq!(record.subscriber, expected, "{host}:{port}");
    }
}

#[test]
fn ambiguous_port_range_is_refused_with_its_line() {
    for (rows, expected) in [
        ("203.0.113.1,1-100,ann,,\n203.0.113.1,100-200,bob,,", "line 3: line 2 has some of the ports"),
        ("203.0.113.1,200-100,ann,,", "is not a range of ports"),
        ("203.0.113.0/24,1-100,ann,,", "must be on one IPv4 address"),
        ("203.0.113.1,1024-65535,,100.64.0.0/28,4032", "such as 100.64.0.0-100.64.0.15"),
        ("203.0.113.1,1024-65535,,100.64.0.1-100.64.0.14,", "needs block_size"),
        ("203.0.113.1,1024-65535,,100.64.0.1-100.64.0.17,4032", "16 blocks of 4032 ports for 17"),
        ("203.0.113.1,,,100.64.0.1,", "has no ports"),
    ] {
        let file = write_file(format!("address,ports,subscriber,inside_address,block_size\n{rows}"));
        assert_error_contains(load_fixed_addresses(file.path(), &mut Sessions::default()), expected);
    }
}

#[test]
fn secrets_are_read_and_never_quoted() {
    for (file, answers_others) in [
        (format!("{SECRET}\n").into_bytes(), true),
        (format!("# BNGs\n192.0.2.0/24  {SECRET}\n\n198.51.100.0/24 another one\n").into_bytes(), false),
        (encode_utf16(&format!("192.0.2.1\t\"{SECRET}\"\r\n")), false),
    ] {
        let secrets = Some(load_secrets(write_file(file).path()).unwrap());
        let mut sessions = Sessions::new(Settings { secrets, ..Settings::default() });
        let request = Accounting::start("ann", "10.0.0.1").request(1);
        let mut answers =
            |client: &str| sessions.serve(client.parse().unwrap(), &request, crate::read_clock(), &mut |_| {}).is_ok();
        assert_eq!([answers("192.0.2.1"), answers("198.51.100.1")], [true, answers_others]);
    }
    for file in ["", "192.0.2.0/24\n", "192.0.2.1/24 hush", "192.0.2.0/24,hush", "hush\nhush", "::1 hush\n::1 hush2"] {
        let message = load_secrets(write_file(file).path()).err().expect(file).to_string();
        assert!(message.contains(", line ") && !message.contains("hush"), "{message}");
    }
}

#[test]
fn only_the_open_rows_of_radacct_are_seeded_and_the_newest_wins() {
    let file = write_file(
        "acctsessionid\tusername\tnasipaddress\tacctstarttime\tacctupdatetime\tacctstoptime\tframedipaddress\tdelegatedipv6prefix\n\
         2\tbob\t192.0.2.1\t2023-11-14 22:00:00+00\t\\N\tNULL\t10.0.0.1\t2001:db8::/56\n\
         1\tann\t192.0.2.1\t2023-11-14 21:00:00+00\t2023-11-14 22:10:00+00\t0000-00-00 00:00:00\t10.0.0.1\t\n\
         3\tcat\t192.0.2.1\t2023-11-14 21:00:00+00\tNULL\t2023-11-14 21:30:00+00\t10.0.0.3\t\n",
    );
    let mut sessions = Sessions::default();
    Radacct::load(file.path()).unwrap().apply(&mut sessions);
    let time = Timestamp::from_secs(1_700_000_000);
    let subscribers =
        ["10.0.0.1", "2001:db8::1", "10.0.0.3"].map(|it| lookup_subscriber(&sessions.subscribers(), it, time));
    assert_eq!(subscribers, ["bob", "bob", "-"]);
}

#[test]
fn time_in_radacct_is_read_unless_it_is_ambiguous() {
    let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(1));
    for text in [
        "2023-11-14 23:13:00",
        "2023-11-14T22:13:00Z",
        "2023-11-14 22:13:00.000+00",
        "2023/11/14 23:13",
        "14.11.2023 23:13",
        "14/11/2023 23:13:00",
        "11/14/2023 11:13 PM",
        "1699999980",
    ] {
        assert_eq!(radacct::parse_time(text, &zone), Ok(Timestamp::from_secs(1_699_999_980)), "{text}");
    }
    for text in ["01/02/2023 10:00", "2023-11-14", "14.11.23 23:13", "45244.9", "soon"] {
        assert!(radacct::parse_time(text, &zone).is_err(), "{text}");
    }
    let file =
        write_file("acctsessionid,username,nasipaddress,acctstarttime,framedipaddress\n1,a,::1,9000-01-01 00:00:00,");
    assert_error_contains(Radacct::load(file.path()), "line 2: 9000-01-01 00:00:00 is in the future");
}
