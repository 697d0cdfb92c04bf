# The shop's services, for every environment. The files in ../vars fill in what differs.
defaults:
  cluster: [east, west] # west gets a change only when it has passed in east
  role: shop
  environment: ${var.env}
  service: true
  cpu: 0.5
  ram: 256MB
  disk: 1GiB
  update:
    batches: [1, 2] # one canary, then two at a time
    auto_pause: true
    watch: 1s
  release:
    bake: 5m
    on_failure: rollback
jobs:
  - name: till
    instances: ${var.tills}
    release:
      after: [migrate]
    processes:
      - name: serve
        command: ./till-${var.till_version} -port {{thermos.ports[http]}}
  - name: receipts
    instances: 2
    release:
      after: [till]
      keep_count: true # an autoscaler sizes it
    processes:
      - name: send
        command: ./receipts-${var.till_version}
  - name: search
    instances: 2
    release:
      checks: ['error_ratio{instance=~"{{addresses.http}}"} < bool 0.01']
    processes:
      - name: serve
        command: ./search-2.0 -port {{thermos.ports[http]}}
