role: shop
environment: prod
name: report
cpu: 0.5
ram: 64MB
disk: 64MB
processes:
  - {name: run, command: ./report v1}
cron: "30 2 * * *"
