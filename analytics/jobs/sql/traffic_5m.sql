-- Each run adds the bytes of the records that are new, by each combination of the dimensions that have few values.
-- every: 5m
-- input: records
-- batch: yes
-- incremental: append
-- refresh: 1m
SELECT
    window_start, nas, region, category, application,
    CASE WHEN is_ipv6 THEN '6' WHEN NOT is_ipv6 THEN '4' END AS ip_version,
    bytes_up, bytes_down
FROM (
    SELECT
        window_start, nas, region, category, application, client_ip LIKE '%:%' AS is_ipv6,
        saturating_sum(bytes_up) AS bytes_up, saturating_sum(bytes_down) AS bytes_down
    FROM records
    WHERE type = 'flow'
    GROUP BY 1, 2, 3, 4, 5, 6)
