env: staging
tills: 2
till_version: "1.4"
