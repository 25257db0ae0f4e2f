use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use tapline_record::{Field, List, Record, RecordType, Timestamp, Value};

use super::networks::Networks;
use super::patterns::{Pattern, Patterns};
use super::*;
use tapline_net::Side;

const TABLES: [(&str, &str); 8] = [
    (
        "services.csv",
        "Host Suffix;Service\r\n*.Example.com.;Shop\r\nvideo.example.com;TV\r\ngoogle.com;Ours\r\ncdn*.test;CDN\r\n",
    ),
    ("terminals.csv", "tac,user_agent,terminal\n1234500,,Old\u{a0}phone\n,Android*Pixel,Pixel\n,android,Android\n"),
    (
        "regions.csv",
        "cell,nas,network,region\n262-01-7-*,,,Coast\n,BNG-1,,City\n,,10.0.0.0/8,Land\n,,10.1.0.0/16,Hill\n",
    ),
    ("twice.csv", "host,service\na.test,A\n\nA.test,B\n"),
    ("url.csv", "host,service\nhttps://a.test/,A\n"),
    ("blank.csv", "host,service\na.test,\n"),
    ("tac.csv", "tac,terminal\n3.53E+07,A\n"),
    ("net.csv", "network,region\n10.0.0.0/33,A\n"),
];

fn parse(text: &str) -> Result<Rules, RulesError> {
    let load = |name: &str| TABLES.iter().find(|table| table.0 == name).map(|table| table.1.into());
    Rules::parse("rules.toml", text.as_bytes(), |name| load(name).ok_or(std::io::ErrorKind::NotFound.into()))
}

fn create_policy(text: &str) -> Policy {
    Policy::new(Arc::new(parse(text).unwrap()))
}

fn create_pseudonym_policy(secret: &str) -> Policy {
    let mut rules = Rules::default();
    rules.pseudonymize(PseudonymKey::new(secret.as_bytes()).unwrap());
    Policy::new(Arc::new(rules))
}

fn parse_ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A record from 10.1.2.3 to 198.51.100.7, port 80.
fn create_record<'a>(record_type: RecordType, texts: &[(Field, &'a str)]) -> Record<'a> {
    let mut record = Record::new(record_type, Timestamp::from_secs(7200));
    (record.client_ip, record.server_ip, record.server_port) =
        (Some(parse_ip("10.1.2.3")), Some(parse_ip("198.51.100.7")), Some(80));
    for &(field, text) in texts {
        assert!(record.set(field, Value::Text(text)) || record.set(field, Value::List(List::from_lines(text))));
    }
    record
}

fn create_http_record<'a>(texts: &[(Field, &'a str)]) -> Record<'a> {
    create_record(RecordType::Http, texts)
}

/// Sessions hold 10.9.9.9 and 2001:db8::9.
fn apply<'a>(policy: &'a mut Policy, mut record: Record<'a>) -> Result<Record<'a>, FilterCause> {
    policy
        .apply(&mut record, None, |address| [parse_ip("10.9.9.9"), parse_ip("2001:db8::9")].contains(&address))
        .map(|()| record)
}

fn is_dropped(policy: &mut Policy, field: Field, text: &str) -> bool {
    apply(policy, create_http_record(&[(field, text)])).is_err()
}

/// A seeded source of numbers below a limit.
fn create_rng() -> impl FnMut(usize) -> usize {
    let mut state = 1u64;
    move |limit| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    }
}

fn generate_text(random: &mut impl FnMut(usize) -> usize, pieces: &[&str], max_count: usize) -> String {
    (0..random(max_count + 1)).map(|_| pieces[random(pieces.len())]).collect()
}

#[test]
fn media_is_detected_by_extension_or_content_type_in_any_case() {
    let policy = &mut create_policy("");
    for path in ["/a.JPG", ".js", "/static/fonts/v1.2/sans.min.woff2", "/live/index.M3U8", "/é.css"] {
        assert_eq!(apply(policy, create_http_record(&[(Field::Path, path)])), Err(FilterCause::Media), "{path}");
    }
    for path in ["/", "", "/js", "/a.jpg/", "/a.js/index", "/a.json", "/a.jsp", "/a.png.html", "/a.", "/a.mp\u{14}"] {
        assert!(!is_dropped(policy, Field::Path, path), "{path}");
    }
    for _cached in 0..2 {
        for value in ["Image/PNG", "text/css ; charset=utf-8", "application/x-mpegURL", "application/font-woff"] {
            assert!(is_dropped(policy, Field::ContentType, value), "{value}");
        }
        for value in ["", "text/html; x=image/png", "application/json", "text/csv", "application/octet-stream"] {
            assert!(!is_dropped(policy, Field::ContentType, value), "{value}");
        }
    }
}

