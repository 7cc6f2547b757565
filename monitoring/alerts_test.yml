# Run with: promtool test rules monitoring/alerts_test.yml
# Each rule has series that must fire it, and series on the other side of its edge that must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'steady_retries_total{server_address="above"}', values: 0+60x20}
      - {series: 'steady_calls_total{server_address="above", steady_outcome="success"}', values: 0+1000x20}
      - {series: 'steady_retries_total{server_address="below"}', values: 0+40x20}
      - {series: 'steady_calls_total{server_address="below", steady_outcome="success"}', values: 0+1000x20}
      - {series: 'steady_retries_total{server_address="dead"}', values: 0+60x20}
      - {series: 'steady_retries_total{server_address="quiet"}', values: 0+0.5x20}
    alert_rule_test:
      - {alertname: SteadyRetriesHigh, eval_time: 9m}
      - alertname: SteadyRetriesHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, server_address: above}
            exp_annotations: {summary: Retries to above are above 5% of successes.}
          - exp_labels: {severity: warning, server_address: dead}
            exp_annotations: {summary: Retries to dead are above 5% of successes.}

  - interval: 1m
    input_series:
      - {series: 'steady_calls_total{server_address="above", steady_outcome="success"}', values: 0+920x20}
      - {series: 'steady_calls_total{server_address="above", steady_outcome="failure"}', values: 0+60x20}
      - {series: 'steady_calls_total{server_address="above", steady_outcome="refusal"}', values: 0+20x20}
      - {series: 'steady_calls_total{server_address="below", steady_outcome="success"}', values: 0+955x20}
      - {series: 'steady_calls_total{server_address="below", steady_outcome="failure"}', values: 0+40x20}
      - {series: 'steady_calls_total{server_address="below", steady_outcome="refusal"}', values: 0+5x20}
      - {series: 'steady_calls_total{server_address="quiet", steady_outcome="failure"}', values: 0+0.5x20}
      - {series: 'steady_calls_total{server_address="quiet", steady_outcome="refusal"}', values: 0+0.5x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="above"}', values: 0+920x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="above", error_type="503"}', values: 0+20x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="above", error_type="401"}', values: 0+20x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="above", error_type="timeout"}', values: 0+20x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="above", error_type="refused"}', values: 0+20x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="below"}', values: 0+960x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="below", error_type="503"}', values: 0+40x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelhttp", server_address="below", error_type="503"}', values: 0+160x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="quiet", error_type="503"}', values: 0+0.5x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="shop"}', values: 0+800x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="shop", error_type="402"}', values: 0+100x20}
      - {series: 'http_client_request_duration_seconds_count{otel_scope_name="x/otelsteady", server_address="shop", error_type="canceled"}', values: 0+100x20}
      - {series: 'steady_calls_total{server_address="shop", steady_outcome="success"}', values: 0+800x20}
      - {series: 'steady_calls_total{server_address="shop", steady_outcome="failure"}', values: 0+200x20}
    alert_rule_test:
      - alertname: SteadyCallsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, server_address: above}
            exp_annotations: {summary: 6% of calls to above fail.}
      - alertname: SteadyCallsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, server_address: above}
            exp_annotations: {summary: 2% of calls to above are refused without being sent.}

  - interval: 1m
    input_series:
      - {series: 'steady_breakers{server_address="resting", steady_breaker_state="open"}', values: 1x5}
      - {series: 'steady_breakers{server_address="probing", steady_breaker_state="open"}', values: 1 0 1 0 1 0}
      - {series: 'steady_breakers{server_address="probing", steady_breaker_state="half-open"}', values: 0 1 0 1 0 1}
      - {series: 'steady_breaker_transitions_total{server_address="probing", steady_breaker_state="open"}', values: 0+30x5}
      - {series: 'steady_breakers{server_address="idle", steady_breaker_state="half-open"}', values: 1x5}
      - {series: 'steady_breaker_transitions_total{server_address="idle", steady_breaker_state="open"}', values: 7x5}
      - {series: 'steady_breakers{server_address="brief", steady_breaker_state="open"}', values: 0 0 0 0 0 1}
      - {series: 'steady_breaker_transitions_total{server_address="recovered", steady_breaker_state="open"}', values: 1 1 1 5 5 5}
    alert_rule_test:
      - alertname: SteadyBreakerOpen
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, server_address: resting}
            exp_annotations: {summary: A breaker for resting is open.}
          - exp_labels: {severity: critical, server_address: probing}
            exp_annotations: {summary: A breaker for probing is open.}

  - interval: 1m
    input_series:
      - {series: 'steady_queue_utilization_ratio{steady_layer="limiter"}', values: 0.85x20}
      - {series: 'steady_queue_utilization_ratio{steady_layer="adaptive"}', values: 0.75x20}
      - {series: 'steady_queue_wait_duration_seconds_bucket{server_address="slow", le="30"}', values: 0+85x20}
      - {series: 'steady_queue_wait_duration_seconds_bucket{server_address="slow", le="60"}', values: 0+100x20}
      - {series: 'steady_queue_wait_duration_seconds_bucket{server_address="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'steady_queue_wait_duration_seconds_bucket{server_address="quick", le="30"}', values: 0+95x20}
      - {series: 'steady_queue_wait_duration_seconds_bucket{server_address="quick", le="60"}', values: 0+100x20}
      - {series: 'steady_queue_wait_duration_seconds_bucket{server_address="quick", le="+Inf"}', values: 0+100x20}
      - {series: 'steady_store_down{steady_layer="dedupe"}', values: 1x20}
      - {series: 'steady_store_down{steady_layer="limiter"}', values: 1x10 0x9}
    alert_rule_test:
      - alertname: SteadyQueueNearLimit
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, steady_layer: limiter}
            exp_annotations: {summary: A queue of the limiter layer is 85% full.}
      - alertname: SteadyQueueWaitsLong
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, server_address: slow}
            exp_annotations: {summary: One in ten of the calls that queue for slow waits more than 30 s.}
      - alertname: SteadyStoreDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, steady_layer: dedupe}
            exp_annotations: {summary: The shared store of the dedupe layer is down.}
