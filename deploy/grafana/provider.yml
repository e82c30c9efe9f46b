apiVersion: 1
providers:
  - {name: BioPROF, type: file, options: {path: /etc/grafana/dashboards}}
