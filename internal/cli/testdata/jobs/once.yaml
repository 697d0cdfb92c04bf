role: shop
environment: prod
name: once
cpu: 0.5
ram: 64MB
disk: 64MB
processes:
  - {name: run, command: ./once FINISH}
instances: 2
