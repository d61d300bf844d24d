groups:
  - name: tensorwire
    rules:
      - alert: TensorwireDown
        expr: up{job="tensorwire"} == 0 or absent(up{job="tensorwire"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A server cannot be scraped. It is down, or the metrics key is wrong.

      - alert: TensorwireNotReady
        expr: tensorwire_ready_workers == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A server is still compiling its kernels. Check its CPU limit.

      # A series starts with its first failure, which increase() alone would miss.
      - alert: TensorwireServerErrors
        expr: |
          sum by (instance, code) (
            increase(tensorwire_errors_total{code=~"internal|damaged_table|storage_full"}[10m]) > 0
            or (
              tensorwire_errors_total{code=~"internal|damaged_table|storage_full"}
              unless tensorwire_errors_total offset 10m
            )
          )
        labels: {severity: critical}
        annotations:
          summary: Requests failed with {{ $labels.code }}. See the server's log.

      - alert: TensorwireOverloaded
        expr: |
          sum by (job) (rate(tensorwire_requests_total{status="429"}[5m]))
            / sum by (job) (rate(tensorwire_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests are refused as overloaded. Add replicas.

      - alert: TensorwireQueueSlow
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(tensorwire_phase_seconds_bucket{phase="queue"}[5m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests wait more than a second for a thread or for memory.

      # Only a server with a GPU has this metric. On average, since one that keeps failing flaps.
      - alert: TensorwireGpuDown
        expr: tensorwire_gpu_up == 0 or avg_over_time(tensorwire_gpu_up[5m]) < 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The GPU worker is down, so its work runs on the CPU. The log says why.

      - alert: TensorwireMemoryFull
        expr: avg_over_time(tensorwire_memory_bytes[5m]) / tensorwire_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests hold over 90% of max_memory_bytes. Add memory or replicas.
