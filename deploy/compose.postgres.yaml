# The ledger in PostgreSQL: docker compose -f compose.yaml -f compose.postgres.yaml up -d
services:
  zdrgate:
    environment:
      ZDRGATE_LEDGER__URL: postgresql://zdrgate:${POSTGRES_PASSWORD:?run ./setup first}@postgres/zdrgate
    depends_on:
      postgres: { condition: service_healthy }
    networks: [ledger]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: zdrgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, zdrgate]
      interval: 5s
    volumes: [ledger:/var/lib/postgresql]
    networks: [ledger] # which the agent is not on
    restart: unless-stopped

networks:
  ledger:
    internal: true

volumes:
  ledger:
