#!/usr/bin/env python3
"""Checks that floods stay inside --memory, while the ordinary traffic mixed in keeps its records."""

from __future__ import annotations

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

SYN, ACK, FIN = 0x02, 0x10, 0x01
SERVER = 0xC0000201
FLOOD, ORDINARY = 0x0B000000, 0x0A000000
STEPS_PER_ORDINARY_PACKET = 2000
REQUEST = b"GET /ordinary HTTP/1.1\r\nHost: example.com\r\n\r\n"
RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
UNTERMINATED_HEAD = b"GET /endless HTTP/1.1\r\nX: " + b"x" * 1200
HEADERS = struct.Struct("!BxHHHBBxxIIHHIIBBHxxxx")


def build_segment(client: int, up: bool, flags: int, seq: int, ack: int, data: bytes = b"", fragment: int = 0) -> bytes:
    ends = (client, SERVER, 40000, 80) if up else (SERVER, client, 80, 40000)
    return HEADERS.pack(0x45, 40 + len(data), seq & 0xFFFF, fragment, 64, 6, *ends, seq, ack, 0x50, flags, 65535) + data


def generate_ordinary_traffic() -> Iterator[bytes]:
    """One connection after another, each with a request in two segments."""
    request_end, response_end = 1 + len(REQUEST), 1 + len(RESPONSE)
    for client in range(ORDINARY, FLOOD):
        yield build_segment(client, True, SYN, 0, 0)
        yield build_segment(client, False, SYN | ACK, 0, 1)
        yield build_segment(client, True, ACK, 1, 1, REQUEST[:9])
        yield build_segment(client, True, ACK, 10, 1, REQUEST[9:])
        yield build_segment(client, False, ACK | FIN, 1, request_end, RESPONSE)
        yield build_segment(client, True, ACK | FIN, request_end, response_end + 1)


def build_half_open(step: int) -> list[bytes]:
    return [build_segment(FLOOD + step, True, SYN, 0, 0)]


def build_fragments(step: int) -> list[bytes]:
    return [build_segment(FLOOD + step, True, ACK, 1, 1, UNTERMINATED_HEAD[:1204], fragment=0x2000)]


def build_unterminated_head(step: int) -> list[bytes]:
    return [
        build_segment(FLOOD + step, True, SYN, 0, 0),
        build_segment(FLOOD + step, True, ACK, 1, 1, UNTERMINATED_HEAD),
    ]


def check_flood(tapline: str, memory_mib: int, flood: Callable[[int], list[bytes]], steps: int, scratch: Path) -> bool:
    rules, output, report = (scratch / f"{flood.__name__}.{suffix}" for suffix in ("toml", "json", "report"))
    rules.write_text('[[rule]]\naction = "drop"\nclient_ip = "11.0.0.0/8"\n')
    flags = [f"--memory={memory_mib}MiB", f"--rules={rules}", f"--output={output}", f"--report={report}"]
    probe = subprocess.Popen([tapline, "replay", "-", *flags], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert probe.stdin is not None
    probe.stdin.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101))
    connections, others = steps // STEPS_PER_ORDINARY_PACKET // 6, generate_ordinary_traffic()
    for batch in range(connections * 6):
        first = batch * STEPS_PER_ORDINARY_PACKET
        packets = [packet for step in range(first, first + STEPS_PER_ORDINARY_PACKET) for packet in flood(step)] + [
            next(others)
        ]
        time = struct.pack("<II", 1_800_000_000 + first // 1_000_000, first % 1_000_000)
        probe.stdin.write(b"".join(time + struct.pack("<II", len(packet), len(packet)) + packet for packet in packets))
    probe.stdin.close()
    _, status, usage = os.wait4(probe.pid, 0)
    if status != 0:
        sys.exit(f"{tapline} replay failed on {flood.__name__}")
    record_count = sum(json.loads(line).get("status") == 200 for line in output.read_text().splitlines())
    limits = [name for name, count in json.loads(report.read_text())["limits"].items() if count]
    peak_mib = usage.ru_maxrss / 1024
    print(
        f"{flood.__name__.removeprefix('build_')}: {steps:,} steps, {peak_mib:.0f} of {memory_mib} MiB, {record_count} of {connections} records,",
        limits,
    )
    return peak_mib <= memory_mib and record_count == connections


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tapline", default="target/release/tapline")
    parser.add_argument("--memory-mib", type=int, default=256)
    args = parser.parse_args()
    floods = [(build_half_open, 10_008_000), (build_fragments, 1_008_000), (build_unterminated_head, 1_008_000)]
    with tempfile.TemporaryDirectory() as scratch:
        passed = [check_flood(args.tapline, args.memory_mib, flood, steps, Path(scratch)) for flood, steps in floods]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
