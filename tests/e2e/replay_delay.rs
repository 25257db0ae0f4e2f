//! How long a replay's records wait for late accounting.

use std::io::Write;
use std::time::Duration;

use tapline_bench::message::radius::Accounting;
use tapline_bench::{Tcp, TraceBuilder, Udp};

use crate::support::{ChildProcess, build_command};

const ACCT_DELAY_TIME: u8 = 41;

/// Replays a request whose address had been reassigned from ann to bob, as accounting reports `late_seconds` after it.
/// `filler_count` other packets precede the accounting, and the pipe pauses for `pause` after the request.
/// Returns the request's subscriber.
fn replay_late_accounting(late_seconds: u32, filler_count: u32, pause: Duration, flags: &str) -> String {
    let mut radius = Udp::new("192.0.2.1:5000", "192.0.2.2:1813");
    let (mut trace, mut tcp) = (TraceBuilder::new(), Tcp::new("10.0.0.1:40000", "198.51.100.80:80"));
    trace.add([radius.client(Accounting::start("ann", "10.0.0.1").request(1))]).advance_time(Duration::from_secs(4));
    trace.add(tcp.connect()).add(tcp.client("GET / HTTP/1.1\r\n\r\n"));
    trace.add(tcp.server("HTTP/1.1 204 No Content\r\n\r\n")).add(tcp.close());
    let (pause_offset, request_ns) = (trace.to_pcap().len(), trace.now_ns());
    let (mut filler, step_ns) =
        (Udp::new("10.0.0.2:1", "10.0.0.3:2"), u64::from(late_seconds) * 1_000_000_000 / u64::from(filler_count));
    for index in 1..=filler_count {
        trace.set_time(request_ns + step_ns * u64::from(index)).add([filler.client(index.to_be_bytes())]);
    }
    for (identifier, request) in [(2, Accounting::stop("ann")), (3, Accounting::start("bob", "10.0.0.1"))] {
        trace.add([radius.client(request.number(ACCT_DELAY_TIME, late_seconds + 2).request(identifier))]);
    }

    let (reader, mut writer) = std::io::pipe().unwrap();
    let arguments = format!("replay - --records http {flags}");
    let replay = ChildProcess::start(build_command(arguments.split_whitespace()).stdin(reader));
    let pcap = trace.to_pcap();
    writer.write_all(&pcap[..pause_offset]).unwrap();
    std::thread::sleep(pause);
    writer.write_all(&pcap[pause_offset..]).unwrap();
    drop(writer);
    replay.finish().records()[0]["subscriber"].as_str().unwrap_or_default().into()
}

#[test]
fn pause_in_the_pipe_does_not_change_the_subscriber() {
    let pause = Duration::from_secs(2);
    assert_eq!(replay_late_accounting(50, 500, pause, "--workers 1"), "bob");
    assert_eq!(replay_late_accounting(1, 500, pause, "--workers 3 --attribution-delay 1s"), "bob");
}

#[test]
fn default_delay_covers_a_retransmission_on_a_busy_link() {
    assert_eq!(replay_late_accounting(5, 150_000, Duration::ZERO, ""), "bob");
}

#[test]
fn explicit_delay_sets_the_deadline_for_accounting() {
    for worker_count in [1, 3] {
        let flags = format!("--workers {worker_count} --attribution-delay");
        assert_eq!(replay_late_accounting(10, 500, Duration::ZERO, &format!("{flags} 7s")), "ann");
        assert_eq!(replay_late_accounting(90, 500, Duration::ZERO, &format!("{flags} 90s")), "bob");
    }
}
