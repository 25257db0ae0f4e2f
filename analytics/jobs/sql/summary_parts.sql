-- Each run summarises the records that are new: sums, histograms and sets for each value of each dimension.
-- every: 5m
-- input: records
-- batch: yes
-- incremental: append
-- refresh: 10s
SELECT window_start, summarize(
    subscriber,
    domain,
    named_struct({dimensions}),
    named_struct(
        'requests', type = 'http' OR type = 'tls' OR type = 'quic',
        'bytes_up', CASE WHEN type = 'flow' THEN bytes_up END,
        'bytes_down', CASE WHEN type = 'flow' THEN bytes_down END,
        'tcp_packets_up', CASE WHEN protocol = 'tcp' THEN packets_up END,
        'tcp_packets_down', CASE WHEN protocol = 'tcp' THEN packets_down END,
        'retransmissions_up', retransmissions_up,
        'retransmissions_down', retransmissions_down,
        'sequence_gaps_up', sequence_gaps_up,
        'sequence_gaps_down', sequence_gaps_down),
    named_struct('access_rtt_histogram', access_rtt_us, 'remote_rtt_histogram', remote_rtt_us)
) FILTER (WHERE type <> 'session' AND type <> 'health') AS summary
FROM records
GROUP BY window_start
