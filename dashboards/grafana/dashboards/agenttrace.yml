apiVersion: 1

providers:
  - name: agenttrace
    folder: agenttrace
    type: file
    options:
      path: /etc/grafana/agenttrace
