//! PFCP, Diameter, and the names that they and service requests give one another.

use tapline_bench::message::diameter::{self, Application, CreditControl, RequestType};
use tapline_bench::message::gtp::{Session, TunnelEnd};
use tapline_bench::message::pfcp::{self, Allocation, N4Session};
use tapline_bench::message::sbi::ServiceRequest;
use tapline_net::Transport;

use super::*;

const SMF: [u8; 4] = [192, 0, 2, 10];
const UPF: &str = "192.0.2.20";
const BASE_STATION: &str = "192.0.2.30";
const UE: &str = "10.45.0.2";

/// The IMSI is 00101 followed by `number`, which is also the TEID.
fn build_subscriber(number: u32) -> Session {
    let [access, core] =
        [BASE_STATION, UPF].map(|address| TunnelEnd { address: address.parse().unwrap(), teid: number });
    let (imsi, msisdn, imei) = (format!("00101{number}"), format!("4917{number}"), format!("35345678{number:08}"));
    let prefix = format!("2001:db8:{number}::").parse().unwrap();
    Session { imsi, msisdn, imei, apn: "internet", cell: 7, address: UE.parse().unwrap(), prefix, access, core }
}

fn build_n4(subscriber: &Session) -> N4Session<'_> {
    N4Session::new(subscriber, SMF.into())
}

impl Fixture {
    fn exchange_over(
        &mut self,
        seconds: impl Into<f64>,
        transport: Transport,
        ends: [&str; 2],
        messages: [Vec<u8>; 2],
    ) {
        let time = to_time(seconds);
        for (index, message) in messages.iter().enumerate() {
            let datagram = Datagram { transport, ..build_datagram(time, ends[index], ends[1 - index], message) };
            self.with_sink(|sessions, sink| sessions.observe(&datagram, sink));
        }
    }

    fn exchange_pfcp(&mut self, seconds: impl Into<f64>, upf: &str, messages: [Vec<u8>; 2]) {
        self.exchange_over(seconds, Transport::Udp, ["192.0.2.10:8805", &format!("{upf}:8805")], messages);
    }

    /// Each exchange has a connection of its own.
    fn exchange_diameter(&mut self, seconds: u32, exchange: CreditControl) {
        let client = format!("192.0.2.10:{}", 40_000 + seconds);
        self.exchange_over(seconds, Transport::Tcp, [&client, "192.0.2.11:3868"], exchange.encode(seconds));
    }

    fn send_service_request(&mut self, seconds: impl Into<f64>, sender: &str, request: ServiceRequest) -> Outcome {
        let (payload, sender) = (request.encode_extracted(), format!("{sender}:40000"));
        let datagram = build_datagram(to_time(seconds), &sender, "192.0.2.12:80", &payload);
        self.observe(&Datagram { transport: Transport::Http, ..datagram })
    }

    fn lookup_uplink(&self, client: &str, upf: &str, teid: u32, seconds: u32) -> String {
        let from_client = &[build_header(BASE_STATION, upf, Some(teid))];
        self.lookup_via(client, TunnelStacks { from_client, ..TunnelStacks::default() }, seconds)
    }
}

#[test]
fn pfcp_session_lasts_from_establishment_to_deletion_whichever_side_allocates() {
    for allocation in [Allocation::ControlPlane, Allocation::UserPlane] {
        let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
        let session = N4Session { allocation, has_user_id: true, ..build_n4(&subscriber) };
        table.exchange_pfcp(10, UPF, session.establish(1));
        table.exchange_pfcp(11, UPF, session.establish(1));
        table.exchange_pfcp(12, UPF, session.modify(2));
        table.exchange_pfcp(20, UPF, session.delete(3));
        let expected = ["10 start", "12 update", "20 stop"].map(|event| format!("{event} 001011 {UE},2001:db8:1::/64"));
        assert_eq!(table.log, expected);
        assert_eq!(table.lookup_history(UE, [9, 10, 19, 20]), "- 001011 001011 -");
        assert_eq!([1, 2].map(|teid| table.lookup_uplink(UE, UPF, teid, 15)), ["001011", "-"]);
    }
}

