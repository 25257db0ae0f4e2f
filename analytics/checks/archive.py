#!/usr/bin/env python3
"""The figures of "Reading the archive" in docs/analytics-performance.md.
Exits with status 1 if one is over its limit. Needs GNU time and
cargo build --release -p tapline-analytics --bins --examples
"""

from __future__ import annotations

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASE = Path(os.environ.get("TAPLINE_RELEASE", ROOT / "target/release"))
PROGRAM = RELEASE / "tapline-analytics"
MIB = 1 << 20
# The day of the `mobile_day` example.
DAY_SECONDS = 86_400
DAY_FILTER = "time >= '2026-03-01T00:00:00Z' AND time < '2026-03-02T00:00:00Z'"
SUBSCRIBER_COUNT = 1_000_000
# Ten billion records of 30 bytes, in files of 220 MiB.
FILES_PER_DAY = 2100


@dataclass
class Measurement:
    output: str
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int
    bytes_read: int


def measure_command(store: Path, *arguments: object, program: Path = PROGRAM) -> Measurement:
    """Runs the program. The kernel adds a child's bytes read to its parent's, here those of the shell."""
    with tempfile.NamedTemporaryFile("r") as report:
        script = 'report=$1; shift; command time -f "%e %U %S %M" -o "$report" "$@" && cat /proc/$$/io >> "$report"'
        command = ["sh", "-c", script, "sh", report.name, program, *arguments, "--store", store]
        output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
        wall, user, system, peak_kib, _, bytes_read, *_ = report.read().split()
    return Measurement(output, float(wall), float(user) + float(system), 1024 * int(peak_kib), int(bytes_read))


def measure_query(store: Path, sql: str) -> Measurement:
    """The fastest of three runs, each in a new process."""
    runs = [measure_command(store, "query", "--format", "json", sql) for _ in range(3)]
    return min(runs, key=lambda run: run.wall_seconds)


def report(name: str, figures: str, is_within_limit: bool = True) -> bool:
    print(f"{name}: {figures}{'' if is_within_limit else ' (OVER THE LIMIT)'}", flush=True)
    return is_within_limit


def format_client_ip(user: int) -> str:
    return socket.inet_ntoa((0x0A00_0000 + user).to_bytes(4))


def generate_traffic(file: Path, start: int, end: int, rate: int, *flags: str) -> None:
    command = [RELEASE / "examples/mobile_day", start, end, rate, "--subscribers", SUBSCRIBER_COUNT, *flags]
    with file.open("wb") as output_file:
        subprocess.run(list(map(str, command)), check=True, stdout=output_file)


def import_file(store: Path, file: Path) -> Measurement:
    measurement = measure_command(store, "import", file, "--keep-replaced", "0s")
    file.unlink()
    return measurement


