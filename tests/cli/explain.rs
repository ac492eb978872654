//! `slidegate explain`.

use serde_json::json;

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
    limit by tier: absent, so the default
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
fn a_share_and_a_wait_are_shown() {
    let rule = "{ segment: [], share: host, weight: 3, wait: 2s, limit: 9, period: 1s }";
    let file = PolicyFile::new(format!("policies: [{{ id: a, rules: [{rule}] }}]"));
    assert_contains(
        &file.run("explain http://example.com/").ok(),
        "    shared, as example.com with weight 3\n    waits up to 2s for room\n",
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

#[test]
fn each_by_shows_the_case_that_it_took_or_that_it_took_none() {
    let file = PolicyFile::new(
        "attributes: { tier: { header: t }, key: { header: k, secret: true } }
policies:
  - id: api
    rules:
      - segment: []
        period: 1m
        limit: { by: tier, cases: { staff: unlimited }, default: { by: key, cases: { s3cret: 7 }, default: 5 } }
        cost: { by: method, cases: { post: 2 } }",
    );
    let digest = "1ec1c26b50d5d3c58d9583181af8076655fe00756bf7285940ba3670f99fcba0";
    assert_eq!(
        file.run("explain / -X POST -H t:Staff -H k:s3cret").ok(),
        format!(
            r#"api applies
  api.all: 7 per 1m, cost 2
    key ratelimit:{{!}}:v1:api.all:sw
    limit by tier: no case fits "Staff", so the default
    limit by key: case "{digest}"
    cost by method: case "POST"
"#
        )
    );
    assert_contains(
        &file.run("explain / -H t:staff").ok(),
        "or the cost is 0\n    limit by tier: case \"staff\"\n",
    );
    assert_eq!(
        file.run("explain / -H t:x --json").json()["policies"][0]["rules"][0]["choices"],
        json!([
            { "field": "limit", "by": "tier", "value": "x", "case": null },
            { "field": "limit", "by": "key", "value": null, "case": null },
            { "field": "cost", "by": "method", "value": "GET", "case": null },
        ])
    );
}

#[test]
fn a_rule_that_turns_the_request_away_keeps_the_others_from_counting_as_in_the_filter() {
    let file = PolicyFile::new(
        "attributes: { user: { header: u }, key: { header: k }, n: { query: n } }
policies:
  - { id: a, rules: [{ segment: [ip], limit: 9, period: 1m }, { segment: [user], on_missing: unauthorized, limit: 9, period: 1m }] }
  - { id: b, rules: [{ segment: [], limit: 9, period: 1m, cost: { from: n } }] }
  - { id: c, shadow: true, rules: [{ segment: [ip], limit: 9, period: 1m }, { segment: [key], on_missing: unauthorized, limit: 9, period: 1m }] }",
    );
    let reasons = |words: &str| {
        let policies = file.run(&format!("explain {words} --json")).json()["policies"].take();
        let rules =
            policies.as_array().unwrap().iter().flat_map(|it| it["rules"].as_array().unwrap());
        rules.map(|rule| rule["reason"].as_str().unwrap_or("counts").to_owned()).collect::<Vec<_>>()
    };
    let by_user = "not counted: a.user turns the request away";
    assert_eq!(
        reasons("/?n=x"),
        ["counts", "answers 401: user is absent", by_user, by_user, by_user]
    );
    assert_eq!(
        reasons("/ -H u:a"),
        ["counts", "counts", "counts", "counts", "answers 401: key is absent"]
    );
}

#[test]
fn patterns_lists_slots_bans_and_the_quota_path_are_explained() {
    let file = PolicyFile::new(
        "quota_path: /quota
attributes: { key: { header: k }, roles: { jwt_claim: roles }, channel: { path: '/c/{channel}' } }
policies:
  - id: api
    match: { path: '/c/{id}' }
    rules:
      - { segment: [channel], limit: { by: key, cases: { 'sk_live_*': 100 }, default: 5 }, period: 1m, ban: [1m, 1h] }
      - { segment: [roles], algorithm: in_flight, limit: { by: roles, cases: { a: 2, b: 8 }, default: 1 } }",
    );
    let expected = "\
api applies
  api.channel: 100 per 1m, cost 1
    key ratelimit:{Ab}:v1:api.channel:sw
    ban 1m then 1h, key ratelimit:{Ab}:v1:api.channel:ban
    limit by key: case \"sk_live_*\"
  api.roles: 8 in flight, cost 1
    key ratelimit:{a+b}:v1:api.roles:if
    limit by roles: case \"b\"
";
    assert_eq!(
        file.run("explain /C/Ab -H k:sk_live_1 --attr roles=b --attr roles=a").ok(),
        expected
    );
    assert_eq!(
        file.run("explain /quota --attr roles=a --json").json()["quota"],
        serde_json::json!(["api.roles"])
    );
    assert_contains(&file.run("explain / --attr key=a --attr key=b").error(), "cannot be a list");
}

#[test]
fn a_bad_cost_is_shown_with_the_case_that_led_to_it() {
    let file = PolicyFile::new(
        "attributes: { tags: { header: t, split: ',' }, count: { header: n } }
policies: [{ id: a, rules: [{ segment: [], limit: 9, period: 1h, cost: { by: tags, cases: { a: 1, b: { from: count } } } }] }]",
    );
    let shown = file.run("explain / -H t:a,b -H n:many").ok();
    assert_contains(
        &shown,
        "answers 400: count is not a whole number\n    cost by tags: case \"b\"",
    );
}
