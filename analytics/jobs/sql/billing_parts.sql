-- The input of billing_audit: a row for each RADIUS session with a record in the hour, and each subscriber's flow
-- bytes, summed by address and between the times at which those sessions begin and are last reported.
-- every: 1h
-- input: records
-- batch: yes
-- refresh: 1h
-- priority: -1
-- index: is_session
WITH
sessions AS (
    SELECT
        window_start, subscriber, nas, session_id,
        max(array_to_string(addresses, ',')) AS addresses,
        min(time) AS first_seen,
        -- The record of a timeout or a displacement repeats older counters.
        max(CASE WHEN coalesce(octets_up, octets_down) IS NOT NULL AND coalesce(end_reason, 'stop') = 'stop' THEN time END) AS last_report,
        max(CASE WHEN event = 'stop' THEN time END) AS stop_time,
        min(CASE WHEN event = 'start' THEN coalesce(octets_up, 0) ELSE octets_up END) AS initial_up,
        min(CASE WHEN event = 'start' THEN coalesce(octets_down, 0) ELSE octets_down END) AS initial_down,
        max(octets_up) AS bytes_up,
        max(octets_down) AS bytes_down
    FROM records
    WHERE type = 'session' AND subscriber IS NOT NULL AND coalesce(source, 'radius') = 'radius'
    GROUP BY window_start, subscriber, nas, session_id
),
boundaries AS (
    SELECT
        window_start, subscriber, count(*) AS session_count,
        min(first_seen) AS start_1, max(first_seen) AS start_2,
        min(last_report) AS report_1, max(last_report) AS report_2,
        min(stop_time) AS stop_1, max(stop_time) AS stop_2
    FROM sessions
    GROUP BY window_start, subscriber
),
flows AS (
    SELECT
        records.window_start, records.subscriber, time, bytes_up, bytes_down,
        CASE WHEN inbound THEN server_ip ELSE client_ip END AS addresses,
        CASE
            WHEN session_count IS NULL THEN 0
            WHEN session_count > 2 THEN CAST(time AS BIGINT)
            ELSE CAST(time >= start_1 AS BIGINT) + CAST(time >= start_2 AS BIGINT)
                + coalesce(CAST(time > report_1 AS BIGINT), 0) + coalesce(CAST(time > report_2 AS BIGINT), 0)
                + coalesce(CAST(time > stop_1 AS BIGINT), 0) + coalesce(CAST(time > stop_2 AS BIGINT), 0)
        END AS segment
    FROM boundaries RIGHT JOIN records
        ON boundaries.window_start = records.window_start AND boundaries.subscriber = records.subscriber
    WHERE type = 'flow' AND records.subscriber IS NOT NULL
)
SELECT true AS is_session, * FROM sessions
UNION ALL BY NAME
SELECT
    false AS is_session, window_start, subscriber, addresses, min(time) AS first_seen,
    saturating_sum(bytes_up) AS bytes_up, saturating_sum(bytes_down) AS bytes_down
FROM flows
GROUP BY window_start, subscriber, addresses, segment
