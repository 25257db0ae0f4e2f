#!/usr/bin/env python3
"""Replaces a probe under traffic on a veth pair, in its own network namespace, and checks the records. Needs root."""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from measure import (
    Bench,
    Command,
    add_arguments,
    describe_machine,
    prepare_bench,
    print_table,
    require,
)

NAMESPACE_VARIABLE = "BENCH_IN_OWN_NAMESPACE"
SESSION_FIELDS = ["type", "event", "subscriber", "msisdn", "imsi", "imei"]
# Those of the generator's expected records that do not depend on time.
TRAFFIC_FIELDS = [
    *["type", "client_ip", "client_port", "server_ip", "server_port", "protocol", "subscriber", "msisdn", "imsi"],
    *["imei", "host", "domain", "method", "path", "status", "content_type", "user_agent", "referer", "request_bytes"],
    *["response_bytes", "alpn", "ech", "query_type", "rcode", "answers"],
]
FLOW_COUNTERS = ["packets_up", "packets_down", "bytes_up", "bytes_down"]


def count_records(path: Path) -> Counter[str]:
    """Counts equal records. The records of a flow, which minute boundaries split, are summed."""
    counts: Counter[str] = Counter()
    flow_totals: dict[str, Counter[str]] = {}
    flow_names: dict[str, dict[str, str]] = {}
    with path.open() as lines:
        for record in map(json.loads, lines):
            names = SESSION_FIELDS if record["type"] == "session" else TRAFFIC_FIELDS
            fields = {name: record[name] for name in names if name in record}
            if record["type"] == "flow":
                # A minute that ended before the hello has no host.
                host = {name: fields.pop(name) for name in ["host", "domain"] if name in fields}
                key = str(fields)
                flow_names[key] = host
                flow_totals.setdefault(key, Counter()).update({name: record.get(name, 0) for name in FLOW_COUNTERS})
            elif record["type"] != "health":
                counts[str(fields)] += 1
    counts.update(f"{key} {flow_names[key]} {dict(totals)}" for key, totals in flow_totals.items())
    return counts


class Probe:
    """A capture process, whose log and report have its `name`."""

    def __init__(self, bench: Bench, name: str, flags: Command) -> None:
        self.log, self.report = bench.output / f"{name}.log", bench.output / f"{name}.json"
        files: Command = ["--output", "records", "--report", self.report, "--state-dir", "state", "--take-over"]
        command: Command = [bench.tapline, "capture", "-i", "tap0", "--aaa-from", "172.16.0.0/12", *files, *flags]
        self.started_at = time.monotonic()
        with self.log.open("w") as errors:
            self.process = subprocess.Popen(command, cwd=bench.output, stderr=errors)

    def wait_for_log(self, text: str) -> float:
        """Returns the seconds since the start."""
        while text not in self.log.read_text():
            if self.process.poll() is not None:
                sys.exit(self.log.read_text())
            time.sleep(0.01)
        return time.monotonic() - self.started_at

    def stop(self) -> float:
        """Returns the seconds that the exit took."""
        signalled_at = time.monotonic()
        self.process.send_signal(signal.SIGINT)
        self.process.wait()
        return time.monotonic() - signalled_at

    def get_packet_count(self, name: str) -> int:
        return int(json.loads(self.report.read_text())["packets"][name])


def run_takeover(bench: Bench, args: argparse.Namespace, processes: list[subprocess.Popen[bytes]]) -> bool:
    """Returns whether the records are the expected ones. Adds each process that it starts to `processes`."""
    flags = ["--workers", str(args.workers), "--driver", args.driver]
    traffic = ["generate", "--profile", args.profile, "--packets", str(args.rate * args.seconds)]
    expected_path = bench.captures / "takeover-expected.json"
    generate: Command = [bench.tapline, *traffic, "--output", "-", "--force", "--answers", expected_path]
    subprocess.run(generate, check=True, stdout=subprocess.DEVNULL)

    old = Probe(bench, "old", flags)
    processes.append(old.process)
    start_seconds = old.wait_for_log("capturing on")
    sender = subprocess.Popen([bench.tapline, *traffic, "-i", "wire0", "--rate", str(args.rate)])
    processes.append(sender)
    time.sleep(args.seconds / 5)
    new = Probe(bench, "new", flags)
    processes.append(new.process)
    takeover_seconds = new.wait_for_log("capturing on")
    if sender.poll() is not None:
        sys.exit("the traffic ended before the takeover; increase --seconds")
    overlap_seconds = new.wait_for_log("the takeover is complete")
    if sender.wait() or old.process.wait():
        sys.exit(old.log.read_text())
    exit_seconds = new.stop()

    actual, expected = count_records(bench.output / "records"), count_records(expected_path)
    missing, unexpected = expected - actual, actual - expected
    print(describe_machine())
    durations = [start_seconds, takeover_seconds, overlap_seconds, exit_seconds]
    print_table(["Start s", "Takeover s", "Overlap s", "Exit s"], [[f"{seconds:.1f}" for seconds in durations]])
    packets = [old.get_packet_count("processed"), new.get_packet_count("processed")]
    packets.append(old.get_packet_count("dropped") + new.get_packet_count("dropped"))
    counts = [*packets, expected.total(), missing.total(), unexpected.total()]
    print_table(
        ["Old packets", "New packets", "Dropped", "Records", "Missing", "Unexpected"], [[f"{n:,}" for n in counts]]
    )
    for label, records in [("missing", missing), ("unexpected", unexpected)]:
        for record in sorted(records)[:5]:
            print(f"{label}: {record}")
    if actual != expected:
        print(old.log.read_text(), new.log.read_text())
    return actual == expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--rate", type=int, default=100_000, help="packets a second (default: 100,000)")
    parser.add_argument("--seconds", type=int, default=15, help="of traffic (default: 15)")
    parser.add_argument("--profile", default="mix", help="of `tapline generate` (default: mix)")
    parser.add_argument("--driver", default="xdp", help="(default: xdp)")
    parser.add_argument("--workers", type=int, default=2, help="(default: 2)")
    parser.add_argument("--queues", type=int, default=2, help="of the veth pair (default: 2)")
    args = parser.parse_args()
    require("ip", "unshare")
    if NAMESPACE_VARIABLE not in os.environ:
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], {**os.environ, NAMESPACE_VARIABLE: "1"})
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    shape = f"numrxqueues {args.queues} numtxqueues {args.queues} mtu 1700"
    for step in [f"add tap0 {shape} type veth peer name wire0 {shape}", "set tap0 up", "set wire0 up", "set lo up"]:
        subprocess.run(["ip", "link", *step.split()], check=True)

    processes: list[subprocess.Popen[bytes]] = []
    with prepare_bench(args) as bench:
        try:
            sys.exit(0 if run_takeover(bench, args, processes) else 1)
        finally:
            for process in processes:
                process.kill()


if __name__ == "__main__":
    main()
