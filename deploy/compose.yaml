# Run ./setup once, then: WORKSPACE=~/my-project docker compose run --rm opencode
name: zdrgate

services:
  zdrgate:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve, --host, 0.0.0.0]
    environment:
      ZDRGATE_SERVER__TOKEN: ${ZDRGATE_TOKEN:?run ./setup first}
      ZDRGATE_SERVER__STATE_DIR: /state
      ZDRGATE_SERVER__LOG_FORMAT: json
      ZDRGATE_TOOLS__WORKSPACE: /workspace
      ZDRGATE_OPENROUTER__KEY_FILE: /run/secrets/openrouter_key
      ZDRGATE_EGRESS__CLIENTS: '["172.30.84.0/24"]'
      ZDRGATE_EGRESS__PRIVATE_NETWORKS: deny
      ZDRGATE_EGRESS__MODEL_PROVIDERS: deny
    secrets: [openrouter_key]
    volumes: [state:/state, "${WORKSPACE:-./workspace}:/workspace:ro"] # to know its private files
    networks: [agent, outside]
    ports: ["127.0.0.1:8484:8484"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 2m
    restart: unless-stopped

  opencode:
    build:
      context: .
      dockerfile: opencode.Dockerfile
      args: { PACKAGE: "${OPENCODE_PACKAGE:-opencode-ai@1.19.5}" } # or @opencode/cli@2.2.5
    profiles: [agent] # started by `run`, not by `up`
    depends_on:
      zdrgate: { condition: service_healthy }
    environment:
      ZDRGATE_TOKEN: ${ZDRGATE_TOKEN}
      HTTP_PROXY: &egress http://zdrgate:8485
      HTTPS_PROXY: *egress
      http_proxy: *egress
      https_proxy: *egress
      PLAYWRIGHT_MCP_PROXY_SERVER: *egress
      OPENCODE_DISABLE_SHARE: "1"
      NO_PROXY: &direct zdrgate,localhost,127.0.0.1
      no_proxy: *direct
      # What `zdrgate config opencode` prints for either version, with a model. A test keeps it so.
      OPENCODE_CONFIG_CONTENT: |
        {
          "provider": {
            "openrouter": {
              "options": { "baseURL": "http://zdrgate:8484/v1", "apiKey": "{env:ZDRGATE_TOKEN}" }
            }
          },
          "enabled_providers": ["openrouter"],
          "model": "openrouter/${MODEL:-z-ai/glm-5.3-flash}",
          "small_model": "openrouter/${MODEL:-z-ai/glm-5.3-flash}",
          "share": "disabled",
          "autoupdate": false,
          "permission": { "websearch": "deny", "experimental_image_generate": "deny" }
        }
    volumes: ["${WORKSPACE:-./workspace}:/workspace", "opencode:/home/node"]
    networks: [agent]
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  prometheus:
    image: prom/prometheus:v3.13.2
    profiles: [monitoring]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    networks: [outside]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:13.3.1
    profiles: [monitoring]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./setup first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/zdrgate/dashboard.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/zdrgate.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/zdrgate.yml:ro
      - ./grafana/dashboard.json:/etc/zdrgate/dashboard.json:ro
    networks: [outside]
    ports: ["127.0.0.1:3000:3000"]

networks:
  agent:
    internal: true # no route out: zdrgate is the only door
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true" # and the host has no address on it
    ipam:
      config: [{ subnet: 172.30.84.0/24 }]
  outside:

volumes:
  state:
  opencode:
  prometheus:

secrets:
  openrouter_key:
    file: ./secrets/openrouter_key
