//! `service`, `category`, `resolved_host` and the `remote_` fields.

use super::*;

const SERVICES: &str = "\
Service;Category;Host;Network;ASN;Port;Application
Portal;own;portal.test;;;;
Portal calls;calls;portal.test;;;3478-3481;
Cache;;;198.51.100.0/24;;;
IPTV;video;;198.51.100.128/25;;;MPEGTS
Carrier;;;;AS64500;;
Game;gaming;;;64500;27015;
Range;;;;;5000-5999;
Port;;;;;5001;
Tunnel;;;;;;wireguard
Netflix;;;203.0.113.0/28;;;
";

const DATABASE: &str = "\
range_start\trange_end\tAS_number\tcountry_code\tAS_description\r
192.0.2.0\t192.0.2.99\t64500\tDE\tEXAMPLE-A Example, \"A\"\r
192.0.2.100\t192.0.2.199\t0\tNone\tNot routed\r
\r
3221226184\t3221226200\t64501\tUnknown\tEXAMPLE-B\r
2001:db8::\t2001:db8::ffff\t4200000000\tjp\tEXAMPLE-C\r
";

fn create_service_policy(table: &str) -> Result<Policy, RulesError> {
    let mut rules = Rules::parse("rules.toml", b"tables.service = 'own.csv'", |_| Ok(table.into()))?;
    rules.add_asn_database(AsnDatabase::parse_tsv(DATABASE.as_bytes()).unwrap());
    Ok(Policy::new(Arc::new(rules)))
}

fn create_flow<'a>(server: &str, texts: &[(Field, &'a str)]) -> Record<'a> {
    let server: std::net::SocketAddr = server.parse().unwrap();
    Record { server_ip: Some(server.ip()), server_port: Some(server.port()), ..create_record(RecordType::Flow, texts) }
}

#[test]
fn service_matches_by_name_then_network_then_asn_then_port_and_application() {
    use Field::{Application, Host, ResolvedHost};
    let mut policy = create_service_policy(SERVICES).unwrap();
    for (server, texts, expected) in [
        ("198.51.100.1:443", &[(Host, "a.portal.test")][..], "Portal own"),
        ("198.51.100.1:3479", &[(ResolvedHost, "portal.test")], "Portal calls calls"),
        ("198.51.100.1:443", &[(Host, "www.youtube.com")], "YouTube video"),
        ("198.51.100.1:5001", &[(Host, "unknown.test")], "Cache -"),
        ("198.51.100.200:1234", &[], "Cache -"),
        ("198.51.100.200:1234", &[(Application, "mpegts")], "IPTV video"),
        ("192.0.2.1:5001", &[], "Carrier -"),
        ("192.0.2.1:27015", &[], "Game gaming"),
        ("192.0.2.250:27015", &[], "- -"),
        ("192.0.2.250:5001", &[], "Port -"),
        ("192.0.2.250:5002", &[], "Range -"),
        ("192.0.2.250:1", &[(Application, "wireguard")], "Tunnel vpn"),
        ("192.0.2.250:1", &[(Application, "bittorrent")], "- p2p"),
        ("192.0.2.250:1", &[(Application, "zoom")], "Zoom calls"),
        ("203.0.113.1:1", &[], "Netflix video"),
    ] {
        let record = apply(&mut policy, create_flow(server, texts)).unwrap();
        let labels = [record.service, record.category].map(|label| label.unwrap_or("-")).join(" ");
        assert_eq!(labels, expected, "{server} {texts:?}");
    }
    // The server of a DNS query is not what its name refers to.
    let query = create_record(RecordType::Dns, &[(Host, "unknown.test")]);
    assert_eq!(apply(&mut policy, query).unwrap().service, None);
}

