#!/usr/bin/env python3
"""Times Tapline beside another build of it, with default flags and protobuf output, on one core."""

from __future__ import annotations

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from measure import (
    Bench,
    add_arguments,
    describe_machine,
    pin_to_one_core,
    prepare_bench,
    print_table,
    require,
)

# The Starts of the `operator` profile and their responses, which precede its traffic.
START_PACKETS = 600_000


@dataclass(frozen=True)
class Workload:
    profile: str
    # What the time is divided by.
    count: int
    unit: str = "packet"
    flags: tuple[str, ...] = ()
    # Only this many of the profile's first packets, if it is set.
    packet_limit: int | None = None


WORKLOADS = {
    "operator": Workload("operator", 5_600_000),
    "operator-gtp": Workload("operator-gtp", 5_600_000),
    "operator-small": Workload("operator-small", 5_000_000),
    "starts": Workload("operator", START_PACKETS // 2, "Start", packet_limit=START_PACKETS),
    "mix": Workload("mix", 1_250_000),
    "requests": Workload("requests", 1_000_000),
    "small": Workload("small", 5_000_000),
    "small-10m": Workload("small-10m", 50_000_000, flags=("--memory", "16GiB")),
}


def generate_capture(bench: Bench, workload: Workload) -> Path:
    capture = bench.generate(workload.profile)
    if workload.packet_limit is None:
        return capture
    require("editcap")
    prefix = capture.with_suffix(".prefix.pcap")
    bench.run(["editcap", "-F", "pcap", "-r", capture, prefix, f"1-{workload.packet_limit}"])
    return prefix


def measure_workload(bench: Bench, baseline: Path, name: str) -> list[str]:
    workload = WORKLOADS[name]
    capture = generate_capture(bench, workload)
    arguments = ["replay", str(capture), "--format", "protobuf", "--output", "/dev/null", *workload.flags]
    with pin_to_one_core():
        old, new = bench.compare({"old": [baseline, *arguments], "new": [bench.tapline, *arguments]}).values()
    capture.unlink()
    nanoseconds = [f"{cost.seconds * 1e9 / workload.count:,.0f} a {workload.unit}" for cost in (old, new)]
    megabytes = [f"{cost.peak_bytes / 1e6:,.0f}" for cost in (old, new)]
    return [name, *nanoseconds, f"{old.seconds / new.seconds:.2f}×", *megabytes]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("baseline", type=Path, help="the other build, such as that of the last release")
    parser.add_argument("--only", action="append", choices=list(WORKLOADS), help="run just this; may be repeated")
    args = parser.parse_args()
    if not args.baseline.is_file():
        sys.exit(f"{args.baseline} does not exist")
    with prepare_bench(args) as bench:
        print(f"{describe_machine()}. CPU time on one core; medians of {bench.rounds} interleaved runs.\n")
        rows = [measure_workload(bench, args.baseline.resolve(), name) for name in args.only or WORKLOADS]
    print_table(["Workload", "Baseline: ns", "This build: ns", "Speed", "Baseline: peak MB", "This build: peak MB"], rows)
    return 0


if __name__ == "__main__":
    sys.exit(main())
