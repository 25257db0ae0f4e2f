#!/usr/bin/env python3
"""Checks the `session` records of NAT captures against tshark's decoding in each CAPTURE.facts.json.

usage: check-nat.py TAPLINE DIRECTORY

Each event with an outside port must give one record. A record without that port must give none, since other
subscribers share its address.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

DELETE_EVENTS = {"2", "5", "7", "9", "11"}
PROTOCOL_NAMES = {"6": "tcp", "17": "udp"}

Mapping = tuple[str, str, str, str]


def list_expected_mappings(capture: Path) -> Counter[Mapping]:
    events = json.loads(Path(f"{capture}.facts.json").read_text())["nat_events"]
    return Counter(
        (
            "stop" if event.get("event") in DELETE_EVENTS else "start",
            event["inside"],
            f"{event['outside']}:{event['outside_port']}-{event['outside_port']}",
            PROTOCOL_NAMES[event["protocol"]],
        )
        for event in events
        if "outside_port" in event and event["protocol"] in PROTOCOL_NAMES
    )


def list_actual_mappings(program: str, capture: Path) -> Counter[Mapping]:
    command = [program, "replay", "--records", "session", str(capture)]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    return Counter(
        (record["event"], record["client_ip"], ",".join(record["addresses"]), record["protocol"])
        for record in map(json.loads, lines)
        if record["source"] == "nat"
    )


def main() -> int:
    program, directory = sys.argv[1:]
    captures = sorted(Path(directory).glob("*.pcap"))
    failure_count = 0
    for capture in captures:
        expected, actual = list_expected_mappings(capture), list_actual_mappings(program, capture)
        print(f"{'ok' if expected == actual else 'FAILED'} {capture.name}: {actual.total()} of {expected.total()} mappings")
        for label, difference in (("missing", expected - actual), ("unexpected", actual - expected)):
            for mapping in difference:
                print(f"  {label}: {mapping}")
        failure_count += expected != actual
    return int(failure_count > 0 or not captures)


if __name__ == "__main__":
    sys.exit(main())
