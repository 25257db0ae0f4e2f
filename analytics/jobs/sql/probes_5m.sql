-- Each run adds a row for each probe in the `health` records that are new.
-- every: 5m
-- input: records
-- batch: yes
-- incremental: append
-- refresh: 1m
SELECT
    window_start, coalesce(probe, '') AS probe,
    count(*) AS minutes,
    saturating_sum(packets_received) AS packets_received,
    saturating_sum(packets_lost) AS packets_lost,
    saturating_sum(records_made) AS records_made,
    saturating_sum(records_lost) AS records_lost,
    CASE WHEN count(flow_bytes) > 0 THEN saturating_sum(flow_bytes) END AS flow_bytes,
    CASE WHEN count(flow_bytes) > 0 THEN saturating_sum(flow_bytes_attributed) END AS flow_bytes_attributed
FROM records
WHERE type = 'health'
GROUP BY window_start, probe
