global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # Do not also scrape agents that write to this ledger: they would count twice.
  - job_name: agenttrace
    static_configs:
      - targets: ["exporter:9464"]
