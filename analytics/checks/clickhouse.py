"""The tables of the built-in jobs, computed by ClickHouse (`chdb`) from a store's Parquet files.

It keeps exact aggregate states in AggregatingMergeTree tables, so that it also reads each record once. Five minutes roll
up to the hour, and the hours to the day, whose tables are refreshed each hour.
"""

from __future__ import annotations

from pathlib import Path

from chdb.session import Session

DIMENSIONS = {
    "all": "''",
    **{name: name for name in ["terminal", "domain", "service", "cell", "region", "nas", "application", "category"]},
    "remote_asn": "toString(remote_asn)",
    "remote_network": "remote_network",
    "ip_version": "ip_version",
}
USAGE_COUNTS = ["requests", "bytes_up", "bytes_down"]
QUALITY_COUNTS = [
    f"{name}_{direction}" for name in ["tcp_packets", "retransmissions", "sequence_gaps"] for direction in ["up", "down"]
]
COUNTS, SIDES = USAGE_COUNTS + QUALITY_COUNTS, ["access", "remote"]
PERCENTILES = [
    f"find_percentile({side}_histogram, {percent / 100}) AS {side}_rtt_p{percent}_us"
    for side in SIDES
    for percent in (50, 95)
]
QUALITY = ", ".join(QUALITY_COUNTS + PERCENTILES + [f"{side}_histogram" for side in SIDES])
HISTOGRAM_TYPE = "SimpleAggregateFunction(sumMap, Tuple(Array(UInt16), Array(UInt64)))"
BYTES_TYPE = "SimpleAggregateFunction(sumMap, Tuple(Array(String), Array(Int64)))"
SHARED_COLUMNS = ", ".join(
    [f"{name} SimpleAggregateFunction(sum, Int64)" for name in COUNTS]
    + [f"{side}_histogram {HISTOGRAM_TYPE}" for side in SIDES]
)
SHARED_FROM_RECORDS = ", ".join(
    [f"sum({name})" for name in COUNTS]
    + [f"sumMapIf([{side}_bucket], [toUInt64(1)], has_{side}_sample)" for side in SIDES]
)
SHARED_FROM_STATES = ", ".join([f"sum({name})" for name in COUNTS] + [f"sumMap({side}_histogram)" for side in SIDES])

SETUP = f"""
SET max_threads = 1;
CREATE FUNCTION find_shift AS value -> greatest(toInt64(floor(log2(bitOr(value, 1)))) - 4, 0);
CREATE FUNCTION find_bucket AS value -> toUInt16(16 * find_shift(value) + bitShiftRight(value, find_shift(value)));
CREATE FUNCTION find_midpoint AS (bucket, shift) ->
    bitShiftLeft(toInt64(bucket - 16 * shift), shift) + intDiv(bitShiftLeft(toInt64(1), shift), 2);
CREATE FUNCTION find_rank AS (counts, fraction) ->
    countEqual(arrayMap(total -> total < ceil(arraySum(counts) * fraction), arrayCumSum(counts)), 1) + 1;
CREATE FUNCTION find_value AS bucket -> find_midpoint(bucket, greatest(toInt64(intDiv(bucket, 16)) - 1, 0));
CREATE FUNCTION find_percentile AS (histogram, fraction) ->
    if(empty(histogram.1), NULL, find_value(histogram.1[find_rank(histogram.2, fraction)]));
CREATE FUNCTION format_sums AS sums ->
    concat('{{', arrayStringConcat(arrayMap((key, sum) -> concat('"', key, '":', toString(sum)), sums.1, sums.2), ','), '}}');
CREATE TABLE states_5m (
    window_start DateTime('UTC'), dimension LowCardinality(String), value String,
    users AggregateFunction(uniqExact, Nullable(String)), domains AggregateFunction(uniqExact, Nullable(String)),
    {SHARED_COLUMNS}
) ENGINE = Memory;
CREATE TABLE states_1h AS states_5m ENGINE = Memory;
CREATE TABLE states_1d AS states_5m ENGINE = AggregatingMergeTree ORDER BY (window_start, dimension, value);
CREATE TABLE subscriber_states_1h (
    window_start DateTime('UTC'), subscriber String,
    nas AggregateFunction(argMax, Nullable(String), DateTime64(6, 'UTC')),
    cell AggregateFunction(argMax, Nullable(String), DateTime64(6, 'UTC')),
    last_seen SimpleAggregateFunction(max, DateTime64(6, 'UTC')), peak_bps_down SimpleAggregateFunction(max, Nullable(Int64)),
    application_bytes {BYTES_TYPE}, category_bytes {BYTES_TYPE}, {SHARED_COLUMNS}
) ENGINE = Memory;
CREATE TABLE subscriber_states_1d AS subscriber_states_1h ENGINE = AggregatingMergeTree ORDER BY (window_start, subscriber)
"""

RECORDS = """
CREATE OR REPLACE TABLE records ENGINE = Memory AS SELECT
    assumeNotNull(time) AS time, subscriber, terminal, domain, service, cell, region, nas, application, category,
    remote_asn, remote_network, if(position(client_ip, ':') > 0, '6', '4') AS ip_version, peak_bps_down,
    toInt64(ifNull(type IN ('http', 'tls', 'quic'), 0)) AS requests,
    {counts}
FROM file('{files}', Parquet) AS source WHERE type NOT IN ('session', 'health')
"""
RECORD_COUNTS = ", ".join(
    [f"ifNull(if(type = 'flow', source.bytes_{way}, 0), 0) AS bytes_{way}" for way in ("up", "down")]
    + [f"ifNull(if(protocol = 'tcp', packets_{way}, 0), 0) AS tcp_packets_{way}" for way in ("up", "down")]
    + [f"ifNull(source.{name}, 0) AS {name}" for name in QUALITY_COUNTS[2:]]
    + [f"find_bucket(ifNull({side}_rtt_us, 0)) AS {side}_bucket" for side in SIDES]
    + [f"isNotNull({side}_rtt_us) AS has_{side}_sample" for side in SIDES]
)


