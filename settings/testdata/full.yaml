# yaml-language-server: $schema=../schema.json
x-patient: &patient
  timeout: 2min
  queue:
    max_wait: 90s

stacks:
  default:
    timeout:
      total: 30s
      attempt: 10s
      idle: 5s
    log_slow_calls: 5s
    retry:
      max_attempts: 3
      min_backoff: 100ms
      max_backoff: 10s
      max_wait: 20s
      budget: 10%
      repeat_writes: false
    concurrency:
      limit: 200
      per: host
  payments:
    <<: *patient
    routes:
      - POST api.stripe.com/v1/
    idempotency:
      enabled: true
      header: Idempotency-Key
      quoted: false
      from_content: true
      vary: [X-Account]
    rate: 600/min
    breaker:
      failure_ratio: 0.5
      min_attempts: 10
      window: 30s
      consecutive_failures: 5
      open_for: 5s
      hold_for: 0s
      force:
        "legacy.example.com:8443": open
  search:
    routes: ["search.example.com/"]
    reads: [elasticsearch, "POST /lookup"]
    hedge:
      percentile: 99%
      budget: 0.05
    adaptive:
      no_cap: true
    queue:
      max_length: 5000
      arrival_order: true
    rate:
      limit: 10/s
      burst: 20
      per: tenant
      overrides:
        müller: 100/s
        initech:
          limit: 1000/h
          burst: 5
  models:
    <<: *patient
    routes: ["api.openai.com/"]
    pools:
      - base_url: https://api.openai.com/v1
        members:
          - name: main
            weight: 3
            headers:
              Authorization: Bearer ${MAIN_KEY}
          - name: spare
            base_url: https://spare.example.com/v1
            keep: [Authorization]
    llm:
      models: [large, small]
      tiers:
        free: [small]
      model_timeout: 20s
      last_resort: Please try again in a minute.
      stream_usage: true
      quotas:
        large: 30k/min
        "*":
          input: 400,000/min
          output: 80,000/min
      prices:
        large:
          input: $3
          output: $15
          cached: $0.30
          cache_write: 3.75
          cache_write_hour: 6
          reasoning: $15
        small: {input: 0.15, output: 0.60}
      max_spend: $1,000
      budgets:
        time_zone: UTC
        default: {day: $5, month: $50}
        tenants:
          acme:
            month: $2,000