#[test]
fn the_media_lists_can_be_changed_or_turned_off() {
    let changed = &mut create_policy(
        "[media]\nadd_extensions = ['*.APK']\nremove_extensions = 'js'\n\
         content_types = ['image/*']\nremove_content_types = ['image/svg+xml']",
    );
    assert_eq!(["/a.apk", "/a.png", "/a.js"].map(|path| is_dropped(changed, Field::Path, path)), [true, true, false]);
    let types = ["image/png", "image/svg+xml", "text/css"];
    assert_eq!(types.map(|value| is_dropped(changed, Field::ContentType, value)), [true, false, false]);

    let mut rules = Rules::default();
    rules.disable_media_filter();
    assert!(!is_dropped(&mut Policy::new(Arc::new(rules)), Field::Path, "/a.png"));
}

#[test]
fn the_domain_is_the_registrable_part_of_a_name() {
    let policy = &mut create_policy("");
    let long = format!("{}.example.org", "a".repeat(60));
    for (host, domain) in [
        ("www.example.co.uk", Some("example.co.uk")),
        ("a.b.github.io", Some("b.github.io")),
        ("a.b.xn--55qx5d.cn", Some("b.xn--55qx5d.cn")),
        ("a.www.ck", Some("www.ck")),
        ("a.printer.lan", Some("printer.lan")),
        (&long, Some("example.org")),
        ("co.uk", None),
        ("localhost", None),
        (".", None),
        ("a..com", None),
        ("192.0.2.1", None),
        ("::ffff:192.0.2.1", None),
    ] {
        for _cached in 0..2 {
            assert_eq!(
                apply(policy, create_record(RecordType::Tls, &[(Field::Host, host)])).unwrap().domain,
                domain,
                "{host}"
            );
        }
    }
}

#[test]
fn a_service_is_the_longest_suffix_in_the_first_table_that_has_one() {
    let service = |rules, host| {
        apply(&mut create_policy(rules), create_http_record(&[(Field::Host, host)])).unwrap().service.map(String::from)
    };
    let own = "tables.service = 'services.csv'";
    for (rules, host, expected) in [
        (own, "example.com", Some("Shop")),
        (own, "a.video.example.com", Some("TV")),
        (own, "badexample.com", None),
        (own, "cdn7.test", Some("CDN")),
        (own, "mail.google.com", Some("Ours")),
        (own, "r1.googlevideo.com", Some("YouTube")),
        ("", "mail.google.com", Some("Gmail")),
        ("tables.starter_services = false", "mail.google.com", None),
    ] {
        assert_eq!(service(rules, host).as_deref(), expected, "{host}");
    }
}

#[test]
fn terminal_and_region_come_from_the_key_with_the_highest_precedence() {
    let policy = &mut create_policy("[tables]\nterminal = 'terminals.csv'\nregion = ['regions.csv']");
    let pixel = (Field::UserAgent, "Mozilla/5.0 (Linux; Android 15; Pixel 9)");
    let nas = (Field::Nas, "bng-1");
    for (texts, terminal, region) in [
        (&[pixel, nas, (Field::Imei, "012345006789012"), (Field::Cell, "262-01-7-9")][..], Some("Old phone"), "Coast"),
        (&[pixel, nas, (Field::Imei, "35"), (Field::Cell, "262-01-8-9")], Some("Pixel"), "City"),
        (&[(Field::UserAgent, "Pixel on Android")], Some("Android"), "Hill"),
        (&[(Field::UserAgent, "curl")], None, "Hill"),
    ] {
        let record = apply(policy, create_http_record(texts)).unwrap();
        assert_eq!((record.terminal, record.region), (terminal, Some(region)));
    }

    let mut inbound = Record { server_ip: Some(parse_ip("10.2.0.1")), ..create_http_record(&[]) };
    policy.apply(&mut inbound, Some(Side::Server), |_| false).unwrap();
    assert_eq!(inbound.region, Some("Land"));
    let session = Record {
        client_ip: None,
        ..create_record(RecordType::Session, &[(Field::Addresses, "::1\n10.1.0.9:1024-2047")])
    };
    assert_eq!(apply(policy, session).unwrap().region, Some("Hill"));
}

