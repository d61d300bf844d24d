name: tensorwire

services:
  tensorwire:
    build: ..
    image: tensorwire:0.3.0
    environment:
      - TENSORWIRE_ADMIN_KEYS=${TENSORWIRE_ADMIN_KEYS:?choose a key, for example with openssl rand -hex 24}
      # The server refuses an empty key setting, so these have no = unless they have a value.
      - TENSORWIRE_API_KEYS
      - TENSORWIRE_METRICS_KEYS${TENSORWIRE_METRICS_KEY:+=${TENSORWIRE_METRICS_KEY}}
    ports: ["${TENSORWIRE_PUBLISH:-127.0.0.1:8000}:8000"]
    volumes: ["data:/data"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 75s  # Longer than shutdown_timeout.
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    command: ["--config.file=/etc/prometheus/prometheus.yaml", "--storage.tsdb.path=/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    secrets: [metrics_key]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

secrets:
  metrics_key:
    environment: TENSORWIRE_METRICS_KEY

volumes:
  data:
  metrics:
