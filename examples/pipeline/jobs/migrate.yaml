# A one-off job. The till names it in its `after`, which makes it a migration. It must be safe to repeat.
cluster: [east, west]
role: shop
environment: ${var.env}
name: migrate
cpu: 0.5
ram: 256MB
disk: 1GiB
processes:
  - name: migrate
    command: ./migrate-${var.till_version} && echo FINISHED # the sandbox ends a task that says so