#[test]
fn a_condition_can_be_set_on_any_field() {
    let mut sample =
        create_http_record(&[(Field::Host, "a.youtube.com"), (Field::Nas, "2001:db8::1"), (Field::Alpn, "h3\nh2")]);
    sample.response_bytes = Some(5000);
    for (matching, other) in [
        ("type = ['dns', 'HTTP']", "type = 'dns'"),
        ("time = '02:00-02:01'", "time = '01:00-02:00'"),
        ("time = '22:00-6:00'", "time = '22:00-00:00'"),
        ("client_ip = '10.0.0.0/8'", "client_ip = ['10.1.2.4', '::/0']"),
        ("server_port = 80", "server_port = '81-90'"),
        ("response_bytes = '5000-'", "response_bytes = '0-4999'"),
        ("host = '*.YouTube.com.'", "host = 'youtube.com'"),
        ("service = 'youtube'\ndomain = 'you*.com'", "service = 'youtube'\ndomain = '*.org'"),
        ("nas = '2001:DB8:0::1'", "nas = '10.0.0.0/8'"),
        ("alpn = 'h2'", "alpn = 'h'"),
        ("subscriber = ''", "subscriber = '*'"),
        ("ech = false", "ech = true"),
    ] {
        for (condition, expected) in [(matching, Some(FilterCause::Rule)), (other, None)] {
            let policy = &mut create_policy(&format!("[[rule]]\naction = 'drop'\n{condition}"));
            assert_eq!(apply(policy, sample.clone()).err(), expected, "{condition}");
        }
    }
}

#[test]
fn the_first_rule_that_applies_decides_and_health_is_dropped_only_by_name() {
    let only_alice = &mut create_policy("[[rule]]\naction = 'keep'\nsubscriber = 'alice'\n[[rule]]\naction = 'drop'");
    assert_eq!(["alice", "bob"].map(|name| is_dropped(only_alice, Field::Subscriber, name)), [false, true]);
    assert!(apply(only_alice, create_record(RecordType::Health, &[])).is_ok());
    assert!(
        apply(&mut create_policy("[[rule]]\naction = 'drop'\ntype = 'health'"), create_record(RecordType::Health, &[]))
            .is_err()
    );
}

#[test]
fn the_exported_fields_can_be_chosen() {
    let sample = create_http_record(&[(Field::Host, "www.a.test"), (Field::Path, "/"), (Field::Probe, "p1")]);
    let mut expected =
        Record { domain: Some("a.test"), probe: Some("p1"), ..Record::new(RecordType::Http, sample.time) };
    assert_eq!(apply(&mut create_policy("fields.only = ['domain']"), sample.clone()).as_ref(), Ok(&expected));
    expected = Record { domain: Some("a.test"), host: None, client_ip: None, ..sample.clone() };
    assert_eq!(apply(&mut create_policy("fields.omit = ['host', 'Client_IP']"), sample), Ok(expected));
}

#[test]
fn a_wildcard_selects_every_field_that_it_matches() {
    let sample = Record { packets_up: Some(1), packets_down: Some(2), bytes_up: Some(3), ..create_http_record(&[]) };
    let expected = Record { packets_up: None, packets_down: None, ..sample.clone() };
    assert_eq!(apply(&mut create_policy("fields.omit = ['Packets_*', 't*e']"), sample.clone()), Ok(expected));
    let expected = Record { packets_up: Some(1), bytes_up: Some(3), ..Record::new(RecordType::Http, sample.time) };
    assert_eq!(apply(&mut create_policy("fields.only = '*_up'"), sample), Ok(expected));
    assert!(parse("fields.omit = 'pakets_*'").err().unwrap().to_string().contains("\"pakets_*\" is not a field"));
}

