use super::*;

pub(super) const SECRET: &str = "000102030405060708090a0b0c0d0e0f";
const ALICE: [(Field, &str); 4] = [
    (Field::Subscriber, "alice@isp.test"),
    (Field::Msisdn, "447700900123"),
    (Field::Imsi, "001010123456789"),
    (Field::Imei, "3533251012345601"),
];

fn get_pseudonyms(secret: &str) -> (String, String) {
    let policy = &mut create_pseudonym_policy(secret);
    let record = apply(policy, create_http_record(&ALICE)).unwrap();
    (record.subscriber.unwrap().into(), record.client_ip.unwrap().to_string())
}

#[test]
fn a_pseudonym_depends_on_the_key_and_the_value_alone() {
    // Computed with `openssl dgst -sha256` and `openssl mac SIPHASH`.
    let known = ("743bf2335ea4e212dcec383b".into(), "2001:20:d92c:a822:c2a7:c611:4124:a5d5".into());
    assert_eq!(get_pseudonyms(SECRET), known);
    assert_eq!(get_pseudonyms(&format!("\u{feff}{SECRET}\r\n")), known);
    let other = get_pseudonyms("another key, long enough");
    assert!(other.0 != known.0 && other.1 != known.1);
    assert!(PseudonymKey::new(b"   short           \n").is_err());
}

