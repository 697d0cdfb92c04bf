# The shop's services, for every environment. The files in ../vars fill in what differs.
defaults:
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
jobs:
  - name: till
    instances: ${var.tills}
    processes:
      - name: serve
        command: ./till-${var.till_version} -port {{thermos.ports[http]}}
  - name: search
    instances: 2
    processes:
      - name: serve
        command: ./search-2.0 -port {{thermos.ports[http]}}
