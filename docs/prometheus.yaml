# Scrapes every node of a Ray. On the head, copy this file into ~/.ray, beside the token, and run:
#   prometheus --config.file ~/.ray/prometheus.yaml --web.listen-address 127.0.0.1:9090 --storage.tsdb.path ~/metrics
global:
  scrape_interval: 5s
scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: auth_token
    file_sd_configs: # Ray keeps this list of its nodes up to date
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
