//! Headers, bodies and statuses.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::*;
use crate::{per_user, rules, start};

const TWO_RULES: &str =
    "{ segment: [user], limit: 2, period: 1m }, { segment: [ip], limit: 3, period: 1h }";

#[test]
fn headers_are_of_the_tightest_rule_and_replace_the_upstreams() {
    let (_redis, envoy) = start(&rules(TWO_RULES));
    let first =
        envoy.curl("/", &["-H", "X-User-Id: alice", "-H", "X-Reply: X-RateLimit-Limit: 999"]);
    assert_eq!((first.limit(), first.remaining(), first.header("ratelimit")), (2, 1, None));
    envoy.user("alice");
    assert_eq!(envoy.user("bob").limit(), 3);
    let by_both = envoy.user("alice");
    assert!(
        by_both.limit() == 3 && by_both.number("retry-after") > 3500,
        "the longest wait: {by_both:?}"
    );
}

#[test]
fn both_ietf_drafts_are_structured_fields() {
    for (draft, expected) in [
        ("ietf-11", r#""api.user";r=1;t=60, "api.ip";r=2;t=3600"#),
        ("ietf-12", r#""api.user";a=1;w=60, "api.ip";a=2;w=3600"#),
    ] {
        let (_redis, envoy) =
            start(&format!("{}response: {{ headers: [{draft}] }}", rules(TWO_RULES)));
        let response = envoy.user("alice");
        assert_eq!(response.header("ratelimit"), Some(expected));
        assert_eq!(
            response.header("ratelimit-policy"),
            Some(r#""api.user";q=2;w=60, "api.ip";q=3;w=3600"#)
        );
        assert!(!response.is_counted());
        envoy.user("alice");
        let refusal = envoy.user("alice");
        for name in ["ratelimit", "ratelimit-policy"] {
            assert_eq!(
                sfv::Parser::new(refusal.header(name).unwrap()).parse::<sfv::List>().unwrap().len(),
                2
            );
        }
    }
}

#[test]
fn a_policy_overrides_the_response_field_by_field() {
    let (_redis, envoy) = start(
        r##"response: { status: 420, reset: epoch }
policies:
  - { id: api, rules: [{ segment: [], limit: 2, period: 1h }] }
  - id: page
    match: { path: /page }
    response: { headers: [], body: "<p>Später: \"#\"</p>\n", content_type: text/html }
    rules: [{ segment: [], limit: 1, period: 1h }]"##,
    );
    let admitted = envoy.get("/page");
    assert_eq!(admitted.limit(), 2, "the silent rule is tighter, and stays silent");
    assert!(admitted.number("x-ratelimit-reset").abs_diff(unix_millis() / 1000 + 3600) < 30);
    let refusal = envoy.get("/page");
    assert_eq!((refusal.status, refusal.body.as_str()), (420, "<p>Später: \"#\"</p>\n"));
    assert_eq!(refusal.header("content-type"), Some("text/html"));
    assert!(!refusal.is_counted() && refusal.header("retry-after").is_some());
    envoy.get("/");
    assert_eq!(envoy.get("/").json()["status"], 420);
}

#[test]
fn a_suffix_gives_a_rule_headers_of_its_own_and_a_refusal_fills_in_its_placeholders() {
    let (_redis, envoy) = start(
        r#"attributes: { tokens: { header: x-tokens } }
response:
  headers: [x-ratelimit, ietf-11]
  add_headers: { X-Wait: "${retry_after}s", X-Why: "${rule} ${remaining}/${limit}", Retry-After: "${retry_after}" }
  body: '{"wait":${retry_after},"literal":"${other} $5"}'
policies:
  - id: api
    rules:
      - { id: requests, segment: [ip], limit: 50, period: 1h }
      - { id: tokens, segment: [ip], limit: 10, period: 1h, cost: { from: tokens }, header_suffix: Tokens }
      - { id: open, segment: [ip], algorithm: in_flight, limit: 3 }"#,
    );
    let admitted = envoy.with_header("X-Tokens: 7");
    assert_eq!((admitted.remaining(), admitted.number("x-ratelimit-remaining-tokens")), (49, 3));
    assert_contains(
        admitted.header("ratelimit-policy").unwrap(),
        r#""api.open";q=3;qu="concurrent-requests""#,
    );
    assert_eq!(["x-why", "x-envoy-ratelimited"].map(|name| admitted.header(name)), [None; 2]);

    let refusal = envoy.with_header("X-Tokens: 7");
    let wait = refusal.number("retry-after");
    assert_eq!(refusal.json(), json!({ "wait": wait, "literal": "${other} $5" }));
    assert_eq!(
        ["x-wait", "x-why", "x-envoy-ratelimited", "grpc-retry-pushback-ms"]
            .map(|name| refusal.header(name)),
        [Some(&*format!("{wait}s")), Some("api.tokens 3/10"), Some("true"), None]
    );
    assert_eq!((refusal.remaining(), refusal.number("x-ratelimit-reset-tokens")), (49, wait));
    let never = envoy.with_header("X-Tokens: 11");
    assert_eq!((never.header("x-wait"), never.json()["wait"].is_null()), (None, true));
}

#[test]
fn jitter_spreads_retry_after_and_never_shortens_it() {
    let (_redis, envoy) = start(&(per_user(1, "1h") + "response: { retry_jitter: 100s }"));
    let mut client = Client::new(envoy.port);
    client.user("alice");
    let extra = |_| {
        let refusal = client.user("alice");
        refusal.number("retry-after").checked_sub(refusal.number("x-ratelimit-reset")).unwrap()
    };
    let extras: BTreeSet<_> = (0..100).map(extra).collect();
    assert!(extras.len() > 20 && extras.last() <= Some(&100), "{extras:?}");
}

#[test]
fn a_grpc_request_gets_resource_exhausted() {
    let (_redis, envoy) = start(&per_user(1, "1h"));
    envoy.get("/");
    let grpc = ["--http2-prior-knowledge", "-X", "POST", "-H", "content-type: application/grpc"];
    let refusal = envoy.curl("/shop.Orders/List", &grpc);
    assert_eq!((refusal.status, refusal.header("grpc-status")), (200, Some("8")));
    assert_eq!(
        (refusal.header("content-type"), refusal.remaining()),
        (Some("application/grpc"), 0)
    );
}

#[test]
fn behind_the_cors_filter_a_browser_can_read_the_429() {
    let redis = Redis::start();
    let cors = "type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors";
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + &per_user(1, "1h"))).edit(|bootstrap| {
        http_filters(bootstrap).insert(0, json!({ "name": "cors", "typed_config": { "@type": cors } }));
        manager(bootstrap)["route_config"]["virtual_hosts"][0]["typed_per_filter_config"] = json!({ "cors": {
            "@type": format!("{cors}Policy"),
            "allow_origin_string_match": [{ "exact": "https://app.test" }],
            "expose_headers": "retry-after",
        }});
    });
    let (envoy, origin) = (builder.start(), "Origin: https://app.test");
    let preflight = envoy
        .curl("/", &["-X", "OPTIONS", "-H", origin, "-H", "Access-Control-Request-Method: GET"]);
    assert_eq!([preflight.status, envoy.with_header(origin).status], [200, 200]);
    let refusal = envoy.with_header(origin);
    assert_eq!(
        (refusal.status, refusal.header("access-control-allow-origin")),
        (429, Some("https://app.test"))
    );
    assert_eq!(refusal.header("access-control-expose-headers"), Some("retry-after"));
}
