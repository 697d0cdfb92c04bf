role: shop
environment: prod
name: gated
cpu: 0.5
ram: 64MB
disk: 64MB
processes:
  - {name: run, command: ./gated v1}
service: true
instances: 4
update: {batches: [1, 2], auto_pause: true, no_watch: true}
