global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: tensorwire
    authorization:  # One of the server's metrics_keys, which can read nothing else.
      credentials_file: /run/secrets/metrics_key
    static_configs:
      - targets: ["tensorwire:8000"]
