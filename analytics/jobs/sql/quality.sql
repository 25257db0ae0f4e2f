-- quality_5m, quality_1h and quality_1d. The runner sets `loss`.
-- every: {period}
-- input: {summary_table}
-- batch: yes
-- index: dimension, value
SELECT
    window_start, dimension, value,
    tcp_packets_up, tcp_packets_down, retransmissions_up, retransmissions_down, sequence_gaps_up, sequence_gaps_down,
    histogram_percentile(access_rtt_histogram, 0.5) AS access_rtt_p50_us,
    histogram_percentile(access_rtt_histogram, 0.95) AS access_rtt_p95_us,
    histogram_percentile(remote_rtt_histogram, 0.5) AS remote_rtt_p50_us,
    histogram_percentile(remote_rtt_histogram, 0.95) AS remote_rtt_p95_us,
    access_rtt_histogram, remote_rtt_histogram,
    false AS loss
FROM {summary}
WHERE tcp_packets_up > 0 OR tcp_packets_down > 0 OR access_rtt_histogram IS NOT NULL OR remote_rtt_histogram IS NOT NULL
