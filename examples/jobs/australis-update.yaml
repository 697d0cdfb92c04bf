# An australis update file.
jobConfig:
  role: shop
  environment: staging
  name: catalogue
  service: true
  instances: 6
  cpu: 0.5
  ram: 512
  disk: 1024
  limitConstraints:
    - name: host
      limit: 1
  thermos:
    - name: serve
      cmd: ./catalogue
updateSettings:
  instanceCount: 6
  minTimeInRunning: 2s
  rollbackOnFailure: true
  strategy:
    variableBatch:
      groupSizes: [1, 5]
      autoPause: true
