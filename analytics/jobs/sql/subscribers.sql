-- subscribers_1h and subscribers_1d: the parts of a window, merged.
-- every: {period}
-- input: subscriber_parts
-- batch: yes
-- incremental: merge
-- refresh: {merge_refresh}
-- index: subscriber
SELECT
    window_start, subscriber,
    latest(nas, last_seen) AS nas,
    latest(cell, last_seen) AS cell,
    max(last_seen) AS last_seen,
    saturating_sum(requests) AS requests,
    saturating_sum(bytes_up) AS bytes_up,
    saturating_sum(bytes_down) AS bytes_down,
    max(peak_bps_down) AS peak_bps_down,
    sum_by_merge(application_bytes) AS application_bytes,
    sum_by_merge(category_bytes) AS category_bytes,
    saturating_sum(tcp_packets_up) AS tcp_packets_up,
    saturating_sum(tcp_packets_down) AS tcp_packets_down,
    saturating_sum(retransmissions_up) AS retransmissions_up,
    saturating_sum(retransmissions_down) AS retransmissions_down,
    saturating_sum(sequence_gaps_up) AS sequence_gaps_up,
    saturating_sum(sequence_gaps_down) AS sequence_gaps_down,
    histogram_percentile(histogram_merge(access_rtt_histogram), 0.5) AS access_rtt_p50_us,
    histogram_percentile(histogram_merge(access_rtt_histogram), 0.95) AS access_rtt_p95_us,
    histogram_percentile(histogram_merge(remote_rtt_histogram), 0.5) AS remote_rtt_p50_us,
    histogram_percentile(histogram_merge(remote_rtt_histogram), 0.95) AS remote_rtt_p95_us,
    histogram_merge(access_rtt_histogram) AS access_rtt_histogram,
    histogram_merge(remote_rtt_histogram) AS remote_rtt_histogram
FROM subscriber_parts
GROUP BY window_start, subscriber
