role: shop
environment: prod
name: till
cpu: 0.5
ram: 64MB
disk: 64MB
processes:
  - {name: run, command: ./till v1}
service: true
instances: 3
update: {batch_size: 3, no_watch: true}