#[test]
fn pfcp_set_deletion_ends_only_the_sessions_of_its_set_even_after_a_restart() {
    let subscribers =
        [1, 2, 3, 4].map(|host| Session { address: [10, 45, 0, host].into(), ..build_subscriber(host.into()) });
    let build_member =
        |index: usize, connection_set| N4Session { has_user_id: true, connection_set, ..build_n4(&subscribers[index]) };
    let mut before_restart = Fixture::default();
    for (index, set) in [Some(7), Some(8), None, Some(7)].into_iter().enumerate() {
        before_restart.exchange_pfcp(1, UPF, build_member(index, set).establish(index as u32));
    }
    before_restart.exchange_pfcp(2, UPF, build_member(3, Some(8)).modify(5));
    let changes = before_restart.sessions.export(&mut Cursor::default(), 10, false).unwrap();
    let mut table = Fixture::default();
    assert_eq!(table.sessions.restore(changes.iter().map(|change| &change.state[..]), to_time(3), None), 0);
    table.exchange_pfcp(10, "192.0.2.21", build_member(0, Some(8)).delete_set(6));
    table.exchange_pfcp(20, UPF, build_member(0, Some(7)).delete_set(7));
    table.exchange_pfcp(30, UPF, build_member(0, Some(8)).delete_set(8));
    let stops = [(20, 1), (30, 2), (30, 4)]
        .map(|(time, host)| format!("{time} stop 00101{host} 10.45.0.{host},2001:db8:{host}::/64"));
    assert_eq!(table.log, stops);
}

#[test]
fn pfcp_tunnel_lasts_until_the_last_rule_that_uses_it_is_removed() {
    for allocation in [Allocation::ControlPlane, Allocation::Absent] {
        let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
        let session = N4Session { allocation, has_user_id: true, ..build_n4(&subscriber) };
        table.exchange_pfcp(0, UPF, session.establish(1));
        table.exchange_pfcp(1, UPF, session.add_uplink_rule(2, 3, 1));
        table.exchange_pfcp(2, UPF, session.add_uplink_rule(3, 4, 9));
        for (seconds, id) in [(10, 1), (20, 3), (30, 4)] {
            table.exchange_pfcp(seconds, UPF, session.remove_rule(seconds, id));
        }
        let lookup_both = |seconds| [1, 9].map(|teid| table.lookup_uplink(UE, UPF, teid, seconds)).join(" ");
        assert_eq!([5, 15, 25].map(lookup_both), ["001011 001011", "001011 001011", "- 001011"], "{allocation:?}");
        if allocation == Allocation::Absent {
            assert_eq!(lookup_both(35), "- -");
        }
    }
}

#[test]
fn restart_of_either_pfcp_peer_ends_its_sessions_but_a_running_clock_does_not() {
    for (later_stamps, expected) in
        [([5000, 100], "-"), ([100, 5000], "-"), ([100, 100], "001011"), ([130, 99], "001011")]
    {
        let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
        table.exchange_pfcp(0, UPF, pfcp::encode_heartbeats(1, [100, 100]));
        table.exchange_pfcp(10, UPF, N4Session { has_user_id: true, ..build_n4(&subscriber) }.establish(2));
        table.exchange_pfcp(30, UPF, pfcp::encode_heartbeats(3, later_stamps));
        assert_eq!(table.lookup_history(UE, [29, 31]), format!("001011 {expected}"), "{later_stamps:?}");
    }
}

#[test]
fn every_other_source_names_a_pfcp_session_in_either_order() {
    let subscriber = build_subscriber(1);
    let sources: [&dyn Fn(&mut Fixture); 5] = [
        &|table| _ = table.send_service_request(10, "192.0.2.10", ServiceRequest::create_policy(&subscriber)),
        &|table| _ = table.send_service_request(10, "192.0.2.10", ServiceRequest::transfer_accept(&subscriber, true)),
        &|table| table.exchange_diameter(10, CreditControl::new(&subscriber, Application::Gx, RequestType::Initial)),
        &|table| table.exchange_over(10, Transport::Udp, ["192.0.2.9:2123", "192.0.2.20:2123"], subscriber.create(1)),
        &|table| _ = table.receive(10, build_request(Status::Start, "web").mobile(1, "001011").address(parse_ip(UE))),
    ];
    for (index, send_name) in sources.iter().enumerate() {
        for is_name_first in [true, false] {
            let mut table = Fixture::default();
            is_name_first.then(|| send_name(&mut table));
            table.exchange_pfcp(if is_name_first { 11 } else { 9 }, UPF, build_n4(&subscriber).establish(1));
            (!is_name_first).then(|| send_name(&mut table));
            assert_eq!(table.lookup_uplink("2001:db8:1::5", UPF, 1, 12), "001011", "source {index}: {:?}", table.log);
        }
    }
}

