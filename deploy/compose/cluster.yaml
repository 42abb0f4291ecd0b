# Three brokers as one, with Prometheus and Grafana. See docs/docker.md.
name: holdfast-cluster

x-node: &node
  build: ../..
  restart: unless-stopped
  stop_grace_period: 1m
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-settings: &settings
  # Set up logins before you publish the ports beyond 127.0.0.1.
  HOLDFAST_AUTH__ALLOW_ANONYMOUS: "true"
  HOLDFAST_ADMIN__ALLOWED_HOSTS: n1,n2,n3
  HOLDFAST_CLUSTER__LISTEN: :7883
  HOLDFAST_CLUSTER__PEERS: n1:7883,n2:7883,n3:7883
  HOLDFAST_CLUSTER__SECRET: ${CLUSTER_SECRET:?set it to a long random string in the file .env beside cluster.yaml}
  HOLDFAST_CLUSTER__PREVIOUS_SECRET: ${CLUSTER_PREVIOUS_SECRET:-}

services:
  n1:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_CLUSTER__NODE_NAME: n1
      HOLDFAST_CLUSTER__ADDRESS: n1:7883
    ports: [127.0.0.1:1883:1883, 127.0.0.1:18830:18830]
    volumes: [n1:/var/lib/holdfast]

  n2:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_CLUSTER__NODE_NAME: n2
      HOLDFAST_CLUSTER__ADDRESS: n2:7883
    ports: [127.0.0.1:1884:1883, 127.0.0.1:18831:18830]
    volumes: [n2:/var/lib/holdfast]

  n3:
    <<: *node
    environment:
      <<: *settings
      HOLDFAST_CLUSTER__NODE_NAME: n3
      HOLDFAST_CLUSTER__ADDRESS: n3:7883
    ports: [127.0.0.1:1885:1883, 127.0.0.1:18832:18830]
    volumes: [n3:/var/lib/holdfast]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: [127.0.0.1:9090:9090]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone may look, and there is no account with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/holdfast.json
    ports: [127.0.0.1:3000:3000]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/holdfast.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/holdfast.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/holdfast.json:ro
    restart: unless-stopped

volumes:
  n1:
  n2:
  n3:
  prometheus:
