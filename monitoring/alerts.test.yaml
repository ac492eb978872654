# For `promtool test rules`. Each alert has a series that must fire it, and one that must not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'slidegate_decisions_total{outcome="refused",rule="api.user"}', values: "0+60x90 11400+6000x20" }
      - { series: 'slidegate_decisions_total{outcome="refused",rule="api.ip"}', values: "0+6000x111" }
      - { series: 'slidegate_decisions_total{outcome="shadow_refused",rule="trial.ip"}', values: "0+0x90 6000+6000x20" }
    alert_rule_test:
      - { eval_time: 89m, alertname: SlidegateRefusalSpike, exp_alerts: [] }
      - eval_time: 100m
        alertname: SlidegateRefusalSpike
        exp_alerts:
          - exp_labels: { severity: warning, rule: api.user }
            exp_annotations: { summary: "api.user refuses over five times as much as in the hour before." }
  - interval: 1m
    input_series:
      - { series: 'slidegate_redis_errors_total{cause="auth"}', values: "0+600x10" }
      - { series: 'slidegate_redis_errors_total{cause="timeout"}', values: "0 0 0 0 0 0 0 0 500 500 500" }
      - { series: 'slidegate_degraded{instance="a"}', values: "1+0x10" }
      - { series: 'slidegate_degraded{instance="b"}', values: "0 0 0 0 0 0 0 0 0 0 1" }
    alert_rule_test:
      - eval_time: 10m
        alertname: SlidegateRedisErrors
        exp_alerts:
          - exp_labels: { severity: warning, cause: auth }
            exp_annotations: { summary: "Calls to Redis fail with auth. Envoy's log says what to do." }
      - eval_time: 10m
        alertname: SlidegateDegraded
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: "On a, on_error decides in place of Redis." }
  - interval: 1m
    input_series:
      - { series: 'up{instance="bare",slidegate="required"}', values: "1+0x10" }
      - { series: 'envoy_wasm_slidegate_bridge_vm_reload{instance="half"}', values: "0+0x10" }
      - { series: 'up{instance="right",slidegate="required"}', values: "1+0x10" }
      - { series: 'envoy_wasm_slidegate_bridge_vm_reload{instance="right"}', values: "0+0x10" }
      - { series: 'slidegate_degraded{instance="right"}', values: "0+0x10" }
      - { series: 'up{instance="down",slidegate="required"}', values: "0+0x10" }
      - { series: 'up{instance="new",slidegate="required"}', values: "0+0x8 1 1" }
      - { series: 'up{instance="other"}', values: "1+0x10" }
    alert_rule_test:
      - eval_time: 10m
        alertname: SlidegateMissing
        exp_alerts:
          - exp_labels: { severity: critical, instance: bare }
            exp_annotations: { summary: "bare should have the limiter, and does not. Run `slidegate doctor` on it." }
          - exp_labels: { severity: critical, instance: half }
            exp_annotations: { summary: "half should have the limiter, and does not. Run `slidegate doctor` on it." }
