# Scrapes every node of a Ray. On the head, copy this file into ~/.ray, beside the token, and run:
#   prometheus --config.file ~/.ray/prometheus.yaml --web.listen-address 127.0.0.1:9090 --storage.tsdb.path ~/metrics
global:
  scrape_interval: 5s
scrape_configs:
  - job_name: ray
    authorization:
      credentials_file: auth_token
    http_sd_configs: # the dashboard keeps this list of Ray's nodes up to date
      - url: http://127.0.0.1:8265/api/prometheus/sd
        refresh_interval: 5s
        authorization:
          type: Bearer # older releases of Prometheus have no default here
          credentials_file: auth_token