#[test]
fn next_user_of_an_address_does_not_get_the_name_of_the_last() {
    let (mut table, [first, second]) = (Fixture::default(), [1, 2].map(build_subscriber));
    table.send_service_request(1, "192.0.2.10", ServiceRequest::create_policy(&first));
    table.exchange_pfcp(1, UPF, build_n4(&first).establish(1));
    table.send_service_request(1, "192.0.2.10", ServiceRequest::transfer_accept(&first, true));
    table.exchange_pfcp(3, UPF, build_n4(&first).delete(2));
    table.exchange_pfcp(4, UPF, build_n4(&second).establish(3));
    assert_eq!(table.lookup_history(UE, [2, 5]), "001011 -");
    // A report long after the establishment is of a later session.
    table.send_service_request(60, "192.0.2.10", ServiceRequest::create_policy(&first));
    assert_eq!(table.lookup_subscriber(UE, 61), "-");
}

#[test]
fn equal_addresses_in_two_data_networks_keep_their_own_names() {
    let (mut table, first) = (Fixture::default(), build_subscriber(1));
    let second = Session { apn: "corp", ..build_subscriber(2) };
    for subscriber in [&first, &second] {
        table.exchange_pfcp(1, UPF, build_n4(subscriber).establish(subscriber.core.teid));
    }
    for subscriber in [&second, &first] {
        table.send_service_request(2, "192.0.2.10", ServiceRequest::transfer_accept(subscriber, true));
    }
    assert_eq!([1, 2].map(|teid| table.lookup_uplink(UE, UPF, teid, 3)), ["001011", "001012"]);
    assert_eq!(table.lookup_subscriber(UE, 3), "-");
}

#[test]
fn session_without_an_address_is_found_by_its_tunnels_also_after_loading() {
    let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
    let session = N4Session { allocation: Allocation::Absent, ..build_n4(&subscriber) };
    table.exchange_pfcp(1, UPF, session.establish(1));
    table.send_service_request(1, "192.0.2.10", ServiceRequest::transfer_accept(&subscriber, false));
    table.exchange_pfcp(2, UPF, session.modify(2));
    assert_eq!([1, 2].map(|teid| table.lookup_uplink("192.168.1.5", UPF, teid, 3)), ["001011", "-"]);
    let from_server = &[build_header(UPF, BASE_STATION, Some(1))];
    assert_eq!(table.lookup_via("192.168.1.5", TunnelStacks { from_server, ..TunnelStacks::default() }, 3), "001011");

    let (states, mut loaded) = (table.sessions.export(&mut Cursor::default(), 10, false).unwrap(), Fixture::default());
    assert_eq!(loaded.sessions.restore(states.iter().map(|change| &change.state[..]), to_time(3), None), 0);
    assert_eq!(loaded.lookup_uplink("192.168.1.5", UPF, 1, 3), "001011");

    table.exchange_pfcp(5, UPF, session.delete(3));
    assert_eq!(table.lookup_uplink("192.168.1.5", UPF, 1, 6), "-");
    assert_eq!(table.log, ["1 start - ", "1 update 001011 ", "2 update 001011 ", "5 stop 001011 "]);
}

#[test]
fn intermediate_upf_shares_the_name_and_does_not_displace_the_anchor() {
    let (mut table, subscriber, intermediate_upf) = (Fixture::default(), build_subscriber(1), "192.0.2.21");
    table.exchange_pfcp(1, UPF, N4Session { has_user_id: true, ..build_n4(&subscriber) }.establish(1));
    let branch =
        Session { core: TunnelEnd { address: intermediate_upf.parse().unwrap(), teid: 9 }, ..subscriber.clone() };
    let session = N4Session { next_hop: Some(subscriber.core), ..build_n4(&branch) };
    table.exchange_pfcp(100, intermediate_upf, session.establish(2));
    assert_eq!(table.lookup_uplink(UE, intermediate_upf, 9, 101), "001011");
    table.exchange_pfcp(200, intermediate_upf, session.delete(3));
    assert_eq!(table.lookup_history(UE, [150, 250]), "001011 001011");
}

