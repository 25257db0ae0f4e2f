#!/usr/bin/env python3
"""Times Tapline against itself: other traffic, inputs, options and sinks, each beside its baseline in the same run."""

from __future__ import annotations

import argparse
import json
import secrets
import socketserver
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import (
    BENCH,
    Bench,
    Command,
    add_arguments,
    describe_machine,
    pin_to_one_core,
    prepare_bench,
    print_table,
    require,
)

RULES = """
[[rule]]
action = "drop"
host = ["*.ads.example", "tracker.*", "*metrics*"]

[[rule]]
action = "drop"
server_ip = ["192.0.2.0/24", "2001:db8:dead::/48"]

[tables]
service = "services.csv"
"""


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str
    minimum: float | None = None
    maximum: float | None = None

    def format_limit(self) -> str:
        return f"≥ {self.minimum:g}" if self.minimum else f"≤ {self.maximum:g}" if self.maximum else ""

    def is_out_of_range(self) -> bool:
        return not (self.minimum or 0) <= self.value <= (self.maximum or float("inf"))


def compare_with_first(bench: Bench, commands: Mapping[str, Command], maximum: float | None = None) -> Iterator[Figure]:
    with pin_to_one_core():
        (first, baseline), *others = bench.compare(commands).items()
    yield Figure(first, baseline.seconds, "CPU s")
    yield from (Figure(f"  {name}", cost.seconds / baseline.seconds, "×", maximum=maximum) for name, cost in others)


def build_shell_command(line: str, *arguments: str | Path) -> Command:
    return ["bash", "-o", "pipefail", "-c", line, "bash", *arguments]


def count_packets(capture: Path) -> int:
    return int(subprocess.check_output(["capinfos", "-TrMc", capture], text=True).split()[-1])


def measure_profiles(bench: Bench) -> Iterator[Figure]:
    require("capinfos")
    captures = {name: bench.generate(name) for name in ("mix", "mobile", "small")}
    commands = {name: bench.replay(capture, "--output", "out") for name, capture in captures.items()}
    commands["flows"] = [bench.tapline, "replay", "--workers", "1", captures["small"], "--output", "/dev/null"]
    commands["start"] = bench.replay(bench.generate("small", 1), "--output", "out")
    with pin_to_one_core():
        costs = bench.compare(commands)
    rate = {
        name: count_packets(file) / (costs[name].seconds - costs["start"].seconds) for name, file in captures.items()
    }
    yield Figure("mix", rate["mix"] / 1e6, "M packets a CPU s")
    yield Figure("mobile, against mix", rate["mobile"] / rate["mix"], "× the packet rate", minimum=0.8)
    yield Figure("small", rate["small"] / 1e6, "M packets a CPU s", minimum=5)
    yield Figure("small, with every record", costs["flows"].seconds / costs["small"].seconds, "× the CPU")
    per_flow = (costs["flows"].peak_bytes - costs["start"].peak_bytes) / 1e6
    yield Figure("a million open flows", per_flow, "bytes each", maximum=420)


def measure_networks(bench: Bench) -> Iterator[Figure]:
    """The traffic of `mix` behind each kind of signalling, with default flags."""
    replay: Command = [bench.tapline, "replay", "--format", "protobuf", "--output", "/dev/null"]
    captures = {name: bench.generate(name) for name in ("mix", "mobile", "5g", "cgnat", "ipoe")}
    yield from compare_with_first(bench, {name: [*replay, capture] for name, capture in captures.items()})
    for capture in captures.values():
        capture.unlink()


def measure_scale(bench: Bench) -> Iterator[Figure]:
    captures = {size: bench.generate("requests", size) for size in (1, 1_000_000, 10_000_000)}
    with pin_to_one_core():
        start, once, tenfold = bench.compare(
            {str(size): bench.replay(capture, "--output", "/dev/null") for size, capture in captures.items()}
        ).values()
    captures[10_000_000].unlink()
    # Closed flows are kept for some seconds, so memory is compared only once a capture is longer than that.
    piped = '"$1" generate --profile requests --packets "$2" --output - | "${@:3}" - --output /dev/null'
    short, long = (
        bench.run(build_shell_command(piped, bench.tapline, str(size), *bench.replay()))
        for size in (4 * 10**6, 4 * 10**7)
    )
    longer = (tenfold.seconds - start.seconds) / (once.seconds - start.seconds)
    yield Figure("10 million packets, against 1", longer, "× the CPU", maximum=11)
    yield Figure("10 million packets, against 1", tenfold.peak_bytes / once.peak_bytes, "× the memory")
    yield Figure("40 million packets, against 4", long.peak_bytes / short.peak_bytes, "× the memory", maximum=1.1)

    def measure_milliseconds() -> float:
        start_time = time.perf_counter()
        subprocess.run([bench.tapline, "replay", captures[1]], check=True, capture_output=True)
        return (time.perf_counter() - start_time) * 1000

    yield Figure("a file of one connection", min(measure_milliseconds() for _ in range(20)), "ms, wall", maximum=20)


