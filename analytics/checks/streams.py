#!/usr/bin/env python3
"""The figures of docs/streams.md and docs/dashboard.md. Needs cargo build --release -p tapline-analytics."""

from __future__ import annotations

import argparse
import gzip
import json
import random
import re
import secrets
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import PROGRAM, ROOT, get_cpu_seconds, query_row, run_command

EXAMPLES = ROOT / "examples"
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
START, DAY = 1_772_323_200, 86400
VALUES = {"service": 20, "terminal": 80, "cell": 100}
# A window's seconds, and its domains.
PERIODS = {"5m": (300, 300), "1h": (3600, 5000), "1d": (DAY, 50_000)}


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


@contextmanager
def start_server(*arguments: object) -> Iterator[tuple[str, int]]:
    address = f"127.0.0.1:{find_free_port()}"
    command = [str(part) for part in (PROGRAM, *arguments, "--listen", address)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr and any("serving" in line for line in process.stderr), "it did not start"
            yield f"http://{address}", process.pid
        finally:
            process.terminate()


def measure_import(store: Path, stream: Path, files: Path, *flags: str) -> tuple[float, float, int]:
    """Returns the CPU seconds until the rows are stored and until the usage tables are current, and the row count."""
    command = [PROGRAM, "import", "--store", store, "--stream", stream, *flags, *sorted(files.iterdir())]
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE) as process:
        assert process.stderr and any(b"rows added" in line for line in process.stderr)
        import_seconds = get_cpu_seconds(process.pid)
        process.stderr.read()
        total_seconds = get_cpu_seconds(process.pid)
    row_count = query_row(store, "SELECT (SELECT count(*) FROM records) + (SELECT count(*) FROM set_aside)")[0]
    return import_seconds, total_seconds, row_count


def measure_files(directory: Path, scale: float) -> None:
    """The 4G example, into `records`."""
    count, rows, files = max(1, int(200 * scale)), 10_000, directory / "in"
    run_command(EXAMPLES / "4g-usage/make_files.py", files, "--files", count, "--rows", rows, "--subscribers", 100_000)
    import_seconds, total_seconds, row_count = measure_import(directory / "store", EXAMPLES / "4g-usage/xdr.toml", files)
    assert row_count == count * rows, row_count
    print(f"{row_count} gzip rows: {row_count / import_seconds:.0f} per CPU-second, {row_count / total_seconds:.0f} with the usage jobs")


def measure_rules(directory: Path, scale: float) -> None:
    """The proxy example's delimited files: with rules and one extraction, and then with all of its settings."""
    count, rows, files = max(1, int(200 * scale)), 10_000, directory / "in"
    example = shutil.copytree(EXAMPLES / "proxy-logs", directory / "example")
    run_command(example / "make_logs.py", files, "--files", count, "--rows", rows, "--sites", "north")
    (example / "key").write_text(secrets.token_hex(32))
    lines = (example / "proxy.toml").read_text().splitlines()
    other_settings = re.compile("pseudonymize|file_name|raw_")
    (example / "basic.toml").write_text("\n".join(line for line in lines if not other_settings.search(line)))
    rates = {}
    for name, label in [("basic", "rules and one extraction"), ("proxy", "pseudonyms, SQL and the file's name too")]:
        seconds, _, row_count = measure_import(directory / name, example / f"{name}.toml", files, "--define", "KEY_FILE=key")
        assert row_count == count * rows * 8 // 10, row_count
        rates[name] = count * rows / seconds
        print(f"{count * rows} gzip rows with {label}: {rates[name]:.0f} per CPU-second")
    assert rates["basic"] >= 500_000, "expected 500,000 rows per CPU-second with rules and one extraction"


