#!/usr/bin/env python3
"""Measures live capture on a veth pair, in a network namespace of its own, against a bare AF_XDP loop. Needs root."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from measure import (
    BENCH,
    Bench,
    Command,
    add_arguments,
    describe_machine,
    prepare_bench,
    print_table,
    require,
)

NAMESPACE_VARIABLE = "BENCH_IN_OWN_NAMESPACE"


@dataclass(frozen=True)
class Result:
    """On veth the XDP program and the copy run on the sender's CPU, so the sender's cost sets the rate."""

    rate: float
    sender_ns: float
    receiver_ns: float
    lost: float
    shunted: float


def read_cpu_seconds(process: subprocess.Popen[str]) -> float:
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def wait_for_idle_cpu_seconds(process: subprocess.Popen[str]) -> float:
    """The CPU time of a receiver once it is idle."""
    before = -1.0
    while (now := read_cpu_seconds(process)) - before > 0.02:
        before = now
        time.sleep(0.25)
    return now


def start_receiver(bench: Bench, command: Command) -> subprocess.Popen[str]:
    log = bench.output / "log"
    pinned: Command = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *command]
    with log.open("w") as errors:
        receiver = subprocess.Popen(pinned, cwd=bench.output, stdout=subprocess.PIPE, stderr=errors, text=True)
    while "capturing" not in log.read_text().lower():
        if receiver.poll() is not None:
            sys.exit(log.read_text())
        time.sleep(0.002)
    return receiver


def build_probe_command(bench: Bench, *arguments: str) -> Command:
    files = ["--output", "records", "--report", "report", "--state-dir", "state"]
    return [bench.tapline, "capture", "--workers", "1", "--aaa-from", "172.16.0.0/12", *files, *arguments]


def stop_probe(bench: Bench, receiver: subprocess.Popen[str]) -> tuple[int, int]:
    """Returns the packets that a probe counted in flows, and how many of those were shunted."""
    receiver.send_signal(signal.SIGINT)
    receiver.communicate()
    (bench.output / "records").unlink()
    packets = json.loads((bench.output / "report").read_text())["packets"]
    return packets["processed"] + packets["shunted"], packets["shunted"]


def measure_veth(bench: Bench, command: Command, packets: int) -> Result:
    receiver = start_receiver(bench, command)
    started = read_cpu_seconds(receiver)
    traffic = ["generate", "--profile", "mix", "--packets", str(packets), "-i", "wire0", "--rate", "0"]
    sender: Command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), bench.tapline, *traffic]
    before = os.times()
    stderr_text = subprocess.run(sender, check=True, stderr=subprocess.PIPE, text=True).stderr
    sending = sum(os.times()[2:4]) - sum(before[2:4])
    sent, rate = map(int, re.findall(r"(\d+) packets", stderr_text))
    receiving = wait_for_idle_cpu_seconds(receiver) - started
    counted, shunted = (
        stop_probe(bench, receiver) if command[0] == bench.tapline else (int(receiver.communicate()[0]), 0)
    )
    return Result(rate, sending / sent * 1e9, receiving / sent * 1e9, sent - counted, shunted / sent)


def measure_dpdk(bench: Bench, packets: int) -> float:
    """Packets for each CPU second through DPDK's pcap device, whose reading of the file is included."""

    def measure_capture(capture: Path) -> tuple[int, float]:
        receiver = start_receiver(
            bench, build_probe_command(bench, "--driver", "dpdk", "-i", f"net_pcap0,rx_pcap={capture}")
        )
        seconds = wait_for_idle_cpu_seconds(receiver)
        return stop_probe(bench, receiver)[0], seconds

    (few, start_up), (many, seconds) = (
        measure_capture(bench.generate("mix", 10)),
        measure_capture(bench.generate("mix", packets)),
    )
    return (many - few) / (seconds - start_up)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--bare", type=Path, default=BENCH.parent / "target/release/examples/bare")
    parser.add_argument("--packets", type=int, default=1_250_000, help="in each run (default: 1,250,000)")
    parser.add_argument("--dpdk", action="store_true", help="also time a virtual device, in a build with DPDK")
    args = parser.parse_args()
    require("ip", "taskset", "unshare")
    if not args.bare.is_file():
        sys.exit(f"{args.bare} does not exist; run `cargo build --release -p tapline-capture --example bare`")
    if NAMESPACE_VARIABLE not in os.environ:
        inside = {**os.environ, NAMESPACE_VARIABLE: "1", "LIBXDP_SKIP_DISPATCHER": "1"}
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], inside)
    Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
    for step in ["add tap0 type veth peer name wire0", "set tap0 up", "set wire0 up", "set lo up"]:
        subprocess.run(["ip", "link", *step.split()], check=True)

    with prepare_bench(args) as bench:
        receivers: dict[str, Command] = {"bare AF_XDP loop": [args.bare.resolve(), "tap0"]}
        for flags in ["--driver xdp", "--driver xdp --shunt", "--driver packet"]:
            receivers[flags] = build_probe_command(bench, "-i", "tap0", *flags.split())
        rounds = [[measure_veth(bench, each, args.packets) for each in receivers.values()] for _ in range(bench.rounds)]
        rows, bare = [], statistics.median(results[0].sender_ns for results in rounds)
        for name, results in zip(receivers, zip(*rounds, strict=True), strict=True):
            medians = Result(*map(statistics.median, zip(*map(astuple, results), strict=True)))
            costs = [f"{medians.sender_ns:.0f}", f"{bare / medians.sender_ns:.0%}", f"{medians.receiver_ns:.0f}"]
            worst = max(result.lost for result in results)
            rows.append([name, f"{medians.rate / 1e6:.2f}", *costs, f"{medians.shunted:.0%}", f"{worst:.0f}"])
        print(describe_machine())
        print_table(["mix", "Mpps", "Sender ns", "Rate against bare", "Receiver ns", "Shunted", "Max lost"], rows)
        if args.dpdk:
            rate = statistics.median(measure_dpdk(bench, args.packets) for _ in range(bench.rounds))
            print(f"DPDK net_pcap: {rate / 1e6:.2f} million packets for each CPU second")


if __name__ == "__main__":
    main()
