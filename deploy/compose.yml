# RECORDINGS=/srv/recordings GRAFANA_PASSWORD=... docker compose -f deploy/compose.yml up -d
# All four share the host's network and listen on its loopback only.
services:
  bioprof:
    build: {context: .., dockerfile: deploy/Containerfile}
    network_mode: host
    restart: unless-stopped
    init: true
    stop_grace_period: 30s
    cap_drop: [ALL]
    environment:
      BIOPROF_TIMEZONE: ${TIMEZONE:-UTC}
    volumes:
      - ${RECORDINGS:?the folder to watch}:/recordings:ro,rslave
      - state:/state
      - cache:/cache
    # For microphones: devices: [/dev/snd]. For a GPU: gpus: all.

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=1y
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  alertmanager:
    image: docker.io/prom/alertmanager:v0.28.1
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager

  grafana:
    image: docker.io/grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?a password for the user admin}
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/bioprof.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/bioprof.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/bioprof.json:ro
      - grafana:/var/lib/grafana

volumes: {state: {}, cache: {}, prometheus: {}, alertmanager: {}, grafana: {}}