def measure_devices(directory: Path, scale: float) -> None:
    vehicles, fixes, port = int(10_000 * scale), 10, find_free_port()
    (directory / "positions.toml").write_text(
        (EXAMPLES / "vehicles/positions.toml").read_text().replace("5010", str(port))
    )
    with start_server("run", "--store", directory / "store", "--streams", directory) as (url, pid):

        def get_metric(name: str) -> int:
            lines = LOCAL.open(f"{url}/metrics").read().decode().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith(f"tapline_analytics_stream_{name}{{"))

        command = [EXAMPLES / "vehicles/drive.py", port, "--vehicles", vehicles, "--fixes", fixes, "--pause", 1]
        peak, deadline = 0, time.monotonic() + 300
        with subprocess.Popen(list(map(str, command))):
            while get_metric("rows_total") < vehicles * fixes and time.monotonic() < deadline:
                peak = max(peak, get_metric("connections"))
                time.sleep(0.5)
        memory = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    found = query_row(directory / "store", "SELECT count(*) a, count(DISTINCT concat(vehicle, time)) b FROM positions")
    print(f"{peak} devices at once: {found[0]} of {vehicles * fixes} lines stored, peak memory {memory} MiB")
    assert found == [vehicles * fixes] * 2


def measure_dashboard(directory: Path, scale: float) -> None:
    """Generated results are imported as streams and renamed, which avoids running the jobs over a month of records."""
    store, generator, measures = (
        directory / "store",
        random.Random(1),
        ["users", "domains", "requests", "bytes_up", "bytes_down"],
    )
    types = {"window_start": "time", "dimension": "text", "value": "text", **dict.fromkeys(measures, "integer")}
    columns = ", ".join(f'{{ name = "{name}", type = "{column_type}" }}' for name, column_type in types.items())
    measure_rows = [",".join(str(generator.getrandbits(bits)) for bits in (12, 8, 16, 26, 30)) for _ in range(100_000)]
    settings = 'format = "delimited"\nheader = false\ntime = "window_start"\nindex = ["dimension", "value"]'
    for every, (seconds, domains) in PERIODS.items():
        counts = {**VALUES, "domain": max(1, int(domains * scale))}
        values = ["all,", *(f"{name},{name}{n}" for name, count in counts.items() for n in range(count))]
        stream, file = directory / f"generated_{every}.toml", directory / f"{every}.gz"
        stream.write_text(f"{settings}\ncolumns = [{columns}]")
        with gzip.open(file, "wt", 1) as out:
            for window in range(START, START + 30 * DAY, seconds):
                out.write("".join(f"{window},{value},{generator.choice(measure_rows)}\n" for value in values))
        run_command(PROGRAM, "import", "--store", store, "--stream", stream, file)
    for every in PERIODS:
        (store / f"usage_{every}").rename(directory / f"empty_{every}")
        (store / f"generated_{every}").rename(store / f"usage_{every}")

    with start_server("serve", "--store", store) as (url, _):
        month, week, day = (f"from=2026-03-{first:02}T00:00:00Z" for first in (1, 24, 30))
        paths = [
            "usage?dimension=all",
            "usage?dimension=domain&value=domain0",
            "top?dimension=cell",
            "top?dimension=domain",
        ]
        print("the median of 5 requests:")
        # The first three are what the dashboard chooses for those ranges.
        for every, time_range in [("1d", month), ("1h", week), ("5m", day), ("1h", month), ("5m", month)]:
            for path in paths:
                times = []
                for _ in range(5):
                    start_time = time.monotonic()
                    assert json.load(LOCAL.open(f"{url}/api/{path}&every={every}&{time_range}"))["rows"]
                    times.append(time.monotonic() - start_time)
                print(f"{1000 * statistics.median(times):7.0f} ms  {path}&every={every}&{time_range}")


if __name__ == "__main__":
    parts = {"files": measure_files, "rules": measure_rules, "devices": measure_devices, "dashboard": measure_dashboard}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*parts, "all"])
    parser.add_argument("--scale", type=float, default=1, help="a share of the full size")
    options = parser.parse_args()
    for name in parts if options.part == "all" else [options.part]:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), options.scale)
