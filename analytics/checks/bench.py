#!/usr/bin/env python3
"""The figures of docs/analytics-performance.md. Needs `chdb` from PyPI, GNU time, and
cargo build --release -p tapline-analytics --bins --examples
"""

from __future__ import annotations

import argparse
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASE = Path(os.environ.get("TAPLINE_RELEASE", ROOT / "target/release"))
PROGRAM, GENERATOR = RELEASE / "tapline-analytics", RELEASE / "examples/mobile_day"
MIB, HOUR, DAY = 1 << 20, 3600, 86_400
# The start of the generator's day.
MIDNIGHT = 1_772_323_200
# Over a million of them are active in the day.
SUBSCRIBERS = ["--subscribers", 1_100_000]
# A window closes when a record is this many seconds past its end.
WATERMARK_DELAY = 12
# The four partitions of `sustained` then hold more than the backlog at which it gives up.
PARTITION_BYTES, MAX_BACKLOG_RECORDS = 600 * MIB, 20_000_000
RESULT_TABLES = [
    *(f"{name}_{period}" for name in ("usage", "quality") for period in ("5m", "1h", "1d")),
    *(f"{name}_{period}" for name in ("subscribers", "top_subscribers") for period in ("1h", "1d")),
]


def run_command(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def query_row(store: str | Path, sql: str) -> list[int]:
    return list(json.loads(run_command(PROGRAM, "query", "--store", store, "--format", "json", sql)).values())


def get_cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def get_parquet_source(store: Path, table: str) -> str:
    """For ClickHouse. All files are live, because `import_file` keeps no replaced ones."""
    return f"file('{store}/{table}/2*/*.parquet', Parquet)"


def count_bytes(store: Path, *tables: str) -> int:
    return sum(path.stat().st_size for table in tables for path in store.glob(f"{table}/2*/*.parquet"))


def generate_file(path: Path, *arguments: object) -> Path:
    with path.open("wb") as output_file:
        subprocess.run([GENERATOR, *map(str, [*arguments, *SUBSCRIBERS, "--close"])], check=True, stdout=output_file)
    return path


@dataclass
class ImportCost:
    cpu_seconds: float
    # By job, with the maintenance of its table. Archiving and the maintenance of `records` are the rest.
    job_seconds: dict[str, float]
    peak_bytes: int


def import_file(store: Path, file: Path, *flags: object) -> ImportCost:
    log_filter = "tapline_analytics::pipeline=debug"
    command = [PROGRAM, "import", file, "--store", store, "--keep-replaced", "0s", "--log", log_filter, *flags]
    # Linux counts the parent's memory in a child's peak, so the small `time` program stands between.
    timer = ["time", "-f", "%U %S %M"]
    process = subprocess.run(list(map(str, timer + command)), check=False, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 0, process.stderr
    user, system, peak_kib = process.stderr.splitlines()[-1].split()
    job_seconds = {name: float(seconds) for name, seconds in re.findall(r"(\w+)=([\d.]+)", process.stderr)}
    del job_seconds["records"]
    return ImportCost(float(user) + float(system), job_seconds, 1024 * int(peak_kib))


@contextmanager
def start_program(*arguments: object) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, arguments))) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def start_kafka(work_directory: Path) -> Iterator[str]:
    script = ROOT / "scripts/services/kafka.sh"
    try:
        yield run_command(script, "start", work_directory / "kafka", "log.retention.check.interval.ms=10000")
    finally:
        run_command(script, "stop", work_directory / "kafka")


