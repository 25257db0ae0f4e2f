# Prometheus alert rules for Tapline probes. They assume a scrape job named tapline.
groups:
  - name: tapline
    rules:
      - alert: TaplineDown
        expr: up{job="tapline"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not respond"
          action: See `systemctl status tapline`.

      - alert: TaplineWorkerStuck
        expr: tapline_worker_silent_seconds > 10
        labels: { severity: critical }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is stalled"
          action: Look for another process on its CPU.

      - alert: TaplineLosingRecords
        expr: increase(tapline_records_lost_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is losing records: {{ $labels.cause }}"
          action: Check the broker or output, and the spool's disk.

      - alert: TaplineLosingIpfixRecords
        expr: increase(tapline_ipfix_records_lost_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is losing IPFIX records: {{ $labels.cause }}"
          action: Check the collector, or raise --ipfix-rate if the cause is queue_full.

      - alert: TaplineLosingPackets
        expr: >
          sum without (cause) (rate(tapline_packets_lost_total[5m]))
          / rate(tapline_packets_received_total[5m]) > 0.001
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is losing {{ $value | humanizePercentage }} of its packets"
          action: Find the cause with `tapline top`, and its remedy in docs/tuning.md.

      - alert: TaplineNoTraffic
        expr: rate(tapline_packets_received_total[5m]) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} receives no packets"
          action: Check the link and the mirror session.

      - alert: TaplineSpoolFilling
        expr: tapline_spool_bytes / (tapline_spool_capacity_bytes > 0) > 0.5
        labels: { severity: critical }
        annotations:
          summary: "The spool of {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          action: Bring Kafka back before it fills, or raise --spool-size.

      - alert: TaplineSpooling
        expr: tapline_records_spooled > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Kafka is not accepting the records of {{ $labels.instance }}"
          action: The probe's log has the broker's error.

      - alert: TaplineDeliverySlow
        expr: histogram_quantile(0.5, rate(tapline_delivery_latency_seconds_bucket[5m])) > 15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Half of the records of {{ $labels.instance }} take over {{ $value | humanizeDuration }} to arrive"
          action: Check the broker's load, and that the mirror shows responses too. The latency includes --attribution-delay.

      - alert: TaplineWorkerBusy
        expr: tapline_worker_load_ratio > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy"
          action: Add workers, unless tapline_worker_skew_ratio shows that this one has far more than its share.

      - alert: TaplineAtLimit
        expr: rate(tapline_limit_hits_total{limit=~"flows|reassembly|fragments|journal"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps reaching its {{ $labels.limit }} limit"
          action: See docs/tuning.md.

      - alert: TaplineOneWayTraffic
        expr: tapline_one_way_flow_ratio > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the flows at {{ $labels.instance }} show one direction only"
          action: Check that the mirror or tap delivers both directions to this probe.

      - alert: TaplineLosingSignalling
        expr: increase(tapline_signalling_messages_total{outcome=~"queue_full|table_full"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is dropping signalling messages: {{ $labels.outcome }}"
          action: Leave a CPU free for the session table's thread, and see the limits in docs/subscribers.md.

      - alert: TaplineSignallingGap
        expr: increase(tapline_signalling_loss_seconds_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} may have missed signalling: {{ $labels.cause }}"
          action: Check the links, and the drop counters in docs/tuning.md.

      - alert: TaplineRefusingSignalling
        expr: >
          rate(tapline_signalling_refused_total[5m])
          / sum without (outcome) (rate(tapline_signalling_messages_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its signalling"
          action: Check --aaa-from and --aaa-secrets; the probe's log names the untrusted senders.

      - alert: TaplineSessionsUnconfirmed
        expr: tapline_sessions_unconfirmed / tapline_sessions_open > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the sessions of {{ $labels.instance }} are unconfirmed"
          action: Each is confirmed by its next message. A shorter Interim-Update interval shortens this.

      - alert: TaplineSessionStoreFailing
        expr: tapline_session_store_failing > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot store its sessions"
          action: Free space on the disk of --state-dir, or restore Redis.

      - alert: TaplineSubscribersMissing
        expr: tapline_subscriber_ratio < 0.8 * avg_over_time(tapline_subscriber_ratio[1d])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of the records of {{ $labels.instance }} have a subscriber"
          action: Check --aaa-from, Redis, and tapline_signalling_messages_total.
