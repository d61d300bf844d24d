global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: tensorwire
    authorization:
      credentials_file: /run/secrets/metrics_key
    static_configs:
      - targets: ["tensorwire:8000"]