def find_free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def measure_day(work_directory: Path, options: argparse.Namespace) -> None:
    """The jobs against ClickHouse, over a day that is imported an hour at a time."""
    from clickhouse import ClickHouse

    store, clickhouse = work_directory / "store", ClickHouse(work_directory / "clickhouse")
    hour_seconds: list[float] = []
    job_seconds: Counter[str] = Counter()
    archiving_seconds, clickhouse_seconds, rate = 0.0, 0.0, options.rate or 300
    for hour in range(options.hours):
        cost = import_file(store, generate_file(work_directory / "hour.pb", hour * HOUR, (hour + 1) * HOUR, rate))
        job_seconds.update(cost.job_seconds)
        hour_seconds.append(sum(cost.job_seconds.values()))
        archiving_seconds += cost.cpu_seconds - hour_seconds[-1]
        start_time = time.process_time()
        clickhouse.add_hour(f"{store}/records/2026-03-01/{hour:02}*.parquet")
        seconds = time.process_time() - start_time
        clickhouse_seconds += seconds
        print(f"hour {hour + 1}: jobs {hour_seconds[-1]:.2f} s, {cost.peak_bytes // MIB} MiB; ClickHouse {seconds:.2f} s", flush=True)

    record_count, total = options.hours * HOUR * rate, sum(hour_seconds)
    [users] = query_row(store, "SELECT max(users) FROM usage_1d")
    print(f"{record_count:,} records of {users:,} subscribers; archiving {archiving_seconds:.0f} CPU seconds")
    print(", ".join(f"{name} {seconds:.1f}" for name, seconds in job_seconds.most_common() if seconds >= 0.05))
    print(f"jobs {total:.0f} CPU seconds, ClickHouse {clickhouse_seconds:.0f}: {total / clickhouse_seconds:.2f} of it")
    print(f"the last hour took {hour_seconds[-1] / hour_seconds[0]:.2f} times the first")
    records, working = count_bytes(store, "records"), count_bytes(store, "summary_*", "subscriber_parts")
    print(f"bytes for each record: records {records / record_count:.1f}, working tables {working / record_count:.1f}")
    for table in RESULT_TABLES:
        columns = [name for name in clickhouse.list_columns(table) if not name.endswith("_histogram")]
        digests = [clickhouse.compute_digest(source, columns) for source in (table, get_parquet_source(store, table))]
        assert digests[0] == digests[1], f"{table} differs: {digests}"
    print(f"all rows of {len(RESULT_TABLES)} tables are equal")


def measure_cluster(work_directory: Path, options: argparse.Namespace) -> None:
    """The jobs on two executors against the jobs in one process. The second import adds to open windows."""
    from clickhouse import ClickHouse

    local, shared, scheduler = work_directory / "local", work_directory / "shared", find_free_address()
    with ExitStack() as stack:
        stack.enter_context(start_program(PROGRAM, "scheduler", "--store", shared, "--listen", scheduler))
        command = [PROGRAM, "executor", "--store", shared, "--cluster", scheduler, "--listen"]
        executors = [stack.enter_context(start_program(*command, find_free_address())) for _ in range(2)]
        for start, end in [(0, 1000), (1000, 2 * HOUR)]:
            file = generate_file(work_directory / "records.pb", start, end, options.rate or 300)
            import_file(local, file)
            import_file(shared, file, "--cluster", scheduler)
        print("CPU seconds of the executors:", *(f"{get_cpu_seconds(executor.pid):.1f}" for executor in executors))
    clickhouse = ClickHouse(work_directory / "clickhouse")
    for table in RESULT_TABLES:
        sources = [get_parquet_source(store, table) for store in (local, shared)]
        digests = [clickhouse.compute_digest(source, clickhouse.list_columns(source)) for source in sources]
        assert digests[0] == digests[1], f"{table} differs: {digests}"
    print(f"all rows of {len(RESULT_TABLES)} tables are equal")


def measure_month(work_directory: Path, _options: argparse.Namespace) -> None:
    """The same 100,800 records over an hour and over 30 days; the least of three imports of each."""
    files = [generate_file(work_directory / f"{factor}.pb", 0, HOUR, 28, "--stretch", factor) for factor in (1, 720)]
    runs = [[import_file(file.with_suffix(f".{run}"), file) for file in files] for run in range(3)]
    hour, month = (min(costs, key=lambda cost: cost.cpu_seconds) for costs in zip(*runs, strict=True))
    print(f"an hour {hour.cpu_seconds:.2f} CPU seconds, 30 days {month.cpu_seconds:.2f}: {month.cpu_seconds / hour.cpu_seconds:.1f} times")
    for cost in (hour, month):
        print(", ".join(f"{name} {seconds:.2f}" for name, seconds in cost.job_seconds.items() if seconds >= 0.01))


def list_open_jobs(store: Path, window_end: int) -> list[str]:
    """The jobs that have a window which ends at the second `window_end` and is not final."""
    jobs = map(json.loads, run_command(PROGRAM, "jobs", "--store", store, "--format", "json").splitlines())
    periods = {"5m": 300, "1h": HOUR, "1day": DAY}
    return [
        job["job"]
        for job in jobs
        if window_end % periods[job["every"]] == 0
        and datetime.fromisoformat(job["complete_until"] or "1970-01-01T00:00Z").timestamp() < MIDNIGHT + window_end
    ]


