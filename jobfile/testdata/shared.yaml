variables: true
defaults:
  cluster: west
  role: shop
  environment: prod
  service: true
  cpu: 0.5
  ram: 256MB
  disk: 1GB
  ports: [admin]
  metadata: {team: shop, Tier: front}
  sla: {count: 1, duration: 1m}
  update: {batch_size: 2, watch: 10s}
  processes: [{name: serve, command: ./serve}]
jobs:
  - name: till
  - name: till
    cluster: east
    service: false
    ports: [debug]
    metadata: {team: till, tier: back}
    sla: null
    update: {batch_size: null, batches: [1, 3]}
    processes: [{name: say, command: "echo '$${var.x}'"}]
