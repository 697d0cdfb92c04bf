# Frozen: every release must read this file, and read it as the same jobs. Add to it; never change or remove a line.
jobs:
  - role: shop
    environment: prod
    name: till
    service: true
    instances: 40
    max_task_failures: 3
    cpu: 1.5
    ram: 1.5GiB
    disk: 2048
    gpu: 1
    ip_addr: 1
    ports: [debug]
    tier: preferred
    production: true
    priority: 10
    constraints:
      - {name: host, limit: 1}
      - {name: rack, values: [r1, r2], negated: true}
    sla: {percentage: 95, duration: 30m}
    partition: {reschedule: true, delay: 1m}
    processes:
      - name: unpack
        command: tar xf till.tar
        max_failures: 0
        min_duration: 0s
      - name: serve
        command: ./till -p {{thermos.ports[http]}}
        daemon: true
        logs: {destination: both, rotate: true, max_bytes: 10MB, backups: 1}
      - {name: ship, command: ./ship-logs, ephemeral: true}
      - {name: tidy, command: rm -r cache, final: true}
    order:
      - [unpack, serve]
    max_failed_processes: 0
    max_concurrency: 3
    finalization_wait: 1m
    health_check:
      endpoint: /ready
      expected_response: ""
      expected_status: 204
      initial_interval: 0s
      interval: 2.5s
      timeout: 500ms
      max_failures: 2
      min_successes: 3
    lifecycle:
      port: http
      graceful_endpoint: /drain
      graceful_wait: 20s
      shutdown_endpoint: /stop
      shutdown_wait: 0s
    announce:
      primary_port: http
      portmap: {health: http, legacy: 8080}
      zk_path: /services/till
    image: {name: shop/till, tag: 1.10}
    volumes:
      - {host_path: /etc/ssl, container_path: /ssl, read_only: true}
    uris:
      - {uri: "https://example.com/till.tar", extract: true, cache: true, output_file: till.tar}
    owner: ""
    contact: till@example.com
    metadata: {team: stores, build: 007}
    links: {admin: "http://%host%:%port:http%/admin"}
    update:
      batches: [1, 2, 4]
      auto_pause: true
      watch: 30s
      max_per_instance_failures: 1
      max_failed_instances: 2
      no_rollback: true
      pulse: 2m
      sla_aware: true
      only: [{first: 0, last: 9}]
      metadata: [{key: ticket, value: a}, {key: ticket, value: b}]

  - role: shop
    environment: prod
    name: report
    cpu: 1
    ram: 64
    disk: 64
    cron: 30 2 * * MON-FRI
    cron_collision: CANCEL_NEW
    executor: {name: compose, data: "{}"}
    docker:
      image: shop/report:2
      parameters: [{key: env, value: A=1}]
    sla: {coordinator: "https://example.com/may-i", status_key: go}
    update: {queue: 2, no_watch: true}

  - role: shop
    environment: prod
    name: cache
    instances: 3
    cpu: 1
    ram: 64
    disk: 64
    processes: [{name: serve, command: ./cache}]
    health_check: {command: ./ping}
    lifecycle: {disabled: true}
    image: {name: cache, appc_id: sha512-abc}
    sla: {count: 2}
    update: {batch_size: 2}
