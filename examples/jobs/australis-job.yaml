# An australis job file. Its processes run one after another.
role: shop
environment: devel
name: stocktake
instances: 2
cpu: 0.25
ram: 128
disk: 256
labels:
  team: stores
thermos:
  - name: count
    cmd: ./count -shard {{mesos.instance}}
  - name: upload
    cmd: ./upload counts.csv
