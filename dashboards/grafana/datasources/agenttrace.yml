apiVersion: 1

datasources:
  - name: Prometheus
    uid: agenttrace-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 10s
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: agenttrace-tempo

  - name: Ledger
    uid: agenttrace-ledger
    type: grafana-postgresql-datasource
    access: proxy
    url: postgres:5432
    user: grafana
    jsonData:
      database: agenttrace
      sslmode: disable
      postgresVersion: 1500
    secureJsonData:
      password: $READER_PASSWORD

  - name: Tempo
    uid: agenttrace-tempo
    type: tempo
    access: proxy
    url: http://tempo:3200