def measure_sustained(work_directory: Path, options: argparse.Namespace) -> None:
    """One `run` under paced traffic from Kafka, which ends 20 s after midnight, so that an hour and a day close too."""
    store, rate, last_second = work_directory / "store", options.rate or 250_000, DAY + 20
    first_second = last_second - options.seconds
    run_command(PROGRAM, "import", "--store", store, "/dev/null")
    with ExitStack() as stack:
        broker = stack.enter_context(start_kafka(work_directory))
        retention = [f"retention.bytes={PARTITION_BYTES}", f"segment.bytes={PARTITION_BYTES // 8}"]
        run_command(ROOT / "scripts/services/kafka.sh", "topic", work_directory / "kafka", "tapline.v1", *retention)
        flags = ["--store", store, "--kafka", broker, "--memory", options.memory, "--keep-replaced", "1min"]
        daemon = stack.enter_context(start_program(PROGRAM, "run", *flags, "--listen", find_free_address()))
        # Joining the consumer group takes a few seconds.
        time.sleep(8)
        traffic = [first_second, last_second, rate, *SUBSCRIBERS, "--kafka", broker, "--paced"]
        generator, start_time = stack.enter_context(start_program(GENERATOR, *traffic)), time.monotonic()
        window_ends = list(range(first_second // 300 * 300 + 300, last_second, 300))
        close_times = {end: end + WATERMARK_DELAY - first_second for end in window_ends}
        # By window and job, the last time at which it was not final.
        delays: dict[int, dict[str, float]] = {end: {} for end in window_ends}
        stored_count, max_lag, next_sample, cores = 0, 0.0, 0.0, 0.0
        while close_times or stored_count < rate * options.seconds:
            assert daemon.poll() is None, "`run` has exited"
            time.sleep(0.5)
            elapsed = time.monotonic() - start_time
            if elapsed >= next_sample and stored_count < rate * options.seconds:
                [stored_count], next_sample = query_row(store, "SELECT count(*) FROM records"), elapsed + 10
                max_lag = max(max_lag, elapsed - stored_count / rate)
                print(f"{elapsed:.0f} s: the archive is {elapsed - stored_count / rate:.1f} s behind", flush=True)
                assert max_lag * rate < MAX_BACKLOG_RECORDS, f"`run` does not hold {rate} records a second"
            if not cores and elapsed >= options.seconds:
                cores = get_cpu_seconds(daemon.pid) / elapsed
            for end, close_time in [item for item in close_times.items() if item[1] <= elapsed]:
                open_jobs = list_open_jobs(store, end)
                delay = time.monotonic() - start_time - close_time
                delays[end] |= dict.fromkeys(open_jobs, delay)
                if not open_jobs:
                    del close_times[end]
                    jobs = ", ".join(f"{job} {seconds:.0f}" for job, seconds in delays[end].items())
                    print(f"windows final {delay:.1f} s after they closed; last seen open: {jobs}", flush=True)
        assert generator.wait() == 0
        cpu_seconds = get_cpu_seconds(daemon.pid)
        peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[0]
    print(f"{stored_count:,} records; the archive was at most {max_lag:.1f} s behind")
    print(f"`run` used {cores:.2f} cores during the traffic and {cpu_seconds:.0f} CPU seconds in all")
    print(f"its peak was {int(peak_kib) // 1024} MiB of {options.memory}")
    records, working = count_bytes(store, "records"), count_bytes(store, "summary_*", "subscriber_parts")
    file_count = len(list(store.glob("records/2*/*.parquet")))
    print(f"files, with replaced ones: records {records // MIB} MiB in {file_count}, working tables {working // MIB} MiB")


if __name__ == "__main__":
    benchmarks = {"day": measure_day, "cluster": measure_cluster, "month": measure_month, "sustained": measure_sustained}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rate", type=int, help="records a second [default: 250,000 for `sustained`, otherwise 300]")
    parser.add_argument("--hours", type=int, default=24, help="how much of the day `day` covers")
    parser.add_argument("--seconds", type=int, default=600, help="the duration of `sustained`, from 25")
    parser.add_argument("--memory", default="4GiB", help="the --memory of `sustained`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[arguments.benchmark](Path(directory), arguments)
