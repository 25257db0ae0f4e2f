//! DHCPv4 and DHCPv6 leases.

use tapline_bench::message::dhcp::{Lease, V4Type, V6Type, encode_v6_option};

use super::*;

const ADDRESS: &str = "100.64.0.9";
const HOST: &str = "2001:db8:100:7::1";
const MAC: &str = "02:01:00:00:00:01";
const SERVER: [&str; 2] = ["192.0.2.67:67", "192.0.2.1:67"];
const RELAY: [&str; 2] = ["192.0.2.1:67", "192.0.2.67:67"];
const CLIENT: [&str; 2] = ["100.64.0.9:68", "192.0.2.67:67"];
const BROADCAST: [&str; 2] = ["0.0.0.0:68", "255.255.255.255:67"];
const V6_CLIENT: [&str; 2] = ["[fe80::c]:546", "[ff02::1:2]:547"];
const V6_SERVER: [&str; 2] = ["[fe80::1]:547", "[fe80::c]:546"];

fn build_direct_lease(client_number: u32) -> Lease {
    Lease { prefix: ("2001:db8:100::".parse().unwrap(), 56), ..Lease::new(client_number, ADDRESS.parse().unwrap()) }
}

fn build_relayed_lease(client_number: u32, line: &str) -> Lease {
    let (circuit_id, remote_id, relay) = ("ge-1".into(), line.into(), [192, 0, 2, 1].into());
    Lease { circuit_id, remote_id, relay, ..build_direct_lease(client_number) }
}

impl Fixture {
    fn receive_bytes(&mut self, seconds: u32, [from, to]: [&str; 2], payload: &[u8]) -> Outcome {
        self.observe(&build_datagram(to_time(seconds), from, to, payload))
    }

    fn receive_v4(&mut self, seconds: u32, ends: [&str; 2], message_type: V4Type, lease: &Lease) -> Outcome {
        self.receive_bytes(seconds, ends, &lease.encode_v4(message_type, seconds))
    }

    fn receive_v6(&mut self, seconds: u32, ends: [&str; 2], message_type: V6Type, lease: &Lease) -> Outcome {
        self.receive_bytes(seconds, ends, &lease.encode_v6(message_type, seconds))
    }

    fn receive_relayed_v6(&mut self, seconds: u32, message_type: V6Type, lease: &Lease) -> Outcome {
        let (relay, server) = ("[2001:db8::1]:547", "[2001:db8::67]:547");
        let ends = if message_type == V6Type::Reply { [server, relay] } else { [relay, server] };
        self.receive_bytes(
            seconds,
            ends,
            &lease.encode_relayed_v6(message_type, seconds, "2001:db8:f::1".parse().unwrap()),
        )
    }
}

#[test]
fn renewal_without_the_relay_keeps_the_line_until_the_lease_expires() {
    let mut table = Fixture::default();
    assert_eq!(table.receive_v4(0, SERVER, V4Type::Offer, &build_relayed_lease(1, "ann")), Outcome::Irrelevant);
    table.receive_v4(10, SERVER, V4Type::Ack, &build_relayed_lease(1, "ann"));
    // The relay's copy, and then a renewal that another server grants for a shorter time.
    assert_eq!(table.receive_v4(10, RELAY, V4Type::Ack, &build_direct_lease(1)), Outcome::Repeated);
    let renewal = Lease { server: [192, 0, 2, 68].into(), lifetime_seconds: 600, ..build_direct_lease(1) };
    table.receive_v4(1800, ["192.0.2.68:67", CLIENT[0]], V4Type::Ack, &renewal);
    assert_eq!(table.lookup_history(ADDRESS, [9, 10, 2399, 2400]), "- ann/ge-1 ann/ge-1 -");
    table.advance_to(2500);
    let events = ["10 start", "1800 update", "2400 timeout"];
    assert_eq!(table.log, events.map(|event| format!("{event} ann/ge-1 {ADDRESS}")));
}

#[test]
fn another_client_or_line_displaces_a_lease() {
    let mut table = Fixture::default();
    table.receive_v4(0, SERVER, V4Type::Ack, &build_relayed_lease(1, "ann"));
    table.receive_v4(10, SERVER, V4Type::Ack, &build_relayed_lease(1, "bob"));
    table.receive_v4(20, SERVER, V4Type::Ack, &build_direct_lease(2));
    assert_eq!(table.lookup_history(ADDRESS, [5, 15, 25]), "ann/ge-1 bob/ge-1 02:01:00:00:00:02");
    assert_eq!(table.sessions.counts().open, 1);
}