class ClickHouse:
    def __init__(self, directory: Path) -> None:
        self.session = Session(str(directory))
        self.tables: set[str] = set()
        for statement in SETUP.split(";"):
            self.run_query(statement)

    def run_query(self, sql: str) -> str:
        return str(self.session.query(sql, "TSV")).strip()

    def store_rows(self, table: str, key: str, query: str) -> None:
        """Adds the rows to `table`. They replace those of a day's table."""
        if table in self.tables and not table.endswith("1d"):
            self.run_query(f"INSERT INTO {table} {query}")
        else:
            self.run_query(f"CREATE OR REPLACE TABLE {table} ENGINE = MergeTree ORDER BY ({key}) AS {query}")
        self.tables.add(table)

    def add_hour(self, files: str) -> None:
        """`files` is a glob of the Parquet files with one hour's records."""
        self.run_query(RECORDS.format(files=files, counts=RECORD_COUNTS))
        for name, expression in DIMENSIONS.items():
            self.run_query(f"""
                INSERT INTO states_5m SELECT toStartOfFiveMinutes(time) AS start, '{name}', ifNull({expression}, '') AS key,
                    uniqExactState(subscriber), uniqExactState(domain), {SHARED_FROM_RECORDS}
                FROM records GROUP BY start, key""")
        self.run_query(f"""
            INSERT INTO states_1h SELECT toStartOfHour(window_start) AS start, dimension, value,
                uniqExactMergeState(users), uniqExactMergeState(domains), {SHARED_FROM_STATES}
            FROM states_5m GROUP BY start, dimension, value""")
        byte_sums = [
            f"sumMapIf([ifNull({key}, '')], [bytes_up + bytes_down], bytes_up + bytes_down > 0)"
            for key in ("application", "category")
        ]
        self.run_query(f"""
            INSERT INTO subscriber_states_1h SELECT toStartOfHour(time) AS start, assumeNotNull(subscriber) AS key,
                argMaxState(nas, time), argMaxState(cell, time), max(time), max(peak_bps_down), {", ".join(byte_sums)},
                {SHARED_FROM_RECORDS}
            FROM records WHERE subscriber IS NOT NULL GROUP BY start, key""")
        for states in ("states", "subscriber_states"):
            day = "toStartOfDay(window_start) AS window_start"
            self.run_query(f"INSERT INTO {states}_1d SELECT * REPLACE ({day}) FROM {states}_1h")
        for period in ("5m", "1h", "1d"):
            self.store_results(period)
        for table in ("states_5m", "states_1h", "subscriber_states_1h"):
            self.run_query(f"TRUNCATE TABLE {table}")

    def store_results(self, period: str) -> None:
        final = " FINAL" if period == "1d" else ""
        key, states = "dimension, value, window_start", f"states_{period}{final}"
        distinct_counts = "finalizeAggregation(users) AS users, finalizeAggregation(domains) AS domains"
        self.store_rows(
            f"usage_{period}", key, f"SELECT {key}, {distinct_counts}, {', '.join(USAGE_COUNTS)} FROM {states}"
        )
        has_quality = (
            "tcp_packets_up + tcp_packets_down > 0 OR notEmpty(access_histogram.1) OR notEmpty(remote_histogram.1)"
        )
        self.store_rows(f"quality_{period}", key, f"SELECT {key}, {QUALITY} FROM {states} WHERE {has_quality}")
        if period == "5m":
            return
        key = "window_start, subscriber"
        query = f"""
            SELECT {key}, finalizeAggregation(nas) AS nas, finalizeAggregation(cell) AS cell, last_seen, peak_bps_down,
                format_sums(application_bytes) AS application_bytes, format_sums(category_bytes) AS category_bytes,
                {", ".join(USAGE_COUNTS)}, {QUALITY}
            FROM subscriber_states_{period}{final}"""
        self.store_rows(f"subscribers_{period}", key, query)
        query = f"""
            SELECT {key}, nas, cell, bytes_up, bytes_down FROM subscribers_{period}
            WHERE window_start = (SELECT max(window_start) FROM subscribers_{period})
            ORDER BY bytes_up + bytes_down DESC, subscriber LIMIT 1000"""
        self.store_rows(f"top_subscribers_{period}", key, query)

    def compute_digest(self, source: str, columns: list[str]) -> str:
        """The number of rows of `source`, and a hash of their `columns` that does not depend on their order."""
        is_time = ("window_start", "last_seen").__contains__
        values = [f"toDateTime64({name}, 6, 'UTC')" if is_time(name) else name for name in columns]
        texts = ", ".join(f"ifNull(toString({value}), 'null')" for value in values)
        return self.run_query(f"SELECT count(), sum(cityHash64({texts})) FROM {source}")

    def list_columns(self, source: str) -> list[str]:
        return [line.split("\t")[0] for line in self.run_query(f"DESCRIBE {source}").splitlines()]
