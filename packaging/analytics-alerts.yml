# Prometheus alert rules for tapline-analytics. They assume a scrape job named tapline-analytics.
groups:
  - name: tapline-analytics
    rules:
      - alert: TaplineAnalyticsDown
        expr: up{job="tapline-analytics"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not respond"
          action: See `systemctl status tapline-analytics`. Once the store has a user, Prometheus needs a token.

      - alert: TaplineStoreFailing
        expr: tapline_analytics_health_check_failing > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot {{ $labels.check }} its store"
          action: Check the disk or bucket, then run `tapline-analytics verify`.

      - alert: TaplineArchiveStalled
        expr: time() - tapline_analytics_table_newest_timestamp_seconds{table="records"} > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The newest record of {{ $labels.instance }} is {{ $value | humanizeDuration }} old"
          action: Check the probes and Kafka. Records that outlive the topic's retention are lost.

      - alert: TaplineJobFailing
        expr: tapline_analytics_job_failing > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The job {{ $labels.output }} of {{ $labels.instance }} is failing"
          action: The error is on the console's Jobs page, and in `tapline-analytics jobs`.

      - alert: TaplineJobBehind
        # A daily job lags by a day from midnight until it has run, hence the long delay.
        expr: tapline_analytics_job_lag_seconds > 900
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The job {{ $labels.output }} of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind"
          action: See `tapline-analytics jobs`. Unless it is recomputing old windows, add CPUs or raise --memory.

      - alert: TaplineStreamRowsSetAside
        expr: >
          rate(tapline_analytics_stream_set_aside_total[15m])
          > 0.01 * rate(tapline_analytics_stream_rows_total[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} sets aside over 1% of the rows of {{ $labels.stream }}"
          action: The table set_aside has each row and the reason.

      - alert: TaplineStreamFileFailed
        expr: increase(tapline_analytics_stream_files_failed_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read a file of {{ $labels.stream }}"
          action: The log names the file and the cause.