#[test]
fn only_its_own_client_releases_or_declines_a_lease() {
    let (own, other_line) = (build_relayed_lease(1, "ann"), build_relayed_lease(1, "bob"));
    let cases = [
        (100, CLIENT, V4Type::Release, build_direct_lease(1), true),
        (100, RELAY, V4Type::Release, own.clone(), true),
        (100, BROADCAST, V4Type::Release, own.clone(), true),
        (100, RELAY, V4Type::Decline, own.clone(), true),
        (2, BROADCAST, V4Type::Decline, build_direct_lease(1), true),
        (100, BROADCAST, V4Type::Decline, build_direct_lease(1), false),
        (2, BROADCAST, V4Type::Release, build_direct_lease(1), false),
        (100, CLIENT, V4Type::Release, build_direct_lease(2), false),
        (100, RELAY, V4Type::Release, other_line.clone(), false),
        (2, BROADCAST, V4Type::Decline, other_line, false),
        (100, ["100.64.0.10:68", CLIENT[1]], V4Type::Release, own.clone(), false),
    ];
    for (index, (seconds, ends, message_type, lease, is_accepted)) in cases.into_iter().enumerate() {
        let mut table = Fixture::default();
        table.receive_v4(0, SERVER, V4Type::Ack, &own);
        table.receive_v4(0, SERVER, V4Type::Ack, &Lease::new(2, [100, 64, 0, 10].into()));
        table.receive_v4(seconds, ends, message_type, &lease);
        assert_eq!(table.lookup_subscriber(ADDRESS, 101), if is_accepted { "-" } else { "ann/ge-1" }, "case {index}");
    }
}

#[test]
fn only_servers_and_relays_need_to_be_trusted() {
    let trust = Trust::Networks(["192.0.2.0/24", "fe80::1/128"].map(|it| it.parse().unwrap()).into());
    let (mut table, lease) = (Fixture::new(Settings { trust, ..Settings::default() }), build_direct_lease(1));
    assert_eq!(table.receive_v4(0, ["192.168.1.1:67", "255.255.255.255:68"], V4Type::Ack, &lease), Outcome::Untrusted);
    assert_eq!(table.receive_v6(0, ["[fe80::d]:547", V6_SERVER[1]], V6Type::Reply, &lease), Outcome::Untrusted);
    table.receive_v4(10, SERVER, V4Type::Ack, &lease);
    table.receive_v6(10, V6_SERVER, V6Type::Reply, &lease);
    table.receive_v4(20, CLIENT, V4Type::Release, &lease);
    assert_eq!(table.receive_v6(20, V6_CLIENT, V6Type::Release, &lease), Outcome::FirstHalf);
    table.receive_v6(20, V6_SERVER, V6Type::Reply, &Lease::new(1, lease.address));
    for address in [ADDRESS, HOST] {
        assert_eq!(table.lookup_history(address, [5, 15, 25]), format!("- {MAC} -"));
    }
}

#[test]
fn server_of_a_subscriber_is_ignored() {
    let (mut table, forged) = (Fixture::default(), build_direct_lease(2));
    table.receive_v4(0, SERVER, V4Type::Ack, &build_direct_lease(1));
    table.receive_v6(0, V6_CLIENT, V6Type::Request, &build_direct_lease(1));
    table.receive_v6(0, V6_SERVER, V6Type::Reply, &build_direct_lease(1));
    assert_eq!(table.receive_v4(1, ["100.64.0.9:67", SERVER[1]], V4Type::Ack, &forged), Outcome::FromSubscriber);
    assert_eq!(
        table.receive_v6(1, ["[fe80::c]:547", "[fe80::d]:546"], V6Type::Reply, &forged),
        Outcome::FromSubscriber
    );
    assert_eq!([ADDRESS, HOST].map(|address| table.lookup_subscriber(address, 2)), [MAC; 2]);
}

#[test]
fn split_and_overloaded_options_are_joined_and_truncated_ones_refused() {
    let (mut table, mut ack) = (Fixture::default(), build_direct_lease(1).encode_v4(V4Type::Ack, 1));
    ack.pop();
    ack.extend([0, 52, 1, 1, 82, 3, 1, 3, 0x00, 255]);
    ack[108..113].copy_from_slice(&[82, 2, 0x04, 0xff, 255]);
    assert_eq!(table.receive_bytes(0, SERVER, &ack[..ack.len() - 2]), Outcome::Malformed);
    table.receive_bytes(0, SERVER, &ack);
    assert_eq!(table.lookup_subscriber(ADDRESS, 1), "0004ff");
}

