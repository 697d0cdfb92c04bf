role: shop
environment: prod
name: pinned
cpu: 0.5
ram: 64MB
disk: 64MB
processes:
  - {name: run, command: ./pinned v1}
service: true
instances: 2
constraints:
  - {name: host, values: [agent-02]}
update: {batch_size: 2, no_watch: true}
