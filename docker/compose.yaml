# Servers for the live tests, on loopback only. `./dev test` starts and removes them.
name: gauss-cdc-tests

services:
  opengauss:
    image: ${OPENGAUSS_IMAGE:-opengauss/opengauss:5.0.0}
    # The image's documentation asks for this.
    privileged: true
    environment:
      GS_PASSWORD: Tester@2468
      THREAD_POOL: ${OPENGAUSS_THREAD_POOL:-off}
    volumes:
      - ./opengauss-init.sh:/docker-entrypoint-initdb.d/tests.sh:ro
      - ./opengauss-health.sh:/health.sh:ro
    ports:
      # The SQL port, and the HA port after it.
      - 127.0.0.1:25432-25433:5432-5433
    healthcheck:
      test: [CMD, bash, /health.sh]
      interval: 2s
      retries: 150

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:15}
    command: >-
      postgres -c wal_level=logical -c max_replication_slots=64 -c max_wal_senders=64
      -c max_connections=300 -c max_prepared_transactions=8 -c fsync=off -c autovacuum=off
    environment:
      POSTGRES_USER: tester
      POSTGRES_PASSWORD: Tester@2468
    ports:
      - 127.0.0.1:25431:5432
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 60
