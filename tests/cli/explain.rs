//! `slidegate explain`.

use crate::support::*;

const POLICY: &str = "redis: {}
client_ip: { trusted_hops: 1 }
attributes:
  user: { header: x-user-id }
  key: { query: key, secret: true }
  count: { query: count }
  tier: { redis_hash: 'user:tier', field_from: user }
except: { path: /healthz }
policies:
  - id: api
    match: { path: '/api/*', host: example.com }
    rules:
      - { segment: [user], limit: { by: tier, cases: { pro: 50 }, default: 5 }, period: 1m, cost: { from: count } }
      - { segment: [ip], algorithm: token_bucket, limit: 10, period: 1s, burst: 50 }
      - { segment: [route], on_missing: skip, limit: 1, calendar: day }
  - { id: login, match: { path: /login }, rules: [{ segment: [ip], limit: 0 }] }
  - { id: public, except: { key: '*' }, rules: [{ segment: [ip], limit: 0 }] }
";

fn explain(arguments: &[&str]) -> String {
    Output::of(PolicyFile::new(POLICY).command("explain").args(arguments)).ok()
}

#[test]
fn rules_that_apply_have_keys_and_the_others_have_reasons() {
    let url = "https://Example.com:8443//api/x?count=7&key=s3cret";
    assert_eq!(
        explain(&["-H", "X-User-Id: alice", "-H", "X-Forwarded-For: 203.0.113.7", url]),
        r#"api applies
  api.user: 5 per 1m, cost 7, which can never fit
    key ratelimit:{alice}:v1:api.user:sw
  api.ip: 10 per 1s, burst 50, cost 1
    key ratelimit:{203.0.113.7}:v1:api.ip:tb
  api.route: skipped: route is absent
login does not apply, because `match` does not hold: path is "/api/x"
public does not apply, because its `except` holds: key is "1ec1c26b50d5d3c58d9583181af8076655fe00756bf7285940ba3670f99fcba0"
note: tier is taken as absent. Envoy reads it with HGET "user:tier" "alice"; give it with --attr tier=VALUE
"#
    );
}

#[test]
fn attributes_can_be_given() {
    let text =
        explain(&["--attr", "tier=pro", "--attr", "route=r", "-H", "Host: example.com", "/api"]);
    assert_contains(&text, "api.user: 50 per 1m, cost 1\n    key ratelimit:{~127.0.0.1}");
    assert_contains(&text, "api.route: 1 per calendar day");
    assert_contains(
        &explain(&["example.com/api?count=x"]),
        "api.user: answers 400: count is not a whole number",
    );
    assert_contains(
        &explain(&["/healthz"]),
        "public does not apply, because the top-level `except` holds",
    );
    assert_contains(
        &PolicyFile::new(POLICY).run("explain / --attr plan=pro").error(),
        "unknown attribute `plan`",
    );
}
