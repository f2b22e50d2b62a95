# An example. Copy `rule_files` and the job into your own Prometheus's file.
global:
  # The shortest window in the alerts is a minute, and it needs several samples.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts in the group rta-edge-process know the servers by this name.
  - job_name: rta-edge
    # authorization: { credentials_file: /etc/prometheus/rta-edge.token }
    static_configs:
      # Each node's `[admin] listen`, never a load balancer.
      - targets: ["127.0.0.1:9090"]
