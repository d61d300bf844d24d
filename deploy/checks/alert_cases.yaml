rule_files: [../prometheus/alerts.yaml]

tests:
  - name: a healthy server sets nothing off
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_ready_workers'
        values: 0 1x29
      - series: 'tensorwire_requests_total{status="200"}'
        values: 0+1000x30
      - series: 'tensorwire_requests_total{status="429"}'
        values: 0+1x30
      - series: 'tensorwire_errors_total{code="invalid_input"}'
        values: 0+5x30
      - series: 'tensorwire_errors_total{code="internal"}'
        values: 1x30
      - series: 'tensorwire_phase_seconds_bucket{phase="queue", le="1"}'
        values: 0+100x30
      - series: 'tensorwire_phase_seconds_bucket{phase="queue", le="+Inf"}'
        values: 0+100x30
      - series: 'tensorwire_memory_bytes'
        values: 50x30
      - series: 'tensorwire_memory_limit_bytes'
        values: 100x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []

  - name: a scrape fails
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1 0x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TensorwireDown"}', value: 1}

  - name: there is no target
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="TensorwireDown"}', value: 1}

  - name: warm-up never ends
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_ready_workers'
        values: 0x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TensorwireNotReady"}', value: 1}

  - name: the first failure
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_errors_total{code="internal"}'
        values: _x15 1x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="TensorwireServerErrors"}', value: 1}

  - name: a later failure
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_errors_total{code="storage_full"}'
        values: 1x15 2x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="TensorwireServerErrors"}', value: 1}

  - name: requests are refused
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_requests_total{status="200"}'
        values: 0+100x30
      - series: 'tensorwire_requests_total{status="429"}'
        values: 0+5x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensorwireOverloaded"}', value: 1}

  - name: requests wait
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_phase_seconds_bucket{phase="queue", le="1"}'
        values: 0+90x30
      - series: 'tensorwire_phase_seconds_bucket{phase="queue", le="2.5"}'
        values: 0+100x30
      - series: 'tensorwire_phase_seconds_bucket{phase="queue", le="+Inf"}'
        values: 0+100x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensorwireQueueSlow"}', value: 1}

  - name: the GPU worker stays down
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_gpu_up'
        values: 1x5 0x25
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensorwireGpuDown"}', value: 1}

  - name: memory stays full
    interval: 1m
    input_series:
      - series: 'up{job="tensorwire"}'
        values: 1x30
      - series: 'tensorwire_memory_bytes'
        values: 95x30
      - series: 'tensorwire_memory_limit_bytes'
        values: 100x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TensorwireMemoryFull"}', value: 1}
