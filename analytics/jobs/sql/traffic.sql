-- traffic_1h and traffic_1d: the rows of traffic_5m, merged.
-- every: {period}
-- input: traffic_5m
-- batch: yes
-- incremental: merge
-- refresh: {merge_refresh}
SELECT
    window_start, nas, region, category, application, ip_version,
    saturating_sum(bytes_up) AS bytes_up, saturating_sum(bytes_down) AS bytes_down
FROM traffic_5m
GROUP BY window_start, nas, region, category, application, ip_version
