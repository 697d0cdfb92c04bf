cluster: east
role: shop
environment: ${var.env}
name: report
cron: "30 2 * * *"
cpu: 1
ram: 512MB
disk: 2GiB
processes:
  - name: export
    command: ./export -env ${var.env}