def measure_inputs(bench: Bench) -> Iterator[Figure]:
    require("editcap", "gzip", "zstd")
    for profile in ("requests", "mix"):
        plain = bench.generate(profile)
        convert = 'editcap "$1" "$1ng" && editcap -F pcap -c 1000 "$1" "$1.part" && gzip -1k "$1" && zstd -q "$1"'
        bench.run(build_shell_command(convert, plain))
        bench.warm(*plain.parent.glob(f"{plain.stem}.*"))
        replay = bench.replay("--output", "out")
        parts = sorted(plain.parent.glob(f"{plain.name}_*"))
        commands: dict[str, Command] = {
            f"{profile}, pcap": [*replay, plain],
            "pcapng": [*replay, f"{plain}ng"],
            f"{len(parts):,} rotated files": [*replay, *parts],
            "standard input, from the file": build_shell_command('"${@:2}" - <"$1"', plain, *replay),
            "standard input, from cat (counted too)": build_shell_command('cat "$1" | "${@:2}" -', plain, *replay),
            "zstd": [*replay, f"{plain}.zst"],
            "zstd -t alone": ["zstd", "-qt", f"{plain}.zst"],
            "gzip": [*replay, f"{plain}.gz"],
            "gzip -t alone": ["gzip", "-t", f"{plain}.gz"],
        }
        yield from compare_with_first(bench, commands)
        for converted in plain.parent.glob(f"{plain.name}?*"):
            converted.unlink()


def measure_options(bench: Bench) -> Iterator[Figure]:
    capture = bench.generate("requests")
    rules, key, records = (bench.captures / name for name in ("rules.toml", "key", "records.pb"))
    rules.write_text(RULES)
    (bench.captures / "services.csv").write_text(
        "host,service\n" + "".join(f"s{n}.example,S{n}\n" for n in range(1000))
    )
    key.write_text(secrets.token_hex(32))
    bench.run(bench.replay(capture, "--format", "protobuf", "--output", records))
    replay = bench.replay(capture, "--output", "out")
    commands: dict[str, Command] = {
        "requests, JSON to a file": replay,
        "standard output": bench.replay(capture),
        "protobuf": [*replay, "--format", "protobuf"],
        "JSON to a .zst file": bench.replay(capture, "--output", "out.zst"),
        "default flags": [bench.tapline, "replay", capture],
        "rules": [*replay, "--rules", rules],
        "pseudonyms": [*replay, "--pseudonymize", key],
        "decode of its protobuf": [bench.tapline, "decode", records],
    }
    yield from compare_with_first(bench, commands)

    # A long table that names every domain in the traffic, against the starter table alone.
    bench.run(replay)
    with (bench.output / "out").open() as lines:
        domains = sorted({json.loads(line).get("domain") for line in lines} - {None})
    domains += (f"site-{n}.example" for n in range(100_000 - len(domains)))
    rows = "".join(f"{domain},Service {n % 2000}\n" for n, domain in enumerate(domains))
    (bench.captures / "long.csv").write_text("host,service\n" + rows)
    rules.write_text('[tables]\nservice = "long.csv"\n')
    idle = bench.replay(bench.generate("requests", 1), "--output", "out")
    with pin_to_one_core():
        plain, table, start, loaded = (
            cost.seconds
            for cost in bench.compare(
                {"plain": replay, "table": [*replay, "--rules", rules], "idle": idle, "load": [*idle, "--rules", rules]}
            ).values()
        )
    yield Figure("a look-up table of 100,000 lines: reading it", 1000 * (loaded - start), "ms")
    yield Figure("  using it", (table - loaded) / (plain - start), "× the CPU", maximum=1.1)
    yield Figure("  both, on this capture", table / plain, "× the CPU")


def measure_rules(bench: Bench) -> Iterator[Figure]:
    """Times 5,000 rules of each kind. They match almost no record, so that dropping records saves nothing."""
    conditions: dict[str, Callable[[int], str]] = {
        "hosts": lambda n: f'host = "www.site{n}.com"',
        "domains": lambda n: f'domain = "site{n}.com"',
        "suffixes": lambda n: f'host = "*.site{n}.com"',
        "patterns": lambda n: f'host = "*track{n}er*"',
        "paths": lambda n: f'path = "/api/v{n}/*"',
        "User-Agents": lambda n: f'user_agent = "*Robot{n}/*"',
        "networks": lambda n: f'server_ip = "198.{20 + n % 200}.{n // 200}.0/24"',
        "ports": lambda n: f"server_port = {10_000 + 3 * n}",
        "subscribers": lambda n: f'subscriber = "customer{n}@example.net"',
        "three conditions": lambda n: f'type = "http"\nserver_port = {80 + n % 50}\ndomain = "site{n // 50}.com"',
    }
    kinds = list(conditions.values())
    conditions["all of these kinds"] = lambda n: kinds[n % len(kinds)](n)
    for profile in ("requests", "mix"):
        replay: Command = [bench.tapline, "replay", "--workers", "1", bench.generate(profile), "--output", "out"]
        commands = {f"{profile}, default flags": replay}
        for index, (name, condition) in enumerate(conditions.items()):
            rules = bench.captures / f"rules-{index}.toml"
            rules.write_text("".join(f'[[rule]]\naction = "drop"\n{condition(n)}\n' for n in range(5000)))
            commands[f"5,000 rules: {name}"] = [*replay, "--rules", rules]
        yield from compare_with_first(bench, commands, maximum=1.1)


