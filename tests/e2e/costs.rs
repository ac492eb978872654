//! Costs that requests set, and refunds.

use crate::start;
use crate::support::*;

#[test]
fn a_cost_comes_from_the_request() {
    let (_redis, envoy) = start(
        "attributes: { records: { header: x-count, query: count } }
policies: [{ id: api, rules: [{ segment: [ip], limit: 100, period: 1h, cost: { from: records, default: 2 } }] }]",
    );
    let paths = ["/?count=10", "/", "/?count=0", "/?count=1&count=20&count=3"];
    assert_eq!(paths.map(|path| envoy.get(path).remaining()), [90, 88, 87, 67]);
    assert_eq!(envoy.curl("/", &["-H", "X-Count: 1", "-H", "X-Count: 2, 7"]).remaining(), 60);
    for bad in ["-1", "1.5", "1e3", "%2B1", "ten", "5&count=x"] {
        assert_eq!(envoy.get(&format!("/?count={bad}")).status, 400, "{bad}");
    }
    for huge in ["101", "99999999999999999999999999"] {
        let refusal = envoy.get(&format!("/?count={huge}"));
        assert_eq!(
            (refusal.status, refusal.header("retry-after"), refusal.remaining()),
            (429, None, 60)
        );
        assert_contains(&refusal.body, "never fit");
    }
    assert!(envoy.get("/?count=61").number("retry-after") > 3500);
    assert_eq!(
        envoy.get("/?count=60").status,
        200,
        "a remembered refusal is for its own cost only"
    );
}

#[test]
fn refund_on_gives_back_only_its_own_rule_with_redis_and_without() {
    let redis = Redis::start();
    for store in [redis.section(EXACT), String::new()] {
        let envoy = Envoy::start(&format!(
            "{store}response: {{ headers: [ietf-11] }}
policies:
  - id: login
    rules:
      - {{ id: failures, segment: [ip], limit: 3, period: 1h, refund_on: [2xx, 503] }}
      - {{ id: all, segment: [ip], limit: 100, period: 1h }}"
        ));
        let statuses = [200, 201, 503, 401, 200, 500, 200, 403, 200];
        let responses = statuses.map(|status| envoy.with_header(&format!("X-Status: {status}")));
        assert_eq!(
            responses.each_ref().map(|it| it.status),
            [200, 201, 503, 401, 200, 500, 200, 403, 429]
        );
        assert_contains(responses[8].header("ratelimit").unwrap(), "\"login.all\";r=92;");
    }
}
