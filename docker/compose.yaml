# The fake scheduler's three endpoints and a real ZooKeeper, for clients on this machine. See docs/development/testing.md.
services:
  zookeeper:
    build:
      context: .
      target: zookeeper
      args:
        BASE_IMAGE: ${KIRUNA_BASE_IMAGE:-debian:bookworm-slim}
    ports:
      - "127.0.0.1:${KIRUNA_ZK_PORT:-2181}:2181"

  scheduler:
    build:
      context: .
      target: sandbox
      args:
        BASE_IMAGE: ${KIRUNA_BASE_IMAGE:-debian:bookworm-slim}
    command:
      - --listen=0.0.0.0:8081,0.0.0.0:8082,0.0.0.0:8083
      - --advertise=127.0.0.1:${KIRUNA_PORT_1:-8081},127.0.0.1:${KIRUNA_PORT_2:-8082},127.0.0.1:${KIRUNA_PORT_3:-8083}
      - --announce=zookeeper:2181
      - --failover-every=${KIRUNA_FAILOVER_EVERY:-0s}
      - --require-login
    environment:
      AURORA_USER: aurora
      AURORA_PASSWORD: secret
    ports:
      - "127.0.0.1:${KIRUNA_PORT_1:-8081}:8081"
      - "127.0.0.1:${KIRUNA_PORT_2:-8082}:8082"
      - "127.0.0.1:${KIRUNA_PORT_3:-8083}:8083"
    read_only: true
    cap_drop: [ALL]
    depends_on:
      zookeeper:
        condition: service_healthy
