# Alerts show at http://127.0.0.1:9093. None are sent anywhere until you fill in a receiver below.
route:
  receiver: operator
  group_by: [alertname, source]
  group_wait: 30s
  repeat_interval: 24h

receivers:
  - name: operator
    # webhook_configs: [{url: "http://127.0.0.1:8080/hook"}]
    # email_configs: [{to: you@example.org, from: station@example.org, smarthost: "mail.example.org:587"}]
