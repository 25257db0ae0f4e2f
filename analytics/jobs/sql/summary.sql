-- summary_1h and summary_1d: the parts of a window, merged. The five-minute tables use this as a subquery.
-- every: {period}
-- input: summary_parts
-- batch: yes
-- incremental: merge
-- refresh: {merge_refresh}
SELECT
    window_start, dimension, value,
    bitmap_count(bitmap_union(subscriber_set)) AS users,
    bitmap_count(bitmap_union(domain_set)) AS domains,
    saturating_sum(requests) AS requests,
    saturating_sum(bytes_up) AS bytes_up,
    saturating_sum(bytes_down) AS bytes_down,
    saturating_sum(tcp_packets_up) AS tcp_packets_up,
    saturating_sum(tcp_packets_down) AS tcp_packets_down,
    saturating_sum(retransmissions_up) AS retransmissions_up,
    saturating_sum(retransmissions_down) AS retransmissions_down,
    saturating_sum(sequence_gaps_up) AS sequence_gaps_up,
    saturating_sum(sequence_gaps_down) AS sequence_gaps_down,
    histogram_merge(access_rtt_histogram) AS access_rtt_histogram,
    histogram_merge(remote_rtt_histogram) AS remote_rtt_histogram,
    bitmap_union(subscriber_set) AS subscriber_set,
    bitmap_union(domain_set) AS domain_set
FROM summary_parts
GROUP BY window_start, dimension, value
