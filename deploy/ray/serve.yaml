# Settings are TENSORWIRE_* variables on the nodes. docs/deployment.md lists what a node needs.
proxy_location: EveryNode

http_options:
  host: 127.0.0.1  # 0.0.0.0 serves other machines, and needs a key.
  port: 8000

applications:
  - name: tensorwire
    route_prefix: /
    import_path: tensorwire_service.ray_serve:app
    runtime_env:
      env_vars:
        TENSORWIRE_SHARDS: "0"  # How many actors share the scan of a large column.
    deployments:
      - name: tensorwire
        ray_actor_options:
          num_cpus: 1
        # The queue is each proxy's. Beyond it, callers get a 429, which the SDK retries.
        max_ongoing_requests: 8
        max_queued_requests: 64
        backpressure_config:
          status_code: 429
          retry_after_s: 1
        autoscaling_config:
          min_replicas: 2
          max_replicas: 16
          target_ongoing_requests: 4
          upscale_delay_s: 10
          downscale_delay_s: 300
        graceful_shutdown_timeout_s: 95  # queue_timeout and compute_timeout, and a margin.
        logging_config:
          enable_access_log: false  # The application writes its own.
