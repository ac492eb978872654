//! Claims, behind Envoy's real `jwt_authn` filter.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &[u8] = b"a key that signs tokens in these tests";

pub fn bearer(claims: Value) -> String {
    let signed =
        [json!({ "alg": "HS256" }), claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET), signed.as_bytes());
    format!("Authorization: Bearer {signed}.{}", BASE64.encode(signature))
}

pub fn jwt_authn(metadata_key: &str) -> Value {
    let keys = json!({ "keys": [{ "kty": "oct", "alg": "HS256", "k": BASE64.encode(SECRET) }] });
    json!({ "name": "envoy.filters.http.jwt_authn", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication",
        "providers": { "test": { "local_jwks": { "inline_string": keys.to_string() }, "payload_in_metadata": metadata_key } },
        "rules": [{ "match": { "prefix": "/" }, "requires": { "requires_any": { "requirements": [
            { "provider_name": "test" }, { "allow_missing_or_failed": {} },
        ]}}}],
    }})
}

pub fn behind_jwt_authn(policy: &str, metadata_key: &str) -> Envoy {
    let filter = jwt_authn(metadata_key);
    EnvoyBuilder::new(policy).edit(|bootstrap| http_filters(bootstrap).insert(0, filter)).start()
}

#[test]
fn verified_claims_of_any_type_tell_clients_apart_and_forged_ones_do_not() {
    let redis = Redis::start();
    let policy = "attributes:
  org: { jwt_claim: org, jwt_metadata_key: token }
  quota: { jwt_claim: [plan, quota], jwt_metadata_key: token }
policies: [{ id: api, rules: [{ segment: [org], limit: { from: quota, default: 5 }, period: 1h }] }]";
    let envoy = behind_jwt_authn(&(redis.section(EXACT) + policy), "token");
    let forged = bearer(json!({ "org": "acme" })) + "AA";
    for (header, tag, limit) in [
        (bearer(json!({ "org": "acme", "plan": { "quota": 250 } })), "acme", 250),
        (bearer(json!({ "org": "eightchr", "plan": { "quota": "9" } })), "eightchr", 9),
        (bearer(json!({ "org": 12345 })), "12345", 5),
        (bearer(json!({ "org": true, "plan": 1 })), "true", 5),
        (bearer(json!({ "org": null })), "~127.0.0.1", 5),
        (forged, "~127.0.0.1", 5),
    ] {
        assert_eq!(envoy.with_header(&header).limit(), limit, "{tag}");
        assert_eq!(redis.keys(), [format!("ratelimit:{{{tag}}}:v1:api.org:sw")]);
        redis.run("FLUSHALL");
    }
}

#[test]
fn a_list_claim_matches_by_any_item_picks_the_best_case_and_counts_as_a_set() {
    let redis = Redis::start();
    let policy = "attributes: { roles: { jwt_claim: roles }, scopes: { jwt_claim: scope, split: ' ' } }
except: { scopes: admin }
policies:
  - id: api
    match: { roles: [premium, 7] }
    rules: [{ segment: [roles], limit: { by: roles, cases: { premium: 50, 'team-*': 70 }, default: 5 }, period: 1h }]";
    let envoy = behind_jwt_authn(&(redis.section(EXACT) + policy), "payload");
    let send = |claims| envoy.with_header(&bearer(claims));
    for (roles, remaining) in [
        (json!(["premium"]), 49),
        (json!("premium"), 48),
        (json!(["team-a", "premium"]), 69),
        (json!(["premium", "team-a", "premium"]), 68),
        (json!([7, "a,b"]), 4),
    ] {
        assert_eq!(send(json!({ "roles": roles, "scope": "read write" })).remaining(), remaining);
    }
    let tags = ["7+a%2Cb", "premium+team-a", "premium"];
    assert_eq!(redis.keys(), tags.map(|tag| format!("ratelimit:{{{tag}}}:v1:api.roles:sw")));
    let too_many: Vec<_> = (0..257).collect();
    for claims in [
        json!({ "roles": [] }),
        json!({ "roles": ["free"] }),
        json!({ "roles": ["premium"], "scope": "read admin" }),
        json!({ "roles": too_many }),
    ] {
        assert!(!send(claims).is_counted());
    }
    envoy.await_log("`roles` has more than 256 items");
}

#[test]
fn a_claim_comes_from_whichever_key_the_provider_writes() {
    let redis = Redis::start();
    let policy = "attributes: { user: { jwt_claim: sub } }
policies: [{ id: api, rules: [{ segment: [user], limit: 1, period: 1h }] }]";
    let envoy = behind_jwt_authn(&(redis.section(EXACT) + policy), "corp");
    for (user, other) in
        [("a", json!("x".repeat(20_000))), ("b", json!(null)), ("c", json!({ "d": [null, {}] }))]
    {
        let header = bearer(json!({ "sub": user, "other": other }));
        assert_eq!([(); 2].map(|()| envoy.with_header(&header).status), [200, 429], "{other}");
        assert_eq!(redis.keys(), [format!("ratelimit:{{{user}}}:v1:api.user:sw")], "{other}");
        redis.run("FLUSHALL");
    }
}
