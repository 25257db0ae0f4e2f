//! The kinds `pfcp` (named by a policy request), `pfcp-tunnel` (without an address) and `diameter` (Gx).

use std::time::Duration;

use tapline_aaa::read_clock;
use tapline_bench::message::diameter::{self, Application, CreditControl, RequestType};
use tapline_bench::message::pfcp::{self, Allocation, N4Session};
use tapline_bench::message::sbi::ServiceRequest;
use tapline_net::{Datagram, Transport};
use tapline_record::Timestamp;

pub const KINDS: [&str; 3] = ["pfcp", "pfcp-tunnel", "diameter"];

/// Sessions open evenly over this time, so that exchanges and superseded bindings are purged as in service.
const OPENING_DURATION: Duration = Duration::from_hours(20);

fn compute_start_time(step: u32, count: u32) -> Timestamp {
    read_clock() - OPENING_DURATION / count * (count - step)
}

/// Opens one of `count` sessions.
pub fn open_session(kind: &str, step: u32, count: u32, mut observe: impl FnMut(Datagram)) {
    let time = compute_start_time(step, count);
    // In this generation, every TEID has the same number of digits, and so every Diameter message one length.
    let handset = super::build_handset(super::permute_index(step, count), 16);
    let mut send_messages = |transport, port, messages: &[Vec<u8>]| {
        for (message, (from, to)) in messages.iter().zip([(1, 2), (2, 1)]) {
            let sequence = step.wrapping_mul(message.len() as u32);
            observe(Datagram { time, transport, sequence, ..super::build_datagram(from, to, port, message) });
        }
    };
    let mut session = N4Session::new(&handset, [192, 0, 2, 1].into());
    match kind {
        "diameter" => {
            let exchange = CreditControl::new(&handset, Application::Gx, RequestType::Initial);
            return send_messages(Transport::Tcp, diameter::PORT, &exchange.encode(step));
        }
        "pfcp" => send_messages(Transport::Http, 80, &[ServiceRequest::create_policy(&handset).encode_extracted()]),
        _ => (session.allocation, session.has_user_id) = (Allocation::Absent, true),
    }
    send_messages(Transport::Udp, pfcp::PORT, &session.establish(step));
    send_messages(Transport::Udp, pfcp::PORT, &session.modify(step));
}
