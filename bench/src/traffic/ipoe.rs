//! The DHCPv4 and DHCPv6 exchanges between the relays of an IPoE network and its server.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use tapline_record::{Record, RecordType};

use super::recorder::{FlowCounters, Recorder, create_record};
use crate::message::dhcp::{Lease, V4_SERVER_PORT, V4Type, V6_SERVER_PORT, V6Type};
use crate::message::radius::Status;
use crate::{Side, Udp};

/// All exchanges of one relay and address family are one flow.
#[derive(Default)]
pub(super) struct RelayFlows(BTreeMap<[SocketAddr; 2], (Udp, FlowCounters)>);

fn create_flow_record(ends: [SocketAddr; 2]) -> Record<'static> {
    Record { protocol: Some("udp"), ..create_record(RecordType::Flow, ends) }
}

/// Returns the IPv6 address of the relay or server that has `address`.
fn get_ipv6_address(address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0x2001_0db8_ffff << 80 | u128::from(address.to_bits()))
}

impl RelayFlows {
    /// Sends the exchanges of both versions that grant, renew or release `lease`.
    pub fn send_exchanges(&mut self, lease: &Lease, status: Status, transaction_id: u32, recorder: &mut Recorder) {
        let (v4_types, v6_request): (&[_], _) = match status {
            Status::Start => (&[V4Type::Request, V4Type::Ack], V6Type::Request),
            Status::Stop => (&[V4Type::Release], V6Type::Release),
            _ => (&[V4Type::Request, V4Type::Ack], V6Type::Renew),
        };
        let hosts = [lease.relay, lease.server];
        let v4_messages = v4_types.iter().map(|&message_type| lease.encode_v4(message_type, transaction_id));
        self.send_messages(hosts.map(|host| (host, V4_SERVER_PORT).into()), v4_messages, recorder);
        let encode_v6 =
            |message_type| lease.encode_relayed_v6(message_type, transaction_id, get_ipv6_address(lease.relay));
        let v6_ends = hosts.map(|host| (get_ipv6_address(host), V6_SERVER_PORT).into());
        self.send_messages(v6_ends, [v6_request, V6Type::Reply].into_iter().map(encode_v6), recorder);
    }

    fn send_messages(
        &mut self,
        ends: [SocketAddr; 2],
        messages: impl Iterator<Item = Vec<u8>>,
        recorder: &mut Recorder,
    ) {
        let (udp, counters) =
            self.0.entry(ends).or_insert_with(|| (Udp::new(ends[0], ends[1]), FlowCounters::default()));
        for (from, message) in [Side::Client, Side::Server].into_iter().zip(messages) {
            recorder.capture(udp.send(from, &message), &[], counters, || create_flow_record(ends));
        }
    }

    /// Expects the records of the flows, which last until the end of the traffic.
    pub fn flush_flows(&mut self, recorder: &mut Recorder) {
        for (&ends, (_, counters)) in &mut self.0 {
            recorder.flush_flow(counters, || create_flow_record(ends));
        }
    }
}
