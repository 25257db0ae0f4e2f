-- Each RADIUS session's flow bytes beside its NAS's counters, from its first record to its last counters.
-- An open session is carried to the next day, with the flow bytes that followed its last counters.
-- every: 1d
-- input: billing_parts
-- previous: subscriber TEXT, nas TEXT, session_id TEXT, addresses TEXT, first_seen TIMESTAMP, last_report TIMESTAMP, stopped BOOLEAN, nas_bytes_up BIGINT, nas_bytes_down BIGINT, flow_bytes_up BIGINT, flow_bytes_down BIGINT, unreported_bytes_up BIGINT, unreported_bytes_down BIGINT, initial_octets_up BIGINT, initial_octets_down BIGINT
-- refresh: 6h
-- priority: -1
-- index: subscriber
WITH
carried AS (
    SELECT * FROM previous
    WHERE NOT stopped AND coalesce(last_report, first_seen) > $window_start - INTERVAL '35 days'
),
reports AS (
    SELECT
        subscriber, nas, session_id, addresses, first_seen, last_report, stop_time, initial_up, initial_down,
        bytes_up AS octets_up, bytes_down AS octets_down
    FROM billing_parts WHERE is_session
    UNION ALL BY NAME
    SELECT
        subscriber, nas, session_id, addresses, first_seen, last_report,
        initial_octets_up AS initial_up, initial_octets_down AS initial_down,
        initial_octets_up + nas_bytes_up AS octets_up, initial_octets_down + nas_bytes_down AS octets_down,
        flow_bytes_up AS earlier_up, flow_bytes_down AS earlier_down,
        unreported_bytes_up AS unreported_up, unreported_bytes_down AS unreported_down
    FROM carried
),
sessions AS (
    SELECT
        subscriber, nas, session_id, concat(nas, '/', session_id) AS session_key,
        max(addresses) AS addresses, min(first_seen) AS first_seen, max(last_report) AS last_report,
        -- A session that has timed out can report again.
        CASE WHEN max(stop_time) >= max(coalesce(last_report, first_seen)) THEN max(stop_time) END AS stop_time,
        min(initial_up) AS initial_up, min(initial_down) AS initial_down,
        max(octets_up) AS octets_up, max(octets_down) AS octets_down,
        coalesce(max(earlier_up), 0) AS earlier_up, coalesce(max(earlier_down), 0) AS earlier_down,
        coalesce(max(unreported_up), 0) AS unreported_up, coalesce(max(unreported_down), 0) AS unreported_down
    FROM reports
    GROUP BY subscriber, nas, session_id
),
-- Of a subscriber's simultaneous sessions, bytes go to the one that has their address, else to the newest.
assigned AS (
    SELECT
        flows.subscriber, session_key, bytes_up, bytes_down, flows.first_seen <= last_report AS is_reported,
        row_number() OVER (
            PARTITION BY flows.subscriber, flows.first_seen, flows.addresses
            ORDER BY coalesce(ip_in_network(flows.addresses, sessions.addresses), false) DESC, sessions.first_seen DESC, session_key
        ) AS preference
    FROM sessions JOIN (
        SELECT subscriber, addresses, first_seen, bytes_up, bytes_down FROM billing_parts WHERE NOT is_session
    ) AS flows ON flows.subscriber = sessions.subscriber
    WHERE flows.first_seen >= sessions.first_seen AND (stop_time IS NULL OR flows.first_seen <= stop_time)
),
totals AS (
    SELECT
        subscriber, session_key, saturating_sum(bytes_up) AS all_up, saturating_sum(bytes_down) AS all_down,
        saturating_sum(CASE WHEN is_reported THEN bytes_up END) AS reported_up,
        saturating_sum(CASE WHEN is_reported THEN bytes_down END) AS reported_down
    FROM assigned WHERE preference = 1
    GROUP BY subscriber, session_key
),
compared AS (
    SELECT
        sessions.*,
        saturating_add(coalesce(reported_up, 0), CASE WHEN last_report >= $window_start THEN unreported_up ELSE 0 END) AS new_up,
        saturating_add(coalesce(reported_down, 0), CASE WHEN last_report >= $window_start THEN unreported_down ELSE 0 END) AS new_down,
        saturating_add(coalesce(all_up, 0), unreported_up) AS pending_up,
        saturating_add(coalesce(all_down, 0), unreported_down) AS pending_down
    FROM sessions LEFT JOIN totals
        ON sessions.subscriber = totals.subscriber AND sessions.session_key = totals.session_key
)
SELECT
    subscriber, nas, session_id, addresses, first_seen, last_report, stop_time IS NOT NULL AS stopped,
    octets_up - initial_up AS nas_bytes_up,
    octets_down - initial_down AS nas_bytes_down,
    saturating_add(earlier_up, new_up) AS flow_bytes_up,
    saturating_add(earlier_down, new_down) AS flow_bytes_down,
    pending_up - new_up AS unreported_bytes_up,
    pending_down - new_down AS unreported_bytes_down,
    initial_up AS initial_octets_up,
    initial_down AS initial_octets_down
FROM compared