def measure_kafka(bench: Bench) -> Iterator[Figure]:
    script, home = BENCH.parent / "scripts/services/kafka.sh", bench.captures / "kafka"
    replay = bench.replay(bench.generate("requests"))
    bench.run([*replay, "--output", "out"])
    records = (bench.output / "out").read_bytes().count(b"\n")
    try:
        broker = subprocess.check_output([script, "start", home], text=True).strip()
        commands: dict[str, Command] = {
            "null": [*replay, "--format", "protobuf", "--output", "/dev/null"],
            "protobuf": [*replay, "--kafka", broker, "--topic", "packed"],
            "json": [*replay, "--kafka", broker, "--topic", "lines", "--format", "json"],
        }
        with pin_to_one_core():
            null, protobuf, lines = (cost.seconds for cost in bench.compare(commands).values())
        flows: Command = [bench.tapline, "replay", bench.generate("mobile"), "--records", "flow", "--report", "report"]
        bench.run([*flows, "--kafka", broker, "--topic", "flows"])
    finally:
        subprocess.run([script, "stop", home], check=False)
    # A broker stores batches as they came, so its log is what was on the wire.
    stored = sum(segment.stat().st_size for segment in home.rglob("packed-*/*.log"))
    yield Figure("protobuf to Kafka, against /dev/null", protobuf / null, "× the CPU", maximum=1.5)
    yield Figure("protobuf to Kafka", stored / (records * bench.rounds), "bytes a record", maximum=100)
    stored = sum(segment.stat().st_size for segment in home.rglob("flows-*/*.log"))
    flow_count = json.loads((bench.output / "report").read_text())["records"]["delivered"]
    yield Figure("  flow records of mobile", stored / flow_count, "bytes a record", maximum=100)
    yield Figure("JSON to Kafka, against the same", lines / null, "× the CPU")


class DiscardingHandler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        while self.request.recv(1 << 20):
            pass


def measure_ipfix(bench: Bench) -> Iterator[Figure]:
    replay: Command = [bench.tapline, "replay", bench.generate("operator"), "--records", "flow"]
    with socketserver.TCPServer(("127.0.0.1", 0), DiscardingHandler) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        commands: dict[str, Command] = {
            "flow records of operator, protobuf to /dev/null": [*replay, "--format=protobuf", "--output=/dev/null"],
            "IPFIX over TCP": [*replay, "--ipfix", f"tcp://127.0.0.1:{collector.server_address[1]}"],
        }
        yield from compare_with_first(bench, commands)
        collector.shutdown()


def measure_workers(bench: Bench) -> Iterator[Figure]:
    replay: Command = [bench.tapline, "replay", bench.generate("operator"), "--format=protobuf", "--output=/dev/null"]

    def measure_wall_seconds(worker_count: int) -> float:
        start_time = time.perf_counter()
        bench.run([*replay, "--workers", str(worker_count)])
        return time.perf_counter() - start_time

    gain = statistics.median(measure_wall_seconds(1) / measure_wall_seconds(2) for _ in range(bench.rounds))
    yield Figure("operator: a replay with two workers", gain, "× one")
    for profile in ("operator", "requests", "mix"):
        bench.run([bench.tapline, "bench", "--profile", profile, "--workers", "1,2", "--format", "json"])
        runs: list[dict[str, Any]] = list(map(json.loads, (bench.output / "stdout").read_text().splitlines()))
        alone, apart, crossed = runs
        yield Figure(f"{profile}: two workers, own queues", apart["mpps"] / alone["mpps"], "× one", minimum=1.8)
        yield Figure(f"{profile}: two workers, useless hashing", crossed["mpps"] / alone["mpps"], "× one")
        yield Figure(f"{profile}: hand-off", crossed["ns_per_packet"] / apart["ns_per_packet"], "× the CPU")


PARTS: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        measure_profiles,
        measure_networks,
        measure_scale,
        measure_inputs,
        measure_options,
        measure_rules,
        measure_kafka,
        measure_ipfix,
        measure_workers,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--only", action="append", choices=list(PARTS), help="run just this part; may be repeated")
    args = parser.parse_args()
    has_failed = False
    with prepare_bench(args) as bench:
        print(f"{describe_machine()}. Medians of {bench.rounds} interleaved runs.\n")
        for name in dict.fromkeys(args.only or PARTS):
            figures = list(PARTS[name](bench))
            rows = [
                [f.label, f"{f.value:.2f} {f.unit}", f.format_limit(), "FAILED" if f.is_out_of_range() else ""]
                for f in figures
            ]
            print_table([name, "Figure", "Limit", ""], rows)
            has_failed |= any(figure.is_out_of_range() for figure in figures)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
