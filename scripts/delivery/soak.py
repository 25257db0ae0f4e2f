#!/usr/bin/env python3
"""Steady traffic into a broker that is killed every four minutes; the probe's memory must stay flat. Run it as root."""

import re
import subprocess
import time
from pathlib import Path

from fixture import create_fixture, create_parser, require, wait_until

CYCLE_MINUTES = 4
OUTAGE_SECONDS = 20


def read_resident_mib(process: int) -> float:
    match = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    assert match, "the probe has ended"
    return int(match[1]) / 1024


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--rate", type=int, default=10_000, help="packets a second")
    options = parser.parse_args()
    memory = []
    with create_fixture(options.tapline) as fixture:
        probe = fixture.start_probe("--aaa-from", "172.16.0.0/12")
        flags = f"--profile requests --rate {options.rate} --packets {options.rate * 60 * options.minutes}"
        with subprocess.Popen([fixture.tapline, "generate", "-i", "wire0", *flags.split()]) as generator:
            try:
                start = time.monotonic()
                for minute in range(1, options.minutes + 1):
                    if minute % CYCLE_MINUTES == 2:
                        fixture.run_kafka_script("crash")
                        time.sleep(OUTAGE_SECONDS)
                        fixture.run_kafka_script("start")
                    time.sleep(max(0, start + 60 * minute - time.monotonic()))
                    memory.append(read_resident_mib(probe))
                    print(f"minute {minute}: {memory[-1]:.1f} MiB resident", flush=True)
            finally:
                generator.terminate()
        wait_until("an empty spool", lambda: not fixture.list_segments())
        report = fixture.stop_probe()
        with subprocess.Popen(
            [fixture.tapline, "decode", "--kafka", fixture.brokers], stdout=subprocess.PIPE
        ) as decode:
            in_kafka = sum(1 for _ in decode.stdout or [])
    print(f"packets: {report['packets']}\nrecords: {report['records']}\ndistinct records in Kafka: {in_kafka}")
    require(report["records"]["lost"] == 0 and in_kafka == report["records"]["delivered"], "records are missing")
    # The first two cycles fill the flow table and the buffers.
    early, late = max(memory[: 2 * CYCLE_MINUTES]), max(memory[-CYCLE_MINUTES:])
    require(late <= 1.05 * early, f"memory grew from {early:.1f} to {late:.1f} MiB")


if __name__ == "__main__":
    main()