#[test]
fn invalid_service_rows_are_reported_with_their_line() {
    for (rows, expected) in [
        ("port,service\n70000,A", "line 2: \"70000\" is not a port"),
        ("asn,service\nASX,A", "line 2: \"ASX\" is not an ASN"),
        ("network,service\n10.0.0.0/33,A", "line 2: \"10.0.0.0/33\" is not a network"),
        ("port,service\n53,A\n53,B", "line 3: \"53\" is \"B\" here and \"A\" above"),
    ] {
        let message = create_service_policy(rows).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn remote_fields_describe_the_end_that_is_not_the_subscribers() {
    let mut policy = create_service_policy(SERVICES).unwrap();
    for (server, expected) in [
        ("192.0.2.0:1", (Some(64500), Some("EXAMPLE-A Example, \"A\""), Some("DE"))),
        ("192.0.2.100:1", (None, None, None)),
        ("192.0.2.216:1", (Some(64501), Some("EXAMPLE-B"), None)),
        ("192.0.2.217:1", (None, None, None)),
        ("[2001:db8::ffff]:1", (Some(4_200_000_000), Some("EXAMPLE-C"), Some("JP"))),
    ] {
        let record = apply(&mut policy, create_flow(server, &[])).unwrap();
        assert_eq!((record.remote_asn, record.remote_network, record.remote_country), expected, "{server}");
    }
    let mut inbound = Record { client_ip: Some(parse_ip("192.0.2.200")), ..create_flow("192.0.2.1:1", &[]) };
    policy.apply(&mut inbound, Some(Side::Server), |_| false).unwrap();
    assert_eq!(inbound.remote_asn, Some(64501));
}

#[test]
fn invalid_database_rows_are_reported_with_their_line() {
    for (text, line) in [
        ("", 1),
        ("192.0.2.0,192.0.2.9,1,DE,A", 1),
        ("192.0.2.0\t192.0.2.9\t1\tDE\tA\n192.0.2.20\t192.0.2.10\t1\tDE\tA", 2),
        ("192.0.2.0\t192.0.2.9\t1\tDE\tA\n\n192.0.2.10\t::1\t1\tDE\tA", 3),
        ("192.0.2.0\t192.0.2.9\t1\tDE\tA\n192.0.2.10\t192.0", 2),
    ] {
        assert_eq!(AsnDatabase::parse_tsv(text.as_bytes()).err().map(|error| error.line), Some(line), "{text:?}");
    }
}

#[test]
fn resolved_host_is_dropped_omitted_and_pseudonymized_like_host() {
    let create_resolved = |name| create_flow("192.0.2.1:1", &[(Field::ResolvedHost, name)]);
    for condition in ["host = '*.corp.example'", "domain = 'corp.example'", "resolved_host = 'a.corp.example.'"] {
        let mut policy = create_policy(&format!("[[rule]]\naction = 'drop'\n{condition}"));
        assert!(apply(&mut policy, create_resolved("a.corp.example")).is_err(), "{condition}");
        assert_eq!(apply(&mut policy, create_resolved("a.example")).unwrap().domain, None);
    }
    assert!(apply(&mut create_policy("[[rule]]\naction = 'drop'\nhost = ''"), create_resolved("a.example")).is_err());
    for rules in ["fields.omit = ['host']", "fields.only = ['service']"] {
        assert_eq!(apply(&mut create_policy(rules), create_resolved("a.example")).unwrap().resolved_host, None);
    }
    let mut policy = create_pseudonym_policy("a key that is long enough");
    let name = apply(&mut policy, create_resolved("10-1-2-3.pool.example")).unwrap().resolved_host.unwrap();
    assert!(name.starts_with("2001:20:") && name.ends_with(".pool.example"), "{name}");
}

#[test]
fn every_starter_row_has_a_category_and_gives_its_own_service() {
    let mut policy = create_policy("");
    for row in include_str!("../services.csv").lines().skip(1) {
        let [service, category, host, ..] = row.split(',').collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert!(!category.is_empty(), "{row}");
        if !host.is_empty() {
            let record = apply(&mut policy, create_http_record(&[(Field::Host, host)])).unwrap();
            assert_eq!((record.service, record.category), (Some(service), Some(category)));
        }
    }
}
