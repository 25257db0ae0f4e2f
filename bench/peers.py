#!/usr/bin/env python3
"""Times Tapline beside Suricata, httpry, ndpiReader, nfpcapd, tshark and cat, on one core and the same files."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from shlex import split

import chart
from measure import (
    BENCH,
    SLOW_SECONDS,
    Bench,
    Command,
    Cost,
    add_arguments,
    describe_machine,
    median,
    pin_to_one_core,
    prepare_bench,
    print_table,
    require,
)

PEERS = ("Suricata", "httpry", "ndpiReader", "nfpcapd", "tshark")
# `Tapline` has default flags. This one makes only the records that Suricata does.
REQUESTS_ONLY = "Tapline, requests only"
LOGGED = ("http", "tls", "quic")
# A peer that reports less than this share of what is in a generated capture has not done the work.
MIN_REPORTED_SHARE = 0.95
# How many times REQUESTS_ONLY must be faster.
MIN_SPEEDUPS = {("requests", "Suricata"): 15, ("requests", "httpry"): 2, ("mix", "Suricata"): 6, ("mix", "httpry"): 2}


@dataclass(frozen=True)
class Tool:
    name: str
    command: Callable[[Path], Command]
    # What it should report, as keys of `count_expected`, and how to count what it did report in the output directory.
    reports: tuple[str, ...] = ()
    count: Callable[[Path], int] = lambda _: 0
    stdout: str = "stdout"


def create_line_counter(name: str, pattern: bytes) -> Callable[[Path], int]:
    def count(directory: Path) -> int:
        regex = re.compile(pattern)
        with (directory / name).open("rb") as lines:
            return sum(1 for line in lines if regex.search(line))

    return count


def count_ndpi_packets(directory: Path) -> int:
    found = re.search(r"IP packets:\s+(\d+)", (directory / "stdout").read_text(errors="replace"))
    return int(found[1]) if found else 0


def count_nfpcapd_packets(directory: Path) -> int:
    files = [file for file in directory.glob("nfcapd.*") if "current" not in file.name]
    summaries = (subprocess.check_output(["nfdump", "-r", file, "-I"], text=True) for file in files)
    return sum(int(count) for summary in summaries for count in re.findall(r"(?m)^Packets: (\d+)", summary))


def count_flow_packets(tapline: Path, directory: Path) -> int:
    with subprocess.Popen([tapline, "decode", directory / "out"], stdout=subprocess.PIPE) as decoder:
        regex = re.compile(rb'"packets_(?:up|down)":(\d+)')
        return sum(int(count) for line in decoder.stdout or () for count in regex.findall(line))


def list_tools(bench: Bench, suricata: str) -> list[Tool]:
    httpry = split("-m get -f timestamp,source-ip,dest-ip,method,host,request-uri,user-agent,referer -o out")
    fields = split("frame.time_epoch ip.src ipv6.src http.host http.request.uri tls.handshake.extensions_server_name")
    tshark = ["-Y", "http.request or tls.handshake.type == 1", "-T", "fields", *(f"-e{field}" for field in fields)]
    settings: Command = ["-c", BENCH / "suricata.yaml", *split("-l . --runmode single -k none --disable-detection")]
    return [
        Tool("cat", lambda file: ["cat", file], stdout=os.devnull),
        Tool(
            "Tapline",
            lambda file: [bench.tapline, "replay", file, "--format", "protobuf", "--output", "out"],
            ("packets",),
            lambda directory: count_flow_packets(bench.tapline, directory),
        ),
        Tool(REQUESTS_ONLY, lambda file: bench.replay(file, "--output", "out"), LOGGED, create_line_counter("out", b"^")),
        Tool(
            "httpry",
            lambda file: ["httpry", "-q", "-r", file, *httpry, "tcp dst port 80"],
            ("get",),
            create_line_counter("out", b"\tGET\t"),
        ),
        Tool("ndpiReader", lambda file: ["ndpiReader", "-i", file], ("packets",), count_ndpi_packets),
        Tool(
            "nfpcapd",
            lambda file: ["nfpcapd", "-r", file, "-w", ".", "-B", "2000000"],
            ("packets",),
            count_nfpcapd_packets,
        ),
        Tool(
            "Suricata",
            lambda file: [suricata, "-r", file, *settings],
            LOGGED,
            create_line_counter("eve.json", rb'"event_type":"http"|"sni":'),
        ),
        Tool("tshark", lambda file: ["tshark", "-n", "-r", file, *tshark], LOGGED, create_line_counter("stdout", b"^")),
    ]


def count_expected(answers: Path) -> Counter[str]:
    """Counts the contents of a generated capture: records by type, GET requests and packets."""
    expected_counts: Counter[str] = Counter()
    with answers.open() as lines:
        for record in map(json.loads, lines):
            expected_counts[record["type"]] += 1
            expected_counts["get"] += record.get("method") == "GET"
            expected_counts["packets"] += record.get("packets_up", 0) + record.get("packets_down", 0)
    return expected_counts


def measure_tools(bench: Bench, tools: list[Tool], capture: Path) -> tuple[dict[str, Cost], dict[str, int]]:
    """Each tool's cost, net of its start-up on an almost empty file, and how much it reported."""
    minimal_capture = bench.generate("requests", 1)
    runs: dict[str, list[Cost]] = {tool.name: [] for tool in tools}
    starts: dict[str, list[Cost]] = {tool.name: [] for tool in tools}
    reported = {}
    for _ in range(bench.rounds):
        for tool in tools:
            if any(run.seconds > SLOW_SECONDS for run in runs[tool.name]):
                continue
            starts[tool.name].append(bench.run(tool.command(minimal_capture), tool.stdout))
            runs[tool.name].append(bench.run(tool.command(capture), tool.stdout))
            if tool.name not in reported:
                reported[tool.name] = tool.count(bench.output)
    net = {
        name: Cost(max(median(costs).seconds - median(starts[name]).seconds, 1e-4), median(costs).peak_bytes)
        for name, costs in runs.items()
    }
    return net, reported