def check_pruning(directory: Path, record_count: int) -> bool:
    """Archives one day, an hour at a time and without jobs, and reads one subscriber and one address."""
    store, file, cpu_seconds, peak_bytes = directory / "day", directory / "input", 0.0, 0
    if not store.exists():
        for start in range(0, DAY_SECONDS, 3600):
            generate_traffic(file, start, start + 3600, -(-record_count // DAY_SECONDS), "--sessions")
            measurement = measure_command(store, file, program=RELEASE / "examples/archive_files")
            cpu_seconds, peak_bytes = cpu_seconds + measurement.cpu_seconds, max(peak_bytes, measurement.peak_bytes)
        file.unlink()
        report("archiving and merging", f"{cpu_seconds:.0f} CPU-seconds, {peak_bytes / MIB:.0f} MiB")
    sizes = [path.stat().st_size for path in store.glob("records/2*/*.parquet")]
    total = json.loads(measure_query(store, "SELECT count(*) AS n FROM records").output)["n"]
    report("archive", f"{total} records in {len(sizes)} files, {sum(sizes) / MIB:.0f} MiB")

    def check_read(name: str, measurement: Measurement, has_limit: bool = True) -> bool:
        share = measurement.bytes_read / sum(sizes)
        figures = f"{share:.2%} read, {measurement.wall_seconds:.2f} s, {measurement.cpu_seconds:.2f} CPU-seconds"
        return report(name, figures, not has_limit or (share < 0.02 and measurement.wall_seconds < 1))

    # The generator gives this subscriber an IPv4 address.
    user, results = 654_322, []
    address = format_client_ip(user)
    by_address = measure_query(store, f"SELECT * FROM records WHERE client_ip = '{address}' AND {DAY_FILTER}")
    check_read("one address's day", by_address, has_limit=False)
    name = json.loads(by_address.output.splitlines()[0])["subscriber"]
    by_name = measure_query(store, f"SELECT * FROM records WHERE subscriber = '{name}' AND {DAY_FILTER}")
    results.append(check_read("one subscriber's day", by_name))
    # No statistics apply to an expression, so this reads every row.
    unpruned = measure_command(store, "query", "--format", "csv", f"SELECT 1 FROM records WHERE subscriber || '' = '{name}'")
    assert len(by_name.output.splitlines()) == len(unpruned.output.splitlines()) - 1
    traffic = [line for line in by_name.output.splitlines() if json.loads(line)["type"] != "session"]
    assert sorted(traffic) == sorted(by_address.output.splitlines())

    runs = [measure_command(store, "lookup", address, json.loads(traffic[0])["time"]) for _ in range(3)]
    assert name in runs[0].output, runs[0].output
    results.append(check_read("lookup", min(runs, key=lambda run: run.wall_seconds)))
    return all(results)


def query_api(store: Path, sql: str) -> tuple[str, float]:
    """Returns the response of a new server, and its duration in seconds."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [str(PROGRAM), "serve", "--store", str(store), "--listen", address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr and any("serving" in line for line in server.stderr)
            request = urllib.request.Request(f"http://{address}/api/sql", sql.encode())
            start = time.monotonic()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                return response.read().decode(), time.monotonic() - start
        finally:
            server.terminate()


def check_listing(directory: Path, _: int) -> bool:
    """Small queries on a table that lists the files of a year."""
    store, file, results = directory / "year", directory / "input", []
    if not store.exists():
        generate_traffic(file, 0, 60, 1000)
        import_file(store, file)
        subprocess.run([RELEASE / "examples/year_listing", store, str(FILES_PER_DAY)], check=True)
    last_minute = "SELECT count(*) AS n, sum(bytes_down) FROM records WHERE time >= '2026-03-01T00:00:00Z'"
    for sql, expected in (("SELECT 1", "1"), ("SELECT count(*) FROM records", "36499"), (last_minute, '"n":60000')):
        run = measure_query(store, sql)
        assert expected in run.output, run.output
        figures = f"{run.wall_seconds:.2f} s, {run.cpu_seconds:.2f} CPU-seconds, {run.peak_bytes / MIB:.0f} MiB"
        is_within_limit = run.wall_seconds < 1 and run.peak_bytes < 200 * MIB
        results.append(report(f"{365 * FILES_PER_DAY} files, {sql}", figures, is_within_limit))
    response, seconds = query_api(store, last_minute)
    assert "60000" in response, response
    return report("the last query through the API", f"{seconds:.2f} s", seconds < 1) and all(results)


if __name__ == "__main__":
    checks = {"pruning": check_pruning, "listing": check_listing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=checks)
    parser.add_argument("--records", type=int, default=100_000_000, help="the size of the archive of `pruning`")
    parser.add_argument("--directory", type=Path, help="keep the stores here, and reuse those that it has")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = options.directory or Path(temporary_directory)
        work_directory.mkdir(exist_ok=True)
        results = [checks[name](work_directory, options.records) for name in options.checks]
    sys.exit(0 if all(results) else 1)
