# yaml-language-server: $schema=../../settings/schema.json
stacks:
  orders:
    routes: ["POST /orders"]
    idempotency: true
    timeout: 30s
    rate: 30,000/min
    concurrency: 40
