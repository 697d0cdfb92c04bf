# Two cron jobs. The second takes the first one's settings and overrides some.
jobs:
  - &daily
    role: shop
    environment: prod
    name: daily-report
    cron: "30 2 * * *"
    cron_collision: CANCEL_NEW
    cpu: 1
    ram: 512MB
    disk: 2GiB
    processes:
      - {name: export, command: ./export > sales.csv}
      - {name: mail, command: ./mail sales.csv}
    order:
      - [export, mail]
  - <<: *daily
    name: weekly-report
    cron: "0 4 * * MON"
    ram: 2GiB
