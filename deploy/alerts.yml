# Prometheus alert rules. They expect the scrape job to be named gauss-cdc.
groups:
  - name: gauss-cdc
    rules:
      # A job that refuses to go on has exited too: `gauss-cdc status` says why.
      # A job that is down reports no retained WAL, so this is the only alert that it raises.
      - alert: GaussCdcDown
        expr: up{job="gauss-cdc"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is down, and its slot keeps WAL until it is started or dropped."

      - alert: GaussCdcSourceSilent
        expr: gauss_cdc_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is stalled, or hears nothing from its source. Its /health says which."

      - alert: GaussCdcTableStale
        expr: gauss_cdc_table_stale == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The copy of {{ $labels.table }} may be wrong. gauss-cdc status says why, and resnapshot mends it."

      # Changes wait during a snapshot by design.
      - alert: GaussCdcLagging
        expr: gauss_cdc_lag_seconds > 300 unless on (job, instance, source) gauss_cdc_phase{phase="snapshot"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind. Look at its slowest sink."

      # Set this well below the free space on the server's WAL disk.
      - alert: GaussCdcRetainedWal
        expr: gauss_cdc_retained_wal_bytes > 10 * 1024 ^ 3
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "The slot of {{ $labels.instance }} keeps {{ $value | humanize1024 }}B of WAL on the server."

      - alert: GaussCdcSkippingMessages
        expr: increase(gauss_cdc_parse_errors_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} skipped messages or fields that it could not read."