#[test]
fn no_identity_is_left_in_any_field() {
    let policy = &mut create_pseudonym_policy(SECRET);
    let reverse_v6 = format!("9.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(23));
    for (field, text, secret) in [
        (Field::Host, "10.1.2.3", "10.1.2.3"),
        (Field::Host, "2001:db8::9", "db8"),
        (Field::Host, "3.2.1.10.in-addr.arpa", "10.in-addr"),
        (Field::Host, &reverse_v6, "8.b.d"),
        (Field::Host, "ip10-1-2-3.test", "10-1-2-3"),
        (Field::Referer, "http://[2001:db8::9]:8080/", "db8"),
        (Field::Referer, "http://10.9.9.9:8080/", "10.9.9.9"),
        (Field::Path, "/users/alice@isp.test/inbox", "alice"),
        (Field::Path, "/%e9/Alice%40ISP.test/%", "lice"),
        (Field::Query, "?next=%2Fu%2Falice%40isp.test&ip=%2010.1.2.3", "alice"),
        (Field::Query, "?ip=2001%3Adb8%3A%3A9", "db8"),
        (Field::Path, "/v1.10.1.2.3/07700900123", "7700"),
        (Field::Query, "?imsi=001010123456789&ip=10.1.2.3", "123456789"),
        (Field::UserAgent, "Phone/1.0 SN353325101234567", "35332510"),
        (Field::Answers, "dsl-010-001-002-003.isp.test\n10.9.9.9", "001-002"),
        (Field::SessionId, "bng1-0042", "0042"),
        (Field::Addresses, "10.1.2.3\n2001:db8:7::/48\n192.0.2.1:1024-2047", "db8"),
    ] {
        let mut record = create_http_record(&ALICE);
        record.set(field, create_http_record(&[(field, text)]).get(field).unwrap());
        let exported = format!("{:?}", apply(policy, record).unwrap());
        for secret in ALICE.map(|(_, identity)| identity).into_iter().chain([secret, "10.1.2.3", "10.9.9.9", "192.0.2"])
        {
            assert!(!exported.contains(secret), "{secret} in {exported}");
        }
    }
}

#[test]
fn identifiers_in_a_core_request_are_replaced_without_a_subscriber() {
    let policy = &mut create_pseudonym_policy(SECRET);
    let pseudonym = apply(policy, create_http_record(&ALICE)).unwrap().imsi.unwrap().to_owned();
    let mut export_path =
        |path: &str| apply(policy, create_http_record(&[(Field::Path, path)])).unwrap().path.unwrap().to_owned();
    assert_eq!(
        export_path("/nudm-sdm/v2/imsi-001010123456789/sm-data"),
        format!("/nudm-sdm/v2/imsi-{pseudonym}/sm-data")
    );
    for path in [
        "/msisdn-447700123456",
        "/imeisv-3533251234560001",
        "/nai-123456%40isp.test",
        "/suci-0-001-01-0-0-0-0123456789/x",
    ] {
        assert!(!export_path(path).contains("123456"), "{path}");
    }
    assert_eq!(export_path("/chennai-600001/nai-harn/imsi-12"), "/chennai-600001/nai-harn/imsi-12");
}

#[test]
fn text_without_identifiers_is_unchanged() {
    let texts = [
        (Field::Subscriber, "alice1"),
        (Field::Host, "198.51.100.7"),
        (Field::Path, "/alice12/110.1.2.3/10.1.2.30"),
        (Field::UserAgent, "Browser/10.1.2.3"),
        (Field::Answers, "a.test\n192.0.2.1"),
    ];
    let policy = &mut create_pseudonym_policy(SECRET);
    let exported = apply(policy, create_http_record(&texts)).unwrap();
    assert_eq!(
        exported,
        Record { subscriber: exported.subscriber, client_ip: exported.client_ip, ..create_http_record(&texts) }
    );
}

#[test]
fn an_address_has_the_same_pseudonym_in_every_field() {
    let pseudonym = get_pseudonyms(SECRET).1;
    let policy = &mut create_pseudonym_policy(SECRET);
    let session = apply(policy, create_record(RecordType::Session, &[(Field::Addresses, "10.1.2.3")])).unwrap();
    assert_eq!(session.addresses, Some(List::from_lines(&pseudonym)));

    let outsider = Some(parse_ip("203.0.113.1"));
    let mut inbound = Record {
        client_ip: outsider,
        server_ip: Some(parse_ip("10.1.2.3")),
        ..create_http_record(&[(Field::Host, "10.1.2.3")])
    };
    policy.apply(&mut inbound, Some(Side::Server), |_| false).unwrap();
    assert_eq!(
        (inbound.client_ip, inbound.server_ip, inbound.host),
        (outsider, Some(parse_ip(&pseudonym)), Some(&*pseudonym))
    );
}

#[test]
fn both_ends_are_hidden_between_two_subscribers() {
    let policy = &mut create_pseudonym_policy(SECRET);
    let exported = apply(policy, Record { server_ip: Some(parse_ip("10.9.9.9")), ..create_http_record(&[]) }).unwrap();
    let pseudonyms: IpNet = "2001:20::/32".parse().unwrap();
    assert!([exported.client_ip, exported.server_ip].iter().all(|address| pseudonyms.contains(&address.unwrap())));
}

#[test]
fn a_reverse_lookup_of_a_subscriber_address_loses_its_answers() {
    let policy = &mut create_pseudonym_policy(SECRET);
    let lookup =
        create_record(RecordType::Dns, &[(Field::Host, "9.9.9.10.in-addr.arpa"), (Field::Answers, "bob.isp.test")]);
    assert_eq!(apply(policy, lookup).unwrap().answers, None);
}

#[test]
fn random_text_never_retains_an_identifier() {
    let pieces = [
        "%",
        "%c3",
        "%3a",
        ".",
        "-",
        ":",
        "/",
        "//",
        "@",
        "?",
        "[",
        "]",
        "é",
        "1",
        "a",
        "ck",
        "com",
        "10.1.2.3",
        "447700900123",
    ];
    let (policy, random) = (&mut create_pseudonym_policy(SECRET), &mut create_rng());
    for _ in 0..20_000 {
        let text = generate_text(random, &pieces, 8);
        let fields = [Field::Host, Field::Path, Field::Referer, Field::UserAgent, Field::Answers];
        let mut record = create_http_record(&fields.map(|field| (field, text.as_str())));
        record.msisdn = Some("447700900123");
        let exported = apply(policy, record).unwrap();
        assert!(!format!("{exported:?}").contains("447700900123"), "{exported:?}");
    }
}
