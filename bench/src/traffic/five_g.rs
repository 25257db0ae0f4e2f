//! The signalling of a 5G core: a policy request over HTTP/2 that names the subscriber, and PFCP that does not.

use std::net::{Ipv4Addr, SocketAddr};

use tapline_record::{Record, RecordType};

use super::recorder::{FlowCounters, Recorder, create_record};
use crate::message::gtp::Session;
use crate::message::http2;
use crate::message::pfcp::{self, N4Session};
use crate::message::radius::Status;
use crate::message::sbi::ServiceRequest;
use crate::{Side, Tcp, Udp};

/// The packets that start a session: a connection with one request, an establishment and a modification.
pub(super) const START_PACKET_COUNT: u64 = 12;

const PCF: Ipv4Addr = Ipv4Addr::new(172, 21, 0, 2);
const RECOVERY_TIME: u32 = 3_976_000_000;

/// Starts or stops `session`, or sends a heartbeat in place of an interim update. `identity` has its subscriber's fields.
pub(super) fn send_signalling(
    session: &Session,
    identity: Record<'_>,
    status: Status,
    sequence: u32,
    recorder: &mut Recorder,
) {
    let smf = Ipv4Addr::new(172, 22, 0, session.access.address.octets()[3]);
    let (n4, source) = (N4Session::new(session, smf), SocketAddr::from((smf, 20_000 + (sequence % 40_000) as u16)));
    let exchanges = match status {
        Status::Start => {
            send_policy_request(session, source, recorder);
            vec![(Some("start"), n4.establish(sequence)), (Some("update"), n4.modify(sequence ^ 1 << 23))]
        }
        Status::Stop => vec![(Some("stop"), n4.delete(sequence))],
        _ => vec![(None, pfcp::encode_heartbeats(sequence, [RECOVERY_TIME; 2]))],
    };
    let ends = [source, (session.core.address, pfcp::PORT).into()];
    let flow = || Record { protocol: Some("udp"), ..create_record(RecordType::Flow, ends) };
    let (mut udp, mut counters) = (Udp::new(ends[0], ends[1]), FlowCounters::default());
    for (event, messages) in exchanges {
        if event.is_some() {
            recorder.expect(&Record { event, ..identity });
        }
        for (from, message) in [Side::Client, Side::Server].into_iter().zip(messages) {
            recorder.capture(udp.send(from, &message), &[], &mut counters, flow);
        }
    }
    recorder.flush_flow(&mut counters, flow);
}

fn send_policy_request(session: &Session, source: SocketAddr, recorder: &mut Recorder) {
    let (ends, policy) = ([source, (PCF, 80).into()], ServiceRequest::create_policy(session));
    let (request, response) = (policy.encode_http2(1), http2::encode_message(1, &[(":status", "201")], b""));
    let (mut tcp, [client_preface, server_preface]) = (Tcp::new(ends[0], ends[1]), http2::encode_prefaces());
    let packets = [
        tcp.connect(),
        tcp.client([client_preface, request.clone()].concat()),
        tcp.server([server_preface, response.clone()].concat()),
        tcp.close(),
    ]
    .concat();
    let create_named = |record_type| Record {
        host: Some(ServiceRequest::HOST),
        domain: Some("5gc.example"),
        ..create_record(record_type, ends)
    };
    let flow = || Record { protocol: Some("tcp"), ..create_named(RecordType::Flow) };
    let (mut counters, mut times) = (FlowCounters::default(), Vec::new());
    for packet in packets {
        times.push(recorder.now());
        recorder.capture(packet, &[], &mut counters, flow);
    }
    recorder.flush_flow(&mut counters, flow);
    let (request_time, response_time) = (times[3], times[4]);
    recorder.expect(&Record {
        time: request_time,
        method: Some("POST"),
        path: Some(&policy.path),
        status: Some(201),
        request_bytes: Some(request.len() as u64),
        response_bytes: Some(response.len() as u64),
        latency_us: Some(response_time.micros() - request_time.micros()),
        ..create_named(RecordType::Http)
    });
}