#[test]
fn v6_line_comes_from_the_request_and_guards_a_partial_release() {
    let (mut table, prefix_only) = (Fixture::default(), build_relayed_lease(1, "ann"));
    let lease = Lease { ipv6_address: "2001:db8:f::9".parse().unwrap(), ..prefix_only.clone() };
    table.receive_relayed_v6(0, V6Type::Request, &lease);
    table.receive_relayed_v6(0, V6Type::Reply, &lease);
    table.receive_v6(0, V6_SERVER, V6Type::Reply, &lease);
    assert_eq!(table.receive_relayed_v6(10, V6Type::Release, &build_relayed_lease(1, "bob")), Outcome::FromSubscriber);
    table.receive_relayed_v6(10, V6Type::Reply, &Lease::new(1, lease.address));
    table.receive_relayed_v6(20, V6Type::Release, &prefix_only);
    assert_eq!(table.lookup_history(HOST, [15, 25]), "ann/ge-1 -");
    assert_eq!(table.lookup_history("2001:db8:f::9", [3599, 3600]), "ann/ge-1 -");
    assert_eq!(table.log, ["0 start ann/ge-1 2001:db8:f::9,2001:db8:100::/56", "20 update ann/ge-1 2001:db8:f::9"]);
}

#[test]
fn v6_lease_needs_a_successful_reply_and_ends_with_a_zero_lifetime() {
    let (mut table, lease) = (Fixture::default(), build_direct_lease(1));
    table.receive_v6(0, V6_SERVER, V6Type::Advertise, &lease);
    let failure = [lease.encode_v6(V6Type::Reply, 1), encode_v6_option(13, &[0, 2])].concat();
    assert_eq!(table.receive_bytes(1, V6_SERVER, &failure), Outcome::Rejected);
    table.receive_v6(10, V6_SERVER, V6Type::Reply, &lease);
    table.receive_v6(20, V6_SERVER, V6Type::Reply, &Lease { lifetime_seconds: 0, ..lease });
    assert_eq!(table.lookup_history(HOST, [5, 15, 25]), format!("- {MAC} -"));
}

#[test]
fn v6_client_without_a_mac_address_is_named_by_its_duid() {
    let (mut table, mut reply) = (Fixture::default(), build_direct_lease(1).encode_v6(V6Type::Reply, 1));
    const DUID_TYPE: usize = 9;
    reply[DUID_TYPE] = 2;
    table.receive_bytes(0, V6_SERVER, &reply);
    assert_eq!(table.lookup_subscriber(HOST, 1), "00020001020100000001");
}

#[test]
fn radius_names_a_line_that_dhcp_also_reports() {
    let mut table = Fixture::default();
    table.receive(0, build_request(Status::Start, "ann@isp").address(parse_ip(ADDRESS)));
    table.receive_v4(1, SERVER, V4Type::Ack, &build_relayed_lease(1, "a long remote id"));
    table.receive_v4(1800, SERVER, V4Type::Ack, &build_direct_lease(1));
    assert_eq!(table.lookup_history(ADDRESS, [2, 1801]), "ann@isp ann@isp");
}

#[test]
fn damaged_messages_never_panic() {
    let (mut table, mut rng, lease) = (Fixture::default(), fastrand::Rng::with_seed(1), build_relayed_lease(1, "ann"));
    let relayed = |message_type| lease.encode_relayed_v6(message_type, 1, [1; 8].into());
    let v4 = [V4Type::Ack, V4Type::Release, V4Type::Decline].map(|it| (SERVER, lease.encode_v4(it, 1)));
    let v6 = [V6Type::Reply, V6Type::Release].map(|it| (V6_SERVER, relayed(it)));
    for (seconds, (ends, original)) in (0..10_000).zip(v4.iter().chain(&v6).cycle()) {
        let mut message = original.clone();
        message[rng.usize(original.len().saturating_sub(130)..original.len())] = rng.u8(..);
        message.truncate(if rng.bool() { usize::MAX } else { rng.usize(..original.len()) });
        table.receive_bytes(seconds, *ends, &message);
    }
    assert!(table.sessions.counts().messages[Outcome::Applied] > 1000);
}