#[test]
fn service_request_from_a_subscriber_names_no_subscriber() {
    let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
    table.exchange_pfcp(1, UPF, build_n4(&subscriber).establish(1));
    assert_eq!(table.send_service_request(2, UE, ServiceRequest::create_policy(&subscriber)), Outcome::FromSubscriber);
    assert_eq!(table.lookup_subscriber(UE, 3), "-");
}

#[test]
fn end_of_gy_leaves_the_gx_session_with_the_same_id() {
    let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
    let build = |application, request_type| CreditControl::new(&subscriber, application, request_type);
    table.exchange_diameter(1, build(Application::Gx, RequestType::Initial));
    table.exchange_diameter(2, build(Application::Gy, RequestType::Initial));
    table.exchange_diameter(10, build(Application::Gy, RequestType::Termination));
    table.exchange_diameter(20, build(Application::Gx, RequestType::Termination));
    assert_eq!(table.lookup_history(UE, [0, 1, 15, 20]), "- 001011 001011 -");
    assert_eq!(table.lookup_identity(UE, 15), "001011 001011 49171 - ecgi-001-01-7 pgw-20.epc.example");
}

#[test]
fn diameter_update_opens_a_session_and_each_kind_of_loss_ends_it() {
    let subscriber = build_subscriber(1);
    let update = CreditControl::new(&subscriber, Application::Gx, RequestType::Update);
    let with_state =
        |state: u32| CreditControl { extra_avps: diameter::encode_avp(278, state.to_be_bytes()), ..update.clone() };
    let other = Session { address: [10, 45, 0, 3].into(), ..build_subscriber(2) };
    for (last, expected) in [
        (with_state(1), "001011"),
        (CreditControl { result_code: 4012, ..update.clone() }, "001011"),
        (CreditControl { result_code: 5002, ..update.clone() }, "-"),
        (
            CreditControl { extra_avps: diameter::encode_3gpp_avp(1006, &[&19_u32.to_be_bytes()]), ..update.clone() },
            "-",
        ),
        (CreditControl { subscriber: &other, request_type: RequestType::Initial, ..with_state(2) }, "-"),
    ] {
        let mut table = Fixture::default();
        table.exchange_diameter(1, with_state(1));
        table.exchange_diameter(100, last.clone());
        assert_eq!(table.lookup_history(UE, [50, 101]), format!("001011 {expected}"), "{last:?}");
    }
}

#[test]
fn rejected_diameter_request_opens_no_session() {
    let (mut table, subscriber) = (Fixture::default(), build_subscriber(1));
    let initial = CreditControl::new(&subscriber, Application::Gx, RequestType::Initial);
    table.exchange_diameter(1, CreditControl { result_code: 5030, ..initial });
    assert_eq!((table.log.len(), table.sessions.counts().messages[Outcome::Rejected]), (0, 1));
}

#[test]
fn damaged_messages_leave_the_table_usable() {
    let (mut table, mut random, subscriber) = (Fixture::default(), fastrand::Rng::with_seed(1), build_subscriber(1));
    let mut damage = |mut message: Vec<u8>| {
        for _ in 0..random.usize(..3) {
            let index = random.usize(..message.len());
            message[index] = [0, 1, 0xff, random.u8(..)][random.usize(..4)];
        }
        message
    };
    for step in 0..2000 {
        let session = N4Session { has_user_id: step % 2 == 0, ..build_n4(&subscriber) };
        table.exchange_pfcp(step, UPF, session.establish(step).map(&mut damage));
        table.exchange_pfcp(step, UPF, session.modify(step).map(&mut damage));
        let messages =
            CreditControl::new(&subscriber, Application::Gy, RequestType::Initial).encode(step).map(&mut damage);
        table.exchange_over(
            step,
            Transport::Tcp,
            [&format!("192.0.2.10:{}", 10_000 + step), "192.0.2.11:3868"],
            messages,
        );
        let request = ServiceRequest::transfer_accept(&subscriber, true);
        table.send_service_request(
            step,
            "192.0.2.10",
            ServiceRequest { body: damage(request.body.clone()), ..request },
        );
    }
    let last = Session { address: [10, 99, 0, 1].into(), ..build_subscriber(2) };
    table.exchange_pfcp(3000, UPF, N4Session { has_user_id: true, ..build_n4(&last) }.establish(3000));
    assert_eq!(table.lookup_subscriber("10.99.0.1", 3001), "001012");
}
