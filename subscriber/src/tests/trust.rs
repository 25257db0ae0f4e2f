use tapline_bench::message::radius::{SECRET, response};

use super::mobile::{PGW, SGW, build_handset};
use super::*;

fn create_with_secrets(entries: &[(&str, &str)]) -> Fixture {
    let mut secrets = Secrets::default();
    entries.iter().for_each(|(network, secret)| assert!(secrets.insert(network.parse().unwrap(), secret.as_bytes())));
    Fixture::new(Settings { secrets: Some(secrets), ..Settings::default() })
}

#[test]
fn signalling_from_a_subscriber_is_ignored_and_counted() {
    let mut table = Fixture::default();
    table.receive(0, Accounting::start("ann", "10.0.0.1"));
    let (forged, [create, _]) =
        (Accounting::start("bob", "10.0.0.1").request(1), build_handset(1, "internet").create(1));
    let plain = build_datagram(to_time(1), NAS, AAA, &forged);
    table.observe(&Datagram { is_in_access_link: true, ..plain });
    table.observe(&Datagram { tunnels: &[build_header("10.0.0.1", "192.0.2.9", None)], ..plain });
    table.observe(&build_datagram(to_time(1), "10.0.0.1:5000", AAA, &forged));
    table.observe(&build_datagram(to_time(1), "10.0.0.1:2123", PGW, &create));
    assert_eq!(
        (table.lookup_subscriber("10.0.0.1", 2), table.sessions.counts().messages[Outcome::FromSubscriber]),
        ("ann".into(), 4)
    );
}

#[test]
fn only_trusted_networks_are_accepted() {
    let trust = Trust::Networks(vec!["192.0.2.0/29".parse().unwrap()]);
    let mut table = Fixture::new(Settings { trust, ..Settings::default() });
    assert_eq!(table.receive(0, Accounting::start("ann", "10.0.0.1")), Outcome::Applied);
    let (stop, [create, _]) = (Accounting::stop("ann").request(1), build_handset(1, "internet").create(1));
    assert_eq!(table.observe(&build_datagram(to_time(1), "192.0.2.8:5000", AAA, &stop)), Outcome::Untrusted);
    assert_eq!(table.observe(&build_datagram(to_time(1), SGW, PGW, &create)), Outcome::Untrusted);
    assert_eq!(
        table.observe(&build_datagram(to_time(1), "192.0.2.99:1", AAA, b"\x17another protocol")),
        Outcome::Irrelevant
    );
    assert_eq!(table.sessions.untrusted_senders(), [parse_ip("192.0.2.8"), parse_ip("192.0.2.10")]);
}

#[test]
fn longest_network_secret_must_have_signed_the_request() {
    let mut table = create_with_secrets(&[("192.0.2.0/24", "another"), ("192.0.2.0/30", SECRET)]);
    let request = Accounting::start("ann", "10.0.0.1").request(1);
    let outcomes = ["192.0.2.9:1", "198.51.100.1:1", NAS]
        .map(|from| table.observe(&build_datagram(to_time(0), from, AAA, &request)));
    assert_eq!(outcomes, [Outcome::BadAuthenticator, Outcome::BadAuthenticator, Outcome::Applied]);
}

#[test]
fn server_answers_what_it_has_recorded() {
    let mut table = create_with_secrets(&[("192.0.2.0/24", SECRET)]);
    let mut serve = |client, request: &[u8]| table.sessions.serve(parse_ip(client), request, to_time(0), &mut |_| {});
    let request = Accounting::start("ann", "10.0.0.1").request(9);
    assert_eq!(
        [serve("192.0.2.1", &request), serve("192.0.2.1", &request)],
        [0, 1].map(|_| Ok(ServerResponse::Accounting(response(&request))))
    );
    assert_eq!(serve("198.51.100.1", &request), Err(Outcome::Untrusted));
    assert_eq!(serve("192.0.2.1", &request[..30]), Err(Outcome::Malformed));
    let proxied = Accounting::stop("ann").attribute(33, "one").attribute(33, "two").request(10);
    let Ok(ServerResponse::Accounting(response)) = serve("192.0.2.1", &proxied) else { panic!("no response") };
    assert_eq!(response[20..], *b"\x21\x05one\x21\x05two");
}

#[test]
fn overlapping_address_space_does_not_silence_a_nas() {
    let route = |network| Accounting::start("branch", "172.16.0.2").attribute(22, network);
    for (trusted, covering, is_nas_first, expected) in [
        ("10.1.1.1/32", Accounting::start("eve", "10.1.1.1"), false, Outcome::Applied),
        ("10.1.1.0/24", route("10.0.0.0/8"), false, Outcome::Applied),
        ("10.0.0.0/8", add_vrf(route("10.1.0.0/16"), "customer"), false, Outcome::Applied),
        ("10.1.1.0/24", add_vrf(Accounting::start("eve", "10.1.1.1"), "customer"), false, Outcome::Applied),
        ("10.0.0.0/8", Accounting::start("eve", "10.1.1.1"), true, Outcome::Applied),
        ("10.0.0.0/8", Accounting::start("eve", "10.1.1.1"), false, Outcome::FromSubscriber),
        ("10.0.0.0/8", route("10.1.0.0/16"), false, Outcome::FromSubscriber),
    ] {
        let trust = Trust::Networks(vec![trusted.parse().unwrap(), "192.0.2.1/32".parse().unwrap()]);
        let mut table = Fixture::new(Settings { trust, ..Settings::default() });
        if is_nas_first {
            table.receive_from(0, "10.1.1.1", Accounting::start("ann", "100.64.0.1"));
        }
        table.receive(1, covering.clone());
        assert_eq!(
            table.receive_from(2, "10.1.1.1", Accounting::start("bob", "100.64.0.2")),
            expected,
            "{trusted} {covering:?}"
        );
    }
}

#[test]
fn status_server_needs_a_valid_message_authenticator() {
    // The request of RFC 5997 section 6.2.
    let request = 0x925f_6b66_dd5f_ed57_1fcb_1db7_ad38_8260_u128.to_be_bytes();
    let signature = 0xe8d6_eabd_a910_875c_d91f_dade_2636_7858_u128.to_be_bytes();
    let mut request = [&[0x0c, 0xb3, 0, 0x26][..], &request, &[80, 18], &signature].concat();
    let mut table = create_with_secrets(&[("192.0.2.0/24", "xyzzy5461")]);
    let mut serve = |request: &[u8]| table.sessions.serve(parse_ip("192.0.2.1"), request, to_time(0), &mut |_| {});
    let Ok(ServerResponse::Status(response)) = serve(&request) else { panic!("no response") };
    assert_eq!(response[..4], [5, 0xb3, 0, 20]);
    request[30] ^= 1;
    assert_eq!(serve(&request), Err(Outcome::BadAuthenticator));
    assert_eq!(serve(&[&[0x0c, 0xb3, 0, 20][..], &[0; 16]].concat()), Err(Outcome::BadAuthenticator));
}
