# A service that is rolled out in batches of 1, 2 and 4, with a pause between them.
role: shop
environment: prod
name: till
service: true
instances: 7
cpu: 0.5
ram: 256MB
disk: 1GiB
processes:
  - name: serve
    command: ./till -port {{thermos.ports[http]}}
update:
  batches: [1, 2, 4]
  auto_pause: true
  watch: 2s
