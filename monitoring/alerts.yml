# Prometheus alert rules for the metrics of observe/otelsteady. Each ratio has a floor of about one
# event a minute, so that a single failure in a quiet hour wakes nobody.
groups:
  - name: steady
    rules:
      - alert: SteadyRetriesHigh
        # A host with no success at all has no series to compare with, hence "unless".
        expr: |
          sum by (job, steady_stack, server_address) (rate(steady_retries_total[5m])) > 1 / 60
          unless
          sum by (job, steady_stack, server_address) (rate(steady_retries_total[5m]))
            <= 0.05 * sum by (job, steady_stack, server_address) (rate(steady_calls_total{steady_outcome="success"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Retries to {{ $labels.server_address }} are above 5% of successes.

      - alert: SteadyCallsFailing
        # A declined card, a missing record or a caller who left is no outage. Refusals have their own rule.
        expr: |
          (sum by (job, steady_stack, server_address) (rate(http_client_request_duration_seconds_count{
            otel_scope_name=~".*/otelsteady", error_type!~"|canceled|refused|400|402|404|409|410|412|422"}[5m])) > 1 / 60)
            / sum by (job, steady_stack, server_address) (rate(steady_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.server_address }} fail."

      - alert: SteadyCallsRefused
        expr: |
          (sum by (job, steady_stack, server_address) (rate(steady_calls_total{steady_outcome="refusal"}[5m])) > 1 / 60)
            / sum by (job, steady_stack, server_address) (rate(steady_calls_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.server_address }} are refused without being sent."

      - alert: SteadyBreakerOpen
        # In an outage a breaker goes back and forth between open and half-open, so a scrape may miss
        # it. Half-open alone is no alarm: that breaker may only be waiting for a call.
        expr: |
          sum by (job, steady_stack, server_address) (steady_breakers{steady_breaker_state="open"}) > 0
          or
          sum by (job, steady_stack, server_address) (rate(steady_breaker_transitions_total{steady_breaker_state="open"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: A breaker for {{ $labels.server_address }} is open.

      - alert: SteadyQueueNearLimit
        expr: max by (job, steady_stack, steady_layer) (steady_queue_utilization_ratio) > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A queue of the {{ $labels.steady_layer }} layer is {{ $value | humanizePercentage }} full.

      - alert: SteadyQueueWaitsLong
        expr: |
          histogram_quantile(0.9, sum by (job, steady_stack, server_address, le) (rate(steady_queue_wait_duration_seconds_bucket[5m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One in ten of the calls that queue for {{ $labels.server_address }} waits more than 30 s.

      - alert: SteadyStoreDown
        expr: max by (job, steady_stack, steady_layer) (steady_store_down) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The shared store of the {{ $labels.steady_layer }} layer is down.
