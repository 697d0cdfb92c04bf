env: prod
tills: 3
till_version: "1.4"
