-- Each combination of subscriber and dimensions that a window has seen.
-- A health record has none of them, so it only sets `loss`. The runner also sets it, for loss that the store records.
-- every: 5m
-- input: records
SELECT
    subscriber, terminal, cell, region, domain, service,
    sum(CAST(type IN ('http', 'tls', 'quic') AS BIGINT)) AS requests,
    coalesce(sum(CASE WHEN type = 'flow' THEN bytes_up END), 0) AS bytes_up,
    coalesce(sum(CASE WHEN type = 'flow' THEN bytes_down END), 0) AS bytes_down,
    bool_or(type = 'health') AS loss
FROM records
WHERE (type NOT IN ('session', 'health') OR (type = 'health' AND (packets_lost > 0 OR records_lost > 0)))
GROUP BY subscriber, terminal, cell, region, domain, service
