#!/usr/bin/env python3
"""Times the console's requests over 30 days of a million subscribers' results. Needs a release build.

Running the jobs over a month of such records would take hours, so custom jobs that generate rows replace the built-in
ones. They write the same columns, with the same indexes, through the same writer and compaction.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

PROGRAM = os.environ.get("TAPLINE_ANALYTICS", str(Path(__file__).parents[2] / "target/release/tapline-analytics"))
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
HOUR, DAY = 3600, 86_400
START = 1_772_323_200
# Not at midnight, so that a range has days, hours and five-minute windows.
END = START + 29 * DAY + 20 * HOUR + 1800
MAX_TIME_MS = 300
SUBSCRIBER_COUNT, PROBE_COUNT = 1_000_000, 8
VALUE_COUNTS = {"all": 1, "terminal": 300, "service": 200, "cell": 2000, "region": 20, "nas": 40, "application": 30,
                "category": 12, "remote_asn": 1000, "remote_network": 1000, "ip_version": 2}  # fmt: skip
DOMAIN_COUNTS = {"5m": 10_000, "1h": 25_000, "1d": 50_000}
COUNTERS = ["retransmissions_up", "retransmissions_down", "sequence_gaps_up", "sequence_gaps_down"]
# 64 histograms of 40 samples each, for rows to choose from.
SAMPLES = """samples AS (
    SELECT value % 64 AS sample_key, histogram(5000 + value * 7919 % 90000) AS histogram FROM range(2560) GROUP BY 1)"""
QUALITY_COLUMNS = ", ".join(
    ["1000 + noise % 50000 AS tcp_packets_up", "2000 + noise % 90000 AS tcp_packets_down"]
    + [f"noise % {97 + index} AS {name}" for index, name in enumerate(COUNTERS)]
    + [f"{base} + noise % 64 * 500 AS {side}_rtt_{name}_us"
       for side in ("access", "remote") for name, base in (("p50", 20_000), ("p95", 80_000))]
    + ["histogram AS access_rtt_histogram", "histogram AS remote_rtt_histogram"]
)  # fmt: skip
NOISE = "(id * 2654435761 + to_unixtime(window_start) * 40503) % 1000003 AS noise"
NAME = "'line' || (1000000 + id) AS subscriber, 'nas' || (id % 40) AS nas, 'cell' || (id % 2000) AS cell"


def format_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def list_jobs(detail_days: int) -> Iterator[tuple[str, str]]:
    """Yields each job's name and SQL."""

    def format_rows(days: int, count: int, columns: str = "") -> str:
        first = format_time((END - days * DAY) // HOUR * HOUR)
        windows = f"(SELECT DISTINCT window_start FROM records WHERE window_start >= '{first}')"
        return f"SELECT window_start, id, {NOISE}{columns} FROM {windows} CROSS JOIN (SELECT value AS id FROM range({count}))"

    for every, days in [("5m", detail_days), ("1h", 30), ("1d", 30)]:
        header = f"-- every: {every}\n-- input: records\n-- batch: yes\n"
        counts = VALUE_COUNTS | {"domain": DOMAIN_COUNTS[every]}
        offsets = [sum(list(counts.values())[:index]) for index in range(len(counts))]
        ranges = list(zip(counts, offsets, strict=True))[::-1]
        dimension = "CASE " + " ".join(f"WHEN id >= {offset} THEN '{name}'" for name, offset in ranges) + " END"
        rank = "id - CASE " + " ".join(f"WHEN id >= {offset} THEN {offset}" for _, offset in ranges) + " END"
        columns, value_count = f", {dimension} AS dimension, {rank} AS rank", sum(counts.values())
        keys = "window_start, dimension, CASE WHEN rank = 0 THEN '' ELSE dimension || rank END AS value"
        index = "-- index: dimension, value\n"
        usage = "noise % 9000 AS users, noise % 300 AS domains, noise AS requests, noise * 100 AS bytes_up"
        usage += ", (1000000 + noise) * 1000000 / (id % 7 + rank + 1) AS bytes_down, false AS loss"
        # The 95th percentile reads five-minute windows over any range.
        yield f"usage_{every}", f"{header}{index}SELECT {keys}, {usage} FROM ({format_rows(30, value_count, columns)})"
        rows = format_rows(days, value_count, columns)
        quality = f"SELECT {keys}, {QUALITY_COLUMNS}, false AS loss FROM samples JOIN ({rows}) ON sample_key = noise % 64"
        yield f"quality_{every}", f"{header}{index}WITH {SAMPLES} {quality}"
        combination = """'nas' || (id % 40) AS nas, 'region' || (id % 20) AS region, 'category' || (id / 40 % 12) AS category,
            'application' || (id / 480) AS application, 'ip_version' || (id / 480 % 2) AS ip_version"""
        sums = "noise AS bytes_up, noise * 9 AS bytes_down"
        yield f"traffic_{every}", f"{header}SELECT window_start, {combination}, {sums} FROM ({format_rows(days, 4800)})"
        if every != "5m":
            top_rows = format_rows(days, 1000).replace("value AS id", "value * 7 AS id")
            yield f"top_subscribers_{every}", f"{header}SELECT window_start, {NAME}, {sums} FROM ({top_rows})"
            rows = format_rows(30, SUBSCRIBER_COUNT) if every == "1d" else format_rows(detail_days, SUBSCRIBER_COUNT // 2)
            breakdowns = ", ".join(f"""'{{"":' || noise || ',"{name}1":4096}}' AS {name}_bytes""" for name in ("application", "category"))
            columns = f"{NAME}, window_start AS last_seen, noise % 900 AS requests, {sums}, noise AS peak_bps_down, {breakdowns}"
            query = f"SELECT window_start, {columns}, {QUALITY_COLUMNS} FROM samples JOIN ({rows}) ON sample_key = noise % 64"
            yield f"subscribers_{every}", f"{header}-- index: subscriber\nWITH {SAMPLES} {query}"


def list_records() -> Iterator[str]:
    """Each probe's `health` records, and one session for each subscriber."""
    for minute in range(START, END, 60):
        counts = '"packets_received":60000000,"packets_lost":0,"flow_bytes":50000000000,"flow_bytes_attributed":49000000000'
        for probe in range(PROBE_COUNT):
            yield f'{{"type":"health","time":"{format_time(minute)}","probe":"probe{probe}",{counts}}}\n'
    for index in range(SUBSCRIBER_COUNT):
        start = format_time(START + index * (END - START) // SUBSCRIBER_COUNT)
        address = f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
        identity = f'"subscriber":"line{1000000 + index}","msisdn":"999{index:09}","session_id":"{index:x}","nas":"nas{index % 40}"'
        yield f'{{"type":"session","time":"{start}","event":"start","source":"radius",{identity},"client_ip":"{address}","addresses":["{address}"]}}\n'


def generate_store(directory: Path, detail_days: int) -> None:
    jobs = directory / "jobs"
    jobs.mkdir(parents=True)
    for name, sql in list_jobs(detail_days):
        (jobs / f"{name}.sql").write_text(sql)
    with tempfile.NamedTemporaryFile("w", dir=directory) as records:
        records.writelines(list_records())
        records.flush()
        arguments = ["--store", directory / "store", "--jobs", jobs, "--keep-replaced", "0s", records.name]
        subprocess.run([PROGRAM, "import", *map(str, arguments)], check=True)


def list_requests(every: str, duration: int) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields the page, path and parameters of the requests that the console sends for one of its ranges."""

    def build_range(every: str) -> dict[str, str]:
        period = {"5m": 300, "1h": HOUR, "1d": DAY}[every]
        end = -(-END // period) * period
        return {"every": every, "from": format_time(end - duration), "to": format_time(end)}

    window = build_range(every)
    yield from [("All", "windows", window), ("All", "jobs", {}), ("All", "usage", window), ("All", "dimensions", window)]
    for dimension in ("domain", "service", "terminal", "cell"):
        yield "Usage", "top", window | {"dimension": dimension}
    yield "Traffic", "traffic", window | {"every": "5m"}
    yield "Traffic", "subscribers/top", window
    for dimension, filters in [("category", []), ("cell", []), ("domain", []), ("category", ["nas=nas3"])]:
        query = window | {"dimension": dimension, "filter": filters}
        yield "Traffic", "traffic/top", query | {"limit": 15}
        yield "Traffic", "traffic", query | {"series": ["", *(f"{dimension}{rank}" for rank in range(1, 9))]}
    for dimension in ("all", "nas", "cell", "service", "remote_network"):
        yield "Quality", "quality/top", window | {"dimension": dimension, "limit": 25}
        series = [] if dimension == "all" else [f"{dimension}{rank}" for rank in range(1, 5)]
        yield "Quality", "quality", window | {"dimension": dimension, "series": series}
    yield from [("Probes", "probes", window), ("Probes", "probes/series", window)]
    window = build_range("1h" if duration <= 2 * DAY else "1d")
    yield "Subscriber", "subscriber", window | {"subscriber": "line1499999"}
    yield "Subscriber", "quality/top", window | {"dimension": "cell", "series": "cell1999"}
    yield "Subscriber", "usage", window | {"dimension": "cell", "value": "cell1999"}
    if every == "1d":
        yield "Subscriber", "subscribers", {"search": "+999 000 499 999"}
        yield "Subscriber", "lookup", {"address": "10.15.66.63", "time": format_time(END)}
        yield "Tables", "tables", {}
        table_query = window | {"filter": "dimension=all"}
        yield "Tables", "tables/usage_1d", table_query | {"limit": 500}
        yield "Tables", "tables/usage_1d/series", table_query | {"aggregate": "sum", "measure": "users"}


def read_cpu_seconds(process_id: int) -> float:
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_requests(store: Path, repeat_count: int) -> None:
    command = [PROGRAM, "serve", "--store", str(store), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr or [] if "serving" in line)
            LOCAL.open(f"{url}health").read()
            slowest: dict[str, float] = {}
            print(f"first, median of {repeat_count} and mean CPU time, in ms")
            for label, every, duration in [("24h", "5m", DAY), ("7d", "1h", 7 * DAY), ("30d", "1d", 30 * DAY)]:
                for page, path, parameters in list_requests(every, duration):
                    query, times = urllib.parse.urlencode(parameters, doseq=True), []
                    start_cpu_seconds = read_cpu_seconds(server.pid)
                    for _ in range(repeat_count):
                        start_time = time.monotonic()
                        body = LOCAL.open(f"{url}api/{path}?{query}").read()
                        times.append(1000 * (time.monotonic() - start_time))
                        assert json.loads(body).get("rows", True), f"{path}?{query} has no rows"
                    cpu_ms = 1000 * (read_cpu_seconds(server.pid) - start_cpu_seconds) / repeat_count
                    details = " ".join(str(parameters[name]) for name in ("dimension", "filter") if parameters.get(name))
                    print(f"{times[0]:6.0f} {statistics.median(times):6.0f} {cpu_ms:6.0f}  {label} {page} {path} {details}")
                    slowest[page] = max(slowest.get(page, 0), times[0], statistics.median(times))
            print("the slowest first or median time of each page:", {page: round(ms) for page, ms in slowest.items()})
            assert max(slowest.values()) < MAX_TIME_MS, f"expected every request to take under {MAX_TIME_MS} ms"
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the store, which is generated once")
    detail_help = "the days of quality_5m, traffic_5m and subscribers_1h; by default a page reads them for up to 2"
    parser.add_argument("--detail-days", type=int, default=2, help=detail_help)
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    if not options.directory.exists():
        generate_store(options.directory, options.detail_days)
    measure_requests(options.directory / "store", options.repeat)
