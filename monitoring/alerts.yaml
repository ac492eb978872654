# Prometheus alert rules. docs/operations.md says what to do about each.
groups:
  - name: slidegate
    rules:
      - alert: SlidegateRefusalSpike
        # Against the hour before, so that a rule that always refuses a lot stays quiet.
        expr: |
          sum by (rule) (rate(slidegate_decisions_total{outcome=~"refused|local_refused"}[5m])) > 1
          unless
          sum by (rule) (rate(slidegate_decisions_total{outcome=~"refused|local_refused"}[5m]))
            <= 5 * sum by (rule) (rate(slidegate_decisions_total{outcome=~"refused|local_refused"}[1h] offset 15m))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rule }} refuses over five times as much as in the hour before."
      - alert: SlidegateRedisErrors
        expr: sum by (cause) (rate(slidegate_redis_errors_total[2m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Calls to Redis fail with {{ $labels.cause }}. Envoy's log says what to do."
      - alert: SlidegateDegraded
        expr: max by (instance) (slidegate_degraded) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "On {{ $labels.instance }}, on_error decides in place of Redis."
      - alert: SlidegateMissing
        # A proxy should have the limiter if its scrape target has this label, or if it has the bridge.
        # Every limiter that has started exposes the gauge.
        expr: |
          group by (instance) (up{slidegate="required"} == 1 or envoy_wasm_slidegate_bridge_vm_reload)
          unless on (instance) slidegate_degraded
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} should have the limiter, and does not. Run `slidegate doctor` on it."