#[test]
fn an_error_names_its_file_and_line() {
    for (text, message) in [
        ("\u{feff}\r\n[medias]", "rules.toml, line 2: \"medias\" is not one of media, rule, fields, tables"),
        ("\n\nfields.only = [host]", "rules.toml, line 3: "),
        ("[media]\nextensions = [\n'a',\n'tar.gz']", "rules.toml, line 4: \"tar.gz\" is not an extension"),
        ("[media]\ncontent_types = 'image'", "rules.toml, line 2: \"image\" is not a content type"),
        ("\n[[rule]]\nhost = 'a'", "rules.toml, line 2: this rule needs action"),
        ("[[rule]]\naction = 'keep'\nhost = 'a'", "rules.toml, line 1: a keep rule does nothing"),
        ("[[rule]]\naction = 'drop'\nhots = 'a'", "rules.toml, line 3: \"hots\" is not a field"),
        ("[[rule]]\naction = 'drop'\nclient_ip = '10.*'", "rules.toml, line 3: client_ip cannot be \"10.*\""),
        ("[[rule]]\naction = 'drop'\nstatus = '500-400'", "rules.toml, line 3: status cannot be"),
        ("fields.omit = 'time'", "rules.toml, line 1: time cannot be omitted"),
        ("\ntables.region = 'none.csv'", "rules.toml, line 2: cannot read none.csv"),
        ("tables.region = 'tac.csv'", "tac.csv, line 1: no header row"),
        ("tables.service = 'twice.csv'", "twice.csv, line 4: \"A.test\" is \"B\" here and \"A\" above"),
        ("tables.service = 'blank.csv'", "blank.csv, line 1: no row has both a key and a service"),
        ("tables.service = 'url.csv'", "url.csv, line 2: \"https://a.test/\" is not a host name"),
        ("tables.terminal = 'tac.csv'", "tac.csv, line 2: \"3.53E+07\" is not a TAC"),
        ("tables.region = 'net.csv'", "net.csv, line 2: \"10.0.0.0/33\" is not a network"),
    ] {
        let error = parse(text).err().expect(text).to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn networks_match_a_linear_search() {
    let random = &mut create_rng();
    let address = |bits: usize| IpAddr::from([[0, 255][bits >> 8], 255, 255, bits as u8]);
    for max_count in [12, 40, 1000].repeat(10) {
        let lengths = [0, 1, 8, 24, 25, 26, 27, 28, 30, 32];
        let set: std::collections::BTreeSet<_> = (0..random(max_count))
            .map(|_| IpNet::new(address(random(512)), lengths[random(10)]).unwrap().trunc())
            .collect();
        let networks = Networks::new(set.iter().copied().zip(0..));
        for address in (0..512).map(address) {
            let covering = set.iter().zip(0..).filter(|(network, _)| network.contains(&address));
            assert_eq!(networks.get(address), covering.max_by_key(|(net, _)| net.prefix_len()).map(|(_, value)| value));
        }
    }
}

fn matches_recursively(pattern: &[u8], text: &[u8]) -> bool {
    match pattern {
        [] => text.is_empty(),
        [b'*', rest @ ..] => (0..=text.len()).any(|skip| matches_recursively(rest, &text[skip..])),
        [byte, rest @ ..] => text.first() == Some(byte) && matches_recursively(rest, &text[1..]),
    }
}

#[test]
fn patterns_match_a_linear_search() {
    let random = &mut create_rng();
    for count in [2, 12].repeat(100) {
        let mut pattern = || {
            format!(
                "{}*{}",
                generate_text(random, &["a", "b", "abab", "*"], 4),
                generate_text(random, &["a", "b", "abab"], 3)
            )
        };
        let list: Vec<_> = (0..count).map(|value| (pattern(), value)).collect();
        let patterns = Patterns::new(list.iter().map(|(text, value)| Pattern::new(text, *value).unwrap()).collect());
        for text in (0..30).map(|_| generate_text(random, &["a", "b", "c", "abab"], 8)) {
            let first = list.iter().find(|(pattern, _)| matches_recursively(pattern.as_bytes(), text.as_bytes()));
            assert_eq!(patterns.get(&text), first.map(|&(_, value)| value), "{text} in {list:?}");
        }
    }
}

mod filter;
mod pseudonyms;
mod services;
mod unconfirmed;
