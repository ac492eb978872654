//! A caller reads its own quotas.

use serde_json::json;

use crate::start;
use crate::support::*;

const POLICY: &str = "quota_path: /rate_limit
attributes:
  user: { header: x-user-id }
  tier: { redis_hash: tiers, field_from: user }
  channel: { path: '/channels/{channel}' }
except: { user: monitor }
policies:
  - id: api
    match: { path: '/api/*', method: POST }
    rules:
      - { segment: [user], limit: { by: tier, cases: { pro: 600, staff: unlimited }, default: 60 }, period: 1h }
      - { segment: [ip], limit: 0 }
      - { segment: [], limit: 9, period: 1h }
  - { id: all, rules: [{ segment: [user], limit: 1, period: 1h }, { segment: [user, channel], limit: 9, period: 1h }] }
  - { id: pros, match: { tier: pro }, rules: [{ segment: [user], algorithm: in_flight, limit: 8 }] }
  - { id: silent, response: { headers: [] }, rules: [{ segment: [user], limit: 9, period: 1h }] }
  - { id: trial, shadow: true, rules: [{ segment: [user], limit: 9, period: 1h }] }";

#[test]
fn it_lists_what_the_caller_can_meet_on_any_path_and_spends_nothing() {
    let (mut redis, envoy) = start(POLICY);
    redis.run("HSET tiers alice pro root staff");
    let read = |user: &str| envoy.curl("/rate_limit", &["-H", &format!("X-User-Id: {user}")]);
    let names = |user| {
        let rules = read(user).json()["rules"].take();
        rules
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["rule"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(names("bob"), ["api.user", "api.ip", "all.user"]);
    assert_eq!(names("root"), ["api.ip", "all.user"]);
    assert_eq!((names(""), names("monitor")), (vec!["api.ip".to_owned()], vec![]));
    assert_eq!(
        (redis.keys(), envoy.metric(&["slidegate_decisions_total"])),
        (vec!["tiers".into()], 0)
    );

    assert_eq!(envoy.statuses("alice"), [200, 429]);
    let answer = read("alice");
    let reset = answer.json()["rules"][2]["reset"].as_u64().filter(|it| *it > 3500).unwrap();
    assert_eq!(
        answer.json(),
        json!({ "rules": [
            { "rule": "api.user", "limit": 600, "used": 0, "remaining": 600, "reset": 0 },
            { "rule": "api.ip", "limit": 0, "used": 0, "remaining": 0, "reset": 0 },
            { "rule": "all.user", "limit": 1, "used": 1, "remaining": 0, "reset": reset },
            { "rule": "pros.user", "limit": 8, "used": 0, "remaining": 8, "reset": 0 },
        ]})
    );
    assert_eq!(
        (answer.header("cache-control"), answer.header("content-type")),
        (Some("no-store"), Some("application/json"))
    );
    assert_eq!(envoy.curl("/rate_limit", &["-X", "POST", "-H", "X-User-Id: alice"]).status, 429);

    let (scripts, began, mut client) = (redis.calls("evalsha"), now(), Client::new(envoy.port));
    assert!(
        (0..2000).all(|_| client.request("GET /rate_limit", b"x-user-id: alice\r\n").status == 200)
    );
    assert!(redis.calls("evalsha") - scripts <= 8 * (began.elapsed().as_secs() + 2));
    assert_eq!(
        (envoy.metric(&["slidegate_quota_requests_total"]), envoy.upstream.arrivals().len()),
        (2005, 1)
    );

    redis.process.kill();
    assert_eq!(["bob", "stranger"].map(|user| read(user).status), [503; 2]);
}
