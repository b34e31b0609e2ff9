# docker compose -f docker/compose.yaml up --build [--scale takt=3]
# Every port is published on loopback only. Before publishing 8000 or 50051 wider, set TAKT_API_KEY,
# and TAKT_ADMIN_KEY for `takt explain`.
name: takt

services:
  takt:
    image: takt:cpu
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {DEVICE: cpu}
    command: [serve, --config, /etc/takt/takt.yaml]
    environment: [TAKT_API_KEY, TAKT_ADMIN_KEY, HF_TOKEN]
    volumes:
      # The folder: a mounted file would go stale when an editor replaces it.
      - ./config:/etc/takt:ro
      - models:/cache
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    shm_size: 1gb
    # drain-delay and drain-timeout, and ten seconds to exit.
    stop_grace_period: 75s
    restart: unless-stopped

  haproxy:
    image: haproxy:2.6
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:50051:50051"]
    # It stops first, and lets its streams finish.
    depends_on: [takt]
    stop_grace_period: 75s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.5
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      # Anyone may look, and nobody can log in: the dashboard is edited in its file.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/takt/takt.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/takt.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/takt.yaml:ro
      - ./grafana/takt.json:/etc/grafana/takt/takt.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  models:
  prometheus:
