route:
  receiver: webhook
  group_by: [alertname, agent]
  group_wait: 5s
  group_interval: 1m
  repeat_interval: 4h

receivers:
  - name: webhook
    webhook_configs:
      # Compose writes ALERT_WEBHOOK_URL here. For Slack, make this `slack_configs` and
      # `api_url_file`.
      - url_file: /etc/alertmanager/webhook
