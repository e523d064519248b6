# Run with: promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy job, and one that lags only because it is in its snapshot
    interval: 1m
    input_series:
      - { series: 'up{job="gauss-cdc",instance="a"}', values: 1x20 }
      - { series: 'gauss_cdc_healthy{job="gauss-cdc",instance="a"}', values: 1x20 }
      - { series: 'gauss_cdc_phase{job="gauss-cdc",instance="a",phase="snapshot"}', values: 1x20 }
      - { series: 'gauss_cdc_lag_seconds{job="gauss-cdc",instance="a"}', values: 900x20 }
      - { series: 'gauss_cdc_retained_wal_bytes{job="gauss-cdc",instance="a"}', values: 1000000x20 }
      - { series: 'gauss_cdc_parse_errors_total{job="gauss-cdc",instance="a"}', values: 0x20 }
      - { series: 'gauss_cdc_table_stale{job="gauss-cdc",instance="a",table="d.s.t"}', values: 0x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 15m, exp_samples: [] }

  - name: jobs in trouble
    interval: 1m
    input_series:
      - { series: 'up{job="gauss-cdc",instance="a"}', values: 0x20 }
      - { series: 'gauss_cdc_healthy{job="gauss-cdc",instance="b"}', values: 0x20 }
      - { series: 'gauss_cdc_phase{job="gauss-cdc",instance="b",phase="snapshot"}', values: 0x20 }
      - { series: 'gauss_cdc_lag_seconds{job="gauss-cdc",instance="b"}', values: 900x20 }
      - { series: 'gauss_cdc_retained_wal_bytes{job="gauss-cdc",instance="b"}', values: 12884901888x20 }
      - { series: 'gauss_cdc_parse_errors_total{job="gauss-cdc",instance="b"}', values: 0+1x20 }
      - { series: 'gauss_cdc_table_stale{job="gauss-cdc",instance="b",table="d.s.t"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="GaussCdcDown",instance="a"}', value: 1 }
          - { labels: '{alertname="GaussCdcSourceSilent",instance="b"}', value: 1 }
          - { labels: '{alertname="GaussCdcTableStale",instance="b"}', value: 1 }
          - { labels: '{alertname="GaussCdcLagging",instance="b"}', value: 1 }
          - { labels: '{alertname="GaussCdcRetainedWal",instance="b"}', value: 1 }
          - { labels: '{alertname="GaussCdcSkippingMessages",instance="b"}', value: 1 }
    alert_rule_test:
      - alertname: GaussCdcRetainedWal
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: gauss-cdc, instance: b }
            exp_annotations: { summary: The slot of b keeps 12GiB of WAL on the server. }
