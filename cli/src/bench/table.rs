//! The results of a benchmark, as a table or as JSON lines.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;
use tapline_exporter::Histogram;
use tapline_runtime::stats::Report;

use super::queues::Hashing;

const HEADER: [&str; 2] = [
    "                                              CPU ns    time for a burst, µs   memory",
    "workers  hashing    Mpps  Gbit/s  records/s  /packet     p50     p99   p99.9       MB",
];

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum ResultFormat {
    #[default]
    Table,
    /// One object a line
    Json,
}

/// The measurements of one run.
pub struct Row {
    pub worker_count: usize,
    pub hashing: Hashing,
    pub report: Report,
    /// Of all threads.
    pub cpu_time: Duration,
    /// Nanoseconds for each burst.
    pub burst_nanos: Histogram<u64>,
    pub memory_bytes: u64,
}

impl ResultFormat {
    pub fn print_header(self) -> io::Result<()> {
        match self {
            Self::Table => writeln!(io::stdout(), "{}", HEADER.join("\n")),
            Self::Json => Ok(()),
        }
    }

    pub fn print_row(
        self,
        Row { worker_count, hashing, report, cpu_time, burst_nanos, memory_bytes }: &Row,
    ) -> io::Result<()> {
        let (seconds, packets, records) =
            (report.elapsed.as_secs_f64(), report.packets_received(), report.records_made());
        let hashing = if *hashing == Hashing::Symmetric { "right" } else { "useless" };
        let mpps = packets as f64 / seconds / 1e6;
        let gbps = report.packets.received_bytes as f64 * 8e-9 / seconds;
        let records_per_second = records as f64 / seconds;
        let ns_per_packet = cpu_time.as_nanos() as f64 / packets as f64;
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| burst_nanos.value_at_quantile(quantile) as f64 / 1e3);
        match self {
            Self::Table => writeln!(
                io::stdout(),
                "{worker_count:7}  {hashing:7} {mpps:7.2} {gbps:7.1} {records_per_second:10.0} {ns_per_packet:8.0} \
                 {p50:7.1} {p99:7.1} {p999:7.0} {:8.0}",
                *memory_bytes as f64 / 1e6,
            ),
            Self::Json => {
                let row = json!({
                    "workers": worker_count,
                    "hashing": hashing,
                    "packets": packets,
                    "flows": report.packets.flows_opened,
                    "records": records,
                    "with_subscriber": report.records.attributed,
                    "seconds": seconds,
                    "mpps": mpps,
                    "gbps": gbps,
                    "records_per_second": records_per_second,
                    "ns_per_packet": ns_per_packet,
                    "burst_us": { "p50": p50, "p99": p99, "p99_9": p999, "max": max },
                    "memory_bytes": memory_bytes,
                });
                writeln!(io::stdout(), "{row}")
            }
        }
    }
}
