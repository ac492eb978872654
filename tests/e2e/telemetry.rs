//! Metrics, logs and filter state.

use crate::support::*;
use crate::{per_user, rules, start};

#[test]
fn metrics_have_labels_and_no_client_values() {
    let (_redis, envoy) = start(&rules("{ segment: [user, ip], limit: 2, period: 1h }"));
    envoy.statuses::<3>("alice");
    let series = envoy
        .admin("/stats/prometheus?filter=slidegate_(decisions|redis_[el]|batch|degraded|internal)");
    for line in [
        r#"slidegate_decisions_total{outcome="allowed",rule="api.user+ip"} 2"#,
        r#"slidegate_decisions_total{outcome="refused",rule="api.user+ip"} 1"#,
        r#"slidegate_redis_errors_total{cause="timeout"} 0"#,
        "slidegate_degraded{} 0",
        "slidegate_internal_errors_total{} 0",
    ] {
        assert_contains(&series, line);
    }
    assert!(!series.contains("alice"));
    for histogram in ["slidegate_batch_size_count", "slidegate_redis_latency_microseconds_count"] {
        eventually("the histograms are flushed", || envoy.metric(&[histogram]) >= 3);
    }
}

#[test]
fn refusals_are_logged_escaped_and_throttled() {
    let (_redis, envoy) = start(
        "attributes: { user: { query: user }, key: { header: x-key, secret: true } }
policies: [{ id: api, rules: [{ segment: [key], limit: 0 }] }]",
    );
    envoy.curl("/?user=a%0A%22b%FF", &["-H", "X-Key: s3cret"]);
    envoy.await_log(r#"refused rule=api.key ip="127.0.0.1" key="1ec1c26b50d5d3c58d9583181af8076655fe00756bf7285940ba3670f99fcba0" user="a\n\"b\xff""#);
    let started = now();
    flood(&[&envoy], 10, 3000, "alice");
    let log = envoy.process.log();
    assert!(
        log.matches("refused rule=").count() as u64 <= 10 * (2 + started.elapsed().as_secs() / 10)
    );
    assert!(!log.contains("s3cret"));
}

#[test]
fn access_logs_can_show_the_verdict_the_rule_its_limit_and_the_wait() {
    let redis = Redis::start();
    let fields = ["verdict", "rule", "limit", "wait"]
        .map(|it| format!("%FILTER_STATE(wasm.slidegate.{it}:PLAIN)%"));
    let format = format!("logged %RESPONSE_CODE% {}\n", fields.join(" "));
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + &per_user(1, "1h")));
    let envoy = builder.edit(|it| log_accesses(it, &format)).start();
    envoy.statuses::<2>("alice");
    envoy.await_log("logged 200 allowed api.user 1 -\n");
    envoy.await_log("logged 429 refused api.user 1 3");
    assert!(
        regex::Regex::new(r"refused api.user 1 3\d{6}\n").unwrap().is_match(&envoy.process.log())
    );
}
