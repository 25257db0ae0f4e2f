#!/usr/bin/env python3
"""The CPU that each way of exporting, decoding and draining takes, against a real broker. Run it as root."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

from fixture import (
    ProbeFixture,
    create_fixture,
    create_parser,
    require,
    run,
    wait_until,
)

RECORDS = {"default flags": [], "requests only": ["--keep-media", "--records", "http,tls,quic"]}


def measure_cpu_seconds(*command: object) -> float:
    child = subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    require(status == 0, f"{command} failed")
    return usage.ru_utime + usage.ru_stime


def compare_sinks(fixture: ProbeFixture, capture: Path, label: str, rounds: int) -> None:
    report = fixture.directory / "replay.json"
    replay = [fixture.tapline, "replay", capture, "--workers", "1", "--report", report, *RECORDS[label]]
    sinks = {"protobuf to Kafka": [], "JSON to Kafka": ["--format", "json"]}
    ratios: dict[str, list[float]] = {name: [] for name in sinks}
    sizes = {}
    for _ in range(rounds):
        baseline = measure_cpu_seconds(*replay, "--format", "protobuf", "--output", "/dev/null")
        for name, options in sinks.items():
            topic = f"cost{time.time_ns()}"
            ratios[name].append(
                measure_cpu_seconds(*replay, "--kafka", fixture.brokers, "--topic", topic, *options) / baseline
            )
            # The broker stores each request's batch as it came.
            sizes[name] = sum(log.stat().st_size for log in fixture.directory.glob(f"kafka/data/{topic}-*/*.log"))
    records = json.loads(report.read_text())["records"]["delivered"]
    for name in sinks:
        ratio, size = statistics.median(ratios[name]), sizes[name] / records
        print(f"{label}, {name}: {ratio:.2f} times the null sink, {size:.0f} bytes a record", flush=True)


def time_decode(fixture: ProbeFixture, capture: Path) -> None:
    file, report = fixture.directory / "records.pb", fixture.directory / "replay.json"
    measure_cpu_seconds(
        fixture.tapline, "replay", capture, "--format", "protobuf", "--output", file, "--report", report
    )
    measure_cpu_seconds(fixture.tapline, "replay", capture, "--kafka", fixture.brokers, "--topic", "decode")
    records = json.loads(report.read_text())["records"]["delivered"]
    for name, source in {"a file": [str(file)], "Kafka": ["--kafka", fixture.brokers, "--topic", "decode"]}.items():
        print(
            f"decode from {name}: {records / measure_cpu_seconds(fixture.tapline, 'decode', *source):,.0f} records a CPU-second"
        )


def time_drain(fixture: ProbeFixture, packets: int) -> None:
    fixture.run_kafka_script("topic", "drain")
    fixture.run_kafka_script("crash")
    fixture.start_probe("--topic", "drain", "--aaa-from", "172.16.0.0/12")
    run(fixture.tapline, "generate", "-i", "wire0", "--profile", "requests", "--packets", packets)
    spooled = fixture.stop_probe()
    records = spooled["records"]["spooled"]
    fixture.run_kafka_script("start")
    probe = fixture.start_probe("--topic", "drain")
    wait_until("an empty spool", lambda: not fixture.list_segments())
    tasks = Path(f"/proc/{probe}/task").iterdir()
    threads = [task for task in tasks if (task / "comm").read_text().startswith(("export", "rdk"))]
    seconds = sum(int((task / "schedstat").read_text().split()[0]) for task in threads) / 1e9
    size = spooled["spool"]["bytes"] / records
    print(f"spool: {size:.0f} bytes a record; drains at {records / seconds:,.0f} records a CPU-second")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--packets", type=int, default=3_000_000)
    options = parser.parse_args()
    with create_fixture(options.tapline) as fixture:
        capture = fixture.directory / "requests.pcap"
        run(fixture.tapline, "generate", "--profile", "requests", "--packets", options.packets, "--output", capture)
        for label in RECORDS:
            compare_sinks(fixture, capture, label, options.rounds)
        time_decode(fixture, capture)
        time_drain(fixture, options.packets)


if __name__ == "__main__":
    main()
