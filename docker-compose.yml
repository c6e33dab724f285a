# A whole farm on one Linux machine. docs/hosting/compose.md has the steps.
name: sandfarm

x-build: &build
  context: .
  dockerfile: deploy/docker/Dockerfile
  args:
    DEBIAN_IMAGE: ${DEBIAN_IMAGE:-debian:12-slim}

x-role: &role
  build: {<<: *build, target: control}
  restart: unless-stopped
  depends_on:
    redis: {condition: service_healthy}
    s3: {condition: service_healthy}

x-redis: &redis
  SANDFARM_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/make-secrets .env}@redis:6379/0
  SANDFARM_LOG_FORMAT: json

x-objects: &objects
  SANDFARM_OBJECT_STORE: s3://sandfarm/farm
  SANDFARM_S3_ENDPOINT: http://s3:9000
  AWS_ACCESS_KEY_ID: sandfarm
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?run deploy/make-secrets .env}
  AWS_DEFAULT_REGION: us-east-1
  SANDFARM_SECRETS_KEY: ${SANDFARM_SECRETS_KEY:?run deploy/make-secrets .env}
  SANDFARM_PUBLIC_KEY: ${SANDFARM_PUBLIC_KEY:?run deploy/make-secrets .env}

x-outside: &outside
  SANDFARM_PRIVATE_REGISTRIES: ${SANDFARM_PRIVATE_REGISTRIES:-}
  SANDFARM_INSECURE_REGISTRIES: ${SANDFARM_INSECURE_REGISTRIES:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-health: &health
  interval: 10s
  timeout: 30s
  start_period: 5m

services:
  tls:
    image: ${CADDY_IMAGE:-caddy:2}
    restart: unless-stopped
    command: [caddy, run, --config, /etc/caddy/Caddyfile]
    environment:
      API_DOMAIN: ${API_DOMAIN:-localhost}
      API_CERTIFICATE: ${API_CERTIFICATE:-internal}
      SANDFARM_PORT_DOMAIN: &port-domain ${SANDFARM_PORT_DOMAIN:-ports.localhost}
      PORTS_CERTIFICATE: ${PORTS_CERTIFICATE:-internal}
      XDG_DATA_HOME: /data
    ports: ["${TLS_PUBLISH:-127.0.0.1:8443}:443"]
    volumes:
      - tls:/data
      - ./deploy/Caddyfile:/etc/caddy/Caddyfile:ro
      - ./deploy/certificates:/certificates:ro
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE, DAC_READ_SEARCH] # The second is for key files that are yours alone.
    stop_grace_period: 30s

  api:
    <<: *role
    command: [sandfarm, serve, api]
    environment:
      <<: [*redis, *objects, *outside]
      SANDFARM_API_LISTEN: 0.0.0.0:8700
      SANDFARM_SIGNING_KEY: ${SANDFARM_SIGNING_KEY:?run deploy/make-secrets .env}
      SANDFARM_OPERATOR_KEY: ${SANDFARM_OPERATOR_KEY:?run deploy/make-secrets .env}
      SANDFARM_METRICS_TOKEN: ${SANDFARM_METRICS_TOKEN:-}
      SANDFARM_PORT_DOMAIN: *port-domain
    # Without TLS. Several replicas need a range, such as API_PUBLISH=127.0.0.1:8700-8703.
    ports: ["${API_PUBLISH:-127.0.0.1:8700}:8700"]
    cap_drop: [ALL]
    stop_grace_period: 30s
    healthcheck:
      <<: *health
      test: [CMD, python, -Sc, "import urllib.request as u; u.urlopen('http://127.0.0.1:8700/readyz')"]

  scheduler:
    <<: *role
    command: [sandfarm, serve, scheduler]
    environment: *redis
    cap_drop: [ALL]
    healthcheck: {<<: *health, test: [CMD, healthcheck.py, scheduler]}

  worker:
    <<: *role
    build: {<<: *build, target: worker}
    command: [serve-replica]
    scale: ${WORKERS:-1}
    environment:
      <<: [*redis, *objects, *outside]
      SANDFARM_BACKEND: ${SANDFARM_BACKEND:-container}
      SANDFARM_STATE_DIR: /run/replica # a link to its own folder of the volume
      SANDFARM_HOST_CPUS: ${SANDFARM_HOST_CPUS:-}
      SANDFARM_HOST_MEMORY_MIB: ${SANDFARM_HOST_MEMORY_MIB:-}
    privileged: true
    # With the machine's own processes and cgroups, sandboxes outlive a container that is killed.
    pid: host
    cgroup: host
    volumes:
      - ${WORKERS_DIR:-workers}:/var/lib/sandfarm
      - /sys/fs/cgroup:/sys/fs/cgroup
      - /dev:/dev # A container's own /dev lacks the loop and FUSE devices that are made after it starts.
    # It suspends its sandboxes when it is stopped, for which the scheduler must still run.
    stop_grace_period: 1h
    depends_on:
      redis: {condition: service_healthy}
      s3: {condition: service_healthy}
      scheduler: {condition: service_started}
    # The first worker builds the base template.
    healthcheck: {<<: *health, test: [CMD, healthcheck.py, worker], start_period: 15m}

  redis:
    image: ${REDIS_IMAGE:-redis:7-bookworm}
    restart: unless-stopped
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD:?run deploy/make-secrets .env}
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run deploy/make-secrets .env}
    volumes: [redis:/data]
    healthcheck: {<<: *health, test: [CMD-SHELL, redis-cli ping | grep -q PONG]}

  s3:
    build:
      context: deploy/docker
      dockerfile: s3.Dockerfile
      args:
        MICROMAMBA_IMAGE: ${MICROMAMBA_IMAGE:-mambaorg/micromamba:2}
    restart: unless-stopped
    # On a single drive, a folder is a bucket.
    command: [sh, -c, "mkdir -p /data/sandfarm && exec minio server --quiet --address :9000 /data"]
    environment:
      MINIO_ROOT_USER: sandfarm
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?run deploy/make-secrets .env}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: [s3:/data]
    cap_drop: [ALL]
    healthcheck: {<<: *health, test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]}

volumes:
  redis:
  s3:
  tls:
  workers:
