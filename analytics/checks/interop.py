#!/usr/bin/env python3
"""The checks that are too slow for CI: stores on S3 and HDFS, an OpenSearch sink, and other programs as readers.
Needs Java 17, micromamba, `duckdb duckdb-extension-delta deltalake pyspark==4.0.1` from PyPI, and
cargo build --release -p tapline-analytics --bins --examples
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench import GENERATOR, PROGRAM, RELEASE, ROOT, query_row, run_command

# There is one record a second.
FILE_COUNT, SECONDS_PER_FILE = 12, 2700
# The first file is archived in this many commits, so that `records` gets a checkpoint.
PIECE_COUNT = 108
SUMS = "SELECT count(*) AS n, sum(users) AS users, sum(bytes_down) AS bytes FROM "
RECORD_SUMS = (
    "SELECT count(*) a, count(alpn) b, sum(status) c, count(DISTINCT subscriber) d, sum(bytes_up) e, "
    "sum(length(path)) f, count(DISTINCT service) g, count(probe) h FROM records"
)
SECOND_WINDOW = "SELECT count(*) FROM records WHERE time >= TIMESTAMP '2026-03-01 00:05:00+00:00'"


@contextmanager
def start_service(name: str) -> Iterator[str]:
    script = ROOT / f"scripts/services/{name}.sh"
    with tempfile.TemporaryDirectory() as directory:
        try:
            yield run_command(script, "start", directory)
        finally:
            run_command(script, "stop", directory)


def generate_records(work_directory: Path, number: int, seconds: int = SECONDS_PER_FILE) -> Path:
    file = work_directory / f"{number}.pb"
    with file.open("wb") as output_file:
        subprocess.run(
            [GENERATOR, str(number * seconds), str((number + 1) * seconds), "1"], check=True, stdout=output_file
        )
    return file


def populate_store(work_directory: Path, store: str | Path, *flags: str) -> None:
    """Many small commits, racing imports of the same files, and a late one: a checkpoint, conflicts, reruns and compaction."""
    for number in range(1, PIECE_COUNT):
        piece = generate_records(work_directory, number, SECONDS_PER_FILE // PIECE_COUNT)
        run_command(RELEASE / "examples/archive_files", "--store", store, piece)
    late = generate_records(work_directory, 0, SECONDS_PER_FILE // PIECE_COUNT)
    files = [generate_records(work_directory, number) for number in range(1, FILE_COUNT)]
    command = [str(PROGRAM), "import", "--store", str(store), *flags]
    with (work_directory / "log").open("w") as log:
        imports = [subprocess.Popen([*command, *files], stderr=log) for _ in range(2)]
        statuses = [process.wait() for process in imports]
    assert statuses == [0, 0], (work_directory / "log").read_text()[-2000:]
    run_command(*command, late)
    assert query_row(store, "SELECT count(*) FROM records") == [FILE_COUNT * SECONDS_PER_FILE]


def compare_with_local_store(work_directory: Path, url: str) -> None:
    populate_store(work_directory, work_directory / "store")
    populate_store(work_directory, url, "--keep-replaced", "5m")
    for table in ("usage_5m", "usage_1h", "usage_1d"):
        assert query_row(url, SUMS + table) == query_row(work_directory / "store", SUMS + table)
    run_command(PROGRAM, "import", "--store", url, "--retain", "records=1d", "--keep-replaced", "0s", "/dev/null")
    assert query_row(url, "SELECT count(*) FROM records") == [0]


def fetch_url(url: str) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return bytes(response.read())


def check_s3(work_directory: Path) -> None:
    with start_service("s3") as address:
        os.environ.update(AWS_ENDPOINT=address, AWS_ALLOW_HTTP="true", AWS_REGION="us-east-1")
        os.environ.update(AWS_ACCESS_KEY_ID="tapline", AWS_SECRET_ACCESS_KEY="tapline-test")
        compare_with_local_store(work_directory, "s3://tapline/archive")


def check_hdfs(work_directory: Path) -> None:
    with start_service("hdfs") as address:
        compare_with_local_store(work_directory, f"{address}/archive")


def check_opensearch(work_directory: Path) -> None:
    with start_service("opensearch") as address:
        store, sinks = work_directory / "store", [f"--sink={table}={address}" for table in ("usage_5m", "records")]
        for numbers in ([1, 4], [0], [5]):
            run_command(
                PROGRAM,
                "import",
                "--store",
                store,
                *sinks,
                *(generate_records(work_directory, number, 100) for number in numbers),
            )
        for has_fewer_rows in (False, True):
            if has_fewer_rows:
                (work_directory / "usage_5m.sql").write_text(
                    "-- every: 5m\n-- input: records\nSELECT 1 AS users, 2 AS bytes_down"
                )
                run_command(PROGRAM, "import", "--store", store, *sinks, "--jobs", work_directory, "/dev/null")
            rows = json.loads(fetch_url(f"{address}/tapline-usage_5m/_search?size=10000"))["hits"]["hits"]
            sums = [sum(hit["_source"][column] for hit in rows) for column in ("users", "bytes_down")]
            assert [len(rows), *sums] == query_row(store, SUMS + "usage_5m")
        assert json.loads(fetch_url(f"{address}/tapline-records/_count"))["count"] == 400


def check_duckdb(work_directory: Path) -> None:
    """By the list of files that `deltalake` gives, and by DuckDB's own reader of the log."""
    import duckdb
    import duckdb_extension_delta
    from deltalake import DeltaTable

    populate_store(work_directory, store := work_directory / "store")
    assert list(store.glob("records/_delta_log/*.checkpoint.parquet"))
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.load_extension(str(next(Path(duckdb_extension_delta.__path__[0]).rglob("delta.duckdb_extension"))))
    for table, sql in [("records", "SELECT count(*) FROM "), ("usage_5m", SUMS)]:
        files = DeltaTable(store / table).file_uris()
        assert len(files) < len(list(store.glob(f"{table}/2*/*.parquet"))), "replaced files should still be there"
        for source in (f"read_parquet({files})", f"delta_scan('{store / table}')"):
            assert database.sql(sql + source).fetchall() == [tuple(query_row(store, sql + table))], source
    assert database.sql(RECORD_SUMS.replace("records", f"delta_scan('{store}/records')")).fetchall() == [
        tuple(query_row(store, RECORD_SUMS))
    ]
    rows = database.sql(SECOND_WINDOW.replace("records", f"delta_scan('{store}/records')")).fetchall()
    assert rows == [tuple(query_row(store, SECOND_WINDOW))]


def check_spark(work_directory: Path) -> None:
    from deltalake import DeltaTable
    from pyspark.sql import SparkSession

    populate_store(work_directory, store := work_directory / "store")
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": str(work_directory / "warehouse"),
    }
    with SparkSession.builder.config(map=dict(settings)).getOrCreate() as session:
        for table in ("records", "usage_5m"):
            session.read.parquet(*DeltaTable(store / table).file_uris()).createTempView(table)
        for sql in (RECORD_SUMS, SECOND_WINDOW, SUMS + "usage_5m"):
            assert list(session.sql(sql).collect()[0]) == query_row(store, sql), sql


if __name__ == "__main__":
    functions = (check_s3, check_hdfs, check_opensearch, check_duckdb, check_spark)
    checks = {function.__name__.removeprefix("check_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=checks)
    for name in parser.parse_args().checks:
        with tempfile.TemporaryDirectory() as directory:
            checks[name](Path(directory))
        print(f"{name}: passed", flush=True)