def check_result(
    workload: str, tool: Tool, ratio: float, reported: int, expected_counts: Counter[str]
) -> Iterable[str]:
    expected = sum(expected_counts[key] for key in tool.reports)
    is_ours = tool.name.startswith("Tapline")
    if expected and (reported != expected if is_ours else reported < MIN_REPORTED_SHARE * expected):
        yield f"{workload}: {tool.name} reported {reported:,} of {expected:,}, so its time does not count"
    if ratio < (minimum := MIN_SPEEDUPS.get((workload, tool.name), 0)):
        yield f"{workload}: {REQUESTS_ONLY} is {ratio:.1f} times as fast as {tool.name}; the minimum is {minimum}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("files", nargs="*", type=Path, help="captures to time (default: generated operator, requests and mix)")
    parser.add_argument("--suricata", default="suricata", help="the program, such as fetch-suricata.sh makes")
    parser.add_argument("--skip", action="append", default=[], choices=PEERS, help="omit a peer")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the results")
    args = parser.parse_args()
    suricata = str(Path(args.suricata).resolve()) if "/" in args.suricata else args.suricata

    errors: list[str] = []
    seconds: dict[str, dict[str, float]] = {}
    with prepare_bench(args) as bench, pin_to_one_core():
        tools = [tool for tool in list_tools(bench, suricata) if tool.name not in args.skip]
        require(*(str(tool.command(Path())[0]) for tool in tools))
        print(
            f"{describe_machine()}. CPU seconds on one core, net of start-up; median of {bench.rounds} interleaved runs.\n"
        )
        for source in args.files or ["operator", "requests", "mix"]:
            if isinstance(source, Path):
                workload, capture, expected_counts = source.name, source.resolve(), Counter[str]()
                bench.warm(capture)
            else:
                workload, capture = source, bench.generate(source, answers=True)
                expected_counts = count_expected(capture.with_suffix(".json"))
            # A generated capture may have nothing that a tool reports.
            selected = [
                tool
                for tool in tools
                if not (tool.reports and expected_counts) or any(expected_counts[key] for key in tool.reports)
            ]
            costs, reported = measure_tools(bench, selected, capture)
            rows = []
            for tool in selected:
                cost, expected = costs[tool.name], sum(expected_counts[key] for key in tool.reports)
                ratios = [cost.seconds / costs[name].seconds for name in ("Tapline", REQUESTS_ONLY)]
                share = f" of {expected:,}" if expected else ""
                work = f"{reported[tool.name]:,}{share} {'/'.join(tool.reports)}" if tool.reports else ""
                figures = [f"{cost.seconds:.3f}", *(f"{ratio:.2f}" for ratio in ratios), f"{cost.peak_bytes / 1e6:.0f}"]
                rows.append([tool.name, *figures, work])
                errors += check_result(workload, tool, ratios[1], reported[tool.name], expected_counts)
            title = f"{workload}, {capture.stat().st_size / 1e6:,.0f} MB"
            print_table([title, "CPU s", "× Tapline", "× requests only", "Peak MB", "Reported"], rows)
            seconds[title] = {name: cost.seconds for name, cost in costs.items()}
    if args.chart:
        args.chart.write_text(chart.draw(seconds, f"CPU seconds on one core; less is better. {describe_machine()}."))
    for error in errors:
        print(error, file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
