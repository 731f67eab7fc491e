# Caddy with this module. Build it from the repository's root:
#
#   docker build -f xcaddy/Dockerfile -t caddy-cnpj-ratelimit .

# Keep in step with go.mod.
ARG CADDY_VERSION=2.11.9

FROM caddy:${CADDY_VERSION}-builder AS builder
COPY . /src
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    xcaddy build --with github.com/cnpj-ratelimit/caddy-cnpj-ratelimit@v0.0.0=/src --output /usr/bin/caddy

FROM caddy:${CADDY_VERSION}
COPY --from=builder /usr/bin/caddy /usr/bin/caddy
