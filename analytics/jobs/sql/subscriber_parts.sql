-- Each run adds a row for each subscriber in the records that are new.
-- every: 5m
-- input: records
-- batch: yes
-- incremental: append
-- refresh: 10s
SELECT
    window_start, subscriber,
    latest(nas, time) AS nas,
    latest(cell, time) AS cell,
    max(time) AS last_seen,
    saturating_sum(type = 'http' OR type = 'tls' OR type = 'quic') AS requests,
    saturating_sum(flow_up) AS bytes_up,
    saturating_sum(flow_down) AS bytes_down,
    max(peak_bps_down) AS peak_bps_down,
    sum_by(application, flow_bytes) AS application_bytes,
    sum_by(category, flow_bytes) AS category_bytes,
    saturating_sum(CASE WHEN protocol = 'tcp' THEN packets_up END) AS tcp_packets_up,
    saturating_sum(CASE WHEN protocol = 'tcp' THEN packets_down END) AS tcp_packets_down,
    saturating_sum(retransmissions_up) AS retransmissions_up,
    saturating_sum(retransmissions_down) AS retransmissions_down,
    saturating_sum(sequence_gaps_up) AS sequence_gaps_up,
    saturating_sum(sequence_gaps_down) AS sequence_gaps_down,
    histogram(access_rtt_us) AS access_rtt_histogram,
    histogram(remote_rtt_us) AS remote_rtt_histogram
FROM (
    SELECT
        window_start, time, type, subscriber, nas, cell, application, category, protocol, packets_up, packets_down,
        peak_bps_down, retransmissions_up, retransmissions_down, sequence_gaps_up, sequence_gaps_down,
        access_rtt_us, remote_rtt_us,
        CASE WHEN type = 'flow' THEN bytes_up END AS flow_up,
        CASE WHEN type = 'flow' THEN bytes_down END AS flow_down,
        CASE WHEN type = 'flow' THEN saturating_add(bytes_up, bytes_down) END AS flow_bytes
    FROM records
    WHERE subscriber IS NOT NULL AND type <> 'session' AND type <> 'health')
GROUP BY window_start, subscriber
