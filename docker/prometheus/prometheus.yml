global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [recording.yml, alerts.yml]

scrape_configs:
  # Each server by its own address: through the balancer, scrapes would mix their counters.
  - job_name: takt
    dns_sd_configs:
      - {names: [takt], type: A, port: 8000, refresh_interval: 15s}
  - job_name: haproxy
    static_configs:
      - targets: ["haproxy:8404"]
