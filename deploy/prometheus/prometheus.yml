global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: zdrgate
    static_configs:
      - targets: ["zdrgate:8484"]
