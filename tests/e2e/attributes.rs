//! Where a client's identity comes from, and what happens without one.

use crate::start;
use crate::support::*;

#[test]
fn every_source_gives_the_same_identity() {
    let (redis, envoy) = start(
        "attributes: { key: { header: Authorization, cookie: key, query: key, strip_prefix: Bearer, secret: true } }
policies: [{ id: api, rules: [{ segment: [key], limit: 100, period: 1h }] }]",
    );
    let spellings = [
        envoy.with_header("authorization: Bearer s3cret"),
        envoy.with_header("AUTHORIZATION: bEaReR   s3cret"),
        envoy.curl("/?key=s3cret", &["-H", "Cookie: a=1", "-H", "Cookie: b=2; key=s3cret"]),
        envoy.curl("/?x=1&key=s3%63ret", &["-H", "Authorization;"]),
    ];
    assert_eq!(spellings.map(|response| response.remaining()), [99, 98, 97, 96]);
    assert_eq!(redis.keys(), ["ratelimit:{#1ec1c26b50d5d3c58d9583181af80766}:v1:api.key:sw"]);
}

#[test]
fn envoy_properties_and_built_in_attributes_are_segments() {
    let (redis, envoy) = start(
        "attributes: { protocol: { property: [request, protocol] }, port: { property: [destination, port] } }
policies: [{ id: api, rules: [{ id: r, segment: [protocol, port, method, host, path, route], limit: 9, period: 1h }] }]",
    );
    envoy.curl("//A/./b/?q", &["-X", "PUT", "-H", "Host: Example.COM:8080"]);
    let key =
        format!("ratelimit:{{HTTP/1.1,{},PUT,example.com,/a/b,upstream}}:v1:api.r:sw", envoy.port);
    assert_eq!(redis.keys(), [key]);
}

#[test]
fn on_missing_decides_for_requests_without_a_value() {
    let policy = |name| {
        format!(
            "- {{ id: {name}, match: {{ path: /{name} }}, rules: [{{ segment: [user], limit: 1, period: 1h, on_missing: {name} }}] }}\n"
        )
    };
    let policies = ["ip", "skip", "shared", "unauthorized"].map(policy).concat();
    let (_redis, envoy) =
        start(&format!("attributes: {{ user: {{ header: x-user-id }} }}\npolicies:\n{policies}"));
    let statuses = |path| {
        ["127.0.0.2", "127.0.0.2", "127.0.0.3"]
            .map(|ip| envoy.curl(path, &["--interface", ip]).status)
    };
    assert_eq!(statuses("/ip"), [200, 429, 200]);
    assert_eq!(statuses("/skip"), [200; 3]);
    assert_eq!(statuses("/shared"), [200, 429, 429]);
    assert_eq!(statuses("/unauthorized"), [401; 3]);
    assert_contains(&envoy.get("/unauthorized").json()["detail"].to_string(), "no user");

    // Nobody can pose as those counters.
    for (path, user) in
        [("/ip", "127.0.0.2"), ("/ip", "~127.0.0.2"), ("/shared", "!"), ("/unauthorized", "a")]
    {
        assert_eq!(envoy.curl(path, &["-H", &format!("X-User-Id: {user}")]).status, 200);
    }
    assert_eq!(envoy.decisions("unauthorized"), 4);
}
