# The same stack in containers. Only `docker compose config` has checked it: it is otherwise UNTESTED.
# README.md says how to make the .env file that it needs.
name: cnpj-aberto-example

x-stores: &stores
  REDIS_URL: redis://redis:6379/0
  DATABASE_URL: postgres://postgres:${POSTGRES_PASSWORD:?see README.md}@postgres/postgres?sslmode=disable

services:
  caddy:
    build:
      context: ../..
      dockerfile: xcaddy/Dockerfile
    environment:
      <<: *stores
      JWT_SECRET: ${JWT_SECRET:?see README.md}
      INTERNAL_SECRET: ${INTERNAL_SECRET:?see README.md}
      ADMIN_TOKEN: ${ADMIN_TOKEN:?see README.md}
      API_UPSTREAM: api:8000
      WEB_UPSTREAM: web:3000
      INTERNAL_HOST: 172.30.80.2
      WEB_IP: 172.30.80.3
    # The internal site's port, 8081, is not published.
    ports: ["127.0.0.1:8080:8080"]
    networks:
      default:
        ipv4_address: 172.30.80.2
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data
    depends_on: [api, web]

  web:
    build: web
    environment:
      INTERNAL_API_URL: http://caddy:8081
      INTERNAL_SECRET: ${INTERNAL_SECRET:?see README.md}
      WEBHOOK_SECRET: ${WEBHOOK_SECRET:?see README.md}
    networks:
      default:
        ipv4_address: 172.30.80.3

  api:
    build: api
    environment:
      <<: *stores
      JWT_SECRET: ${JWT_SECRET:?see README.md}
      WEBHOOK_SECRET: ${WEBHOOK_SECRET:?see README.md}
    depends_on:
      redis:
        condition: service_started
      postgres:
        condition: service_healthy

  redis:
    image: redis:7

  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see README.md}
    volumes:
      - ./api/schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, on which the server does not listen until it has loaded the schema.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

# Caddy and Next.js have fixed addresses, so that the internal site can trust that one proxy alone.
networks:
  default:
    ipam:
      config:
        - subnet: 172.30.80.0/24
          ip_range: 172.30.80.128/25

volumes:
  caddy:
  postgres:
