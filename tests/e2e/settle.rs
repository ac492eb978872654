//! Costs that the response sets.

use crate::support::*;

const ALGORITHMS: [(&str, &str); 5] = [
    ("sliding", "limit: 100, period: 300d"),
    ("fixed", "limit: 100, period: 300d, algorithm: fixed_window"),
    ("calendar", "limit: 100, calendar: year"),
    ("token", "limit: 1, period: 1d, algorithm: token_bucket, burst: 100"),
    ("leaky", "limit: 1, period: 1d, algorithm: leaky_bucket, queue: 99"),
];

fn document(policies: &str) -> String {
    format!(
        "quota_path: /quota
attributes:
  user: {{ header: x-user-id }}
  asked: {{ query: n }}
  rows: {{ response_header: x-rows }}
  points: {{ response_body: [extensions, cost, actual] }}
policies: [{policies}]"
    )
}

fn start(fields: &str) -> (Redis, Envoy) {
    let (redis, port) = (Redis::start(), scripted_upstream(echo));
    let policy =
        format!("{{ id: api, rules: [{{ segment: [user], limit: 100, period: 1h, {fields} }}] }}");
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + &document(&policy)));
    (redis, builder.edit(|bootstrap| send_to(bootstrap, port)).start())
}

fn rows(envoy: &Envoy, path: &str, user: &str, rows: &str) -> Response {
    envoy.curl(
        path,
        &["-H", &format!("X-User-Id: {user}"), "-H", &format!("X-Reply: x-rows: {rows}")],
    )
}

fn every_algorithm_settles_lower_and_past_its_limit(store: Store) {
    let policy = |(id, shape)| {
        format!(
            "{{ id: {id}, match: {{ path: /{id} }}, rules: [{{ segment: [user], {shape}, cost: 40, settle: {{ from: rows }} }}] }},"
        )
    };
    let envoys = store.envoys(&document(&ALGORITHMS.map(policy).concat()), |_| {});
    let (one, other) = (&envoys[0], envoys.last().unwrap());
    for (id, _) in ALGORITHMS {
        let (path, rule) = (format!("/{id}"), format!("{id}.user"));
        for (user, cost) in [("thrifty", 7), ("lavish", 250)] {
            assert_eq!(rows(one, &path, user, &cost.to_string()).status, 200);
            other.await_used(user, &rule, cost);
        }
        let refusal = rows(other, &path, "lavish", "1");
        assert!(refusal.status == 429 && refusal.number("retry-after") > 1, "{refusal:?}");
        assert_eq!(
            one.metric(&["slidegate_settled_cost_total{", &format!("rule=\"{rule}\"")]),
            257
        );
    }
}

#[test]
fn on_a_standalone_redis() {
    every_algorithm_settles_lower_and_past_its_limit(Store::standalone());
}

#[test]
fn on_a_cluster() {
    every_algorithm_settles_lower_and_past_its_limit(Store::cluster());
}

#[test]
fn on_a_ring() {
    every_algorithm_settles_lower_and_past_its_limit(Store::ring());
}

#[test]
fn in_memory() {
    every_algorithm_settles_lower_and_past_its_limit(Store::memory());
}

#[test]
fn without_a_value_the_cost_stands_and_a_cost_above_the_limit_is_cut() {
    let (_redis, envoy) = start("cost: { from: asked }, settle: { from: rows }");
    let remaining =
        ["many", "-3", "2.5", "0"].map(|it| rows(&envoy, "/?n=10", "alice", it).remaining());
    assert_eq!(remaining, [90, 80, 77, 77]);
    assert_eq!(rows(&envoy, "/?n=5000", "bob", "30").remaining(), 70);
    assert!(rows(&envoy, "/?n=5000", "bob", "30").number("retry-after") > 3500);
}

#[test]
fn a_cost_of_0_admits_while_any_room_is_left_and_the_status_can_set_the_final_one() {
    let (redis, envoy) =
        start("cost: 0, settle: { by: status, cases: { 4xx: 33, 404: 2 }, default: 0 }");
    let send = |status: u16| {
        envoy.curl("/", &["-H", "X-User-Id: alice", "-H", &format!("X-Status: {status}")]).status
    };
    assert_eq!((send(200), redis.keys().len()), (200, 0));
    assert_eq!([401, 403, 400, 200, 404, 200].map(send), [401, 403, 400, 200, 404, 429]);
    envoy.await_used("alice", "api.user", 101);
}

#[test]
fn a_field_of_the_body_sets_it_by_a_case_that_the_request_picks() {
    let (_redis, envoy) =
        start("settle: { by: method, cases: { PUT: { from: points, default: 5 } }, default: 2 }");
    let body =
        r#"{"data":{"cost":{"actual":1}},"extensions":{"cost":{"requested":90,"actual":12}}}"#;
    for (method, body, used) in [("PUT", body, 12), ("PUT", "{}", 17), ("POST", body, 19)] {
        assert_eq!(
            envoy.curl("/", &["-X", method, "-H", "X-User-Id: alice", "-d", body]).body,
            body
        );
        envoy.await_used("alice", "api.user", used);
    }
}

#[test]
fn an_extra_charge_waits_for_a_redis_that_is_full() {
    let redis = std::sync::Arc::new(Redis::start());
    let filled = std::sync::Arc::downgrade(&redis);
    let port = scripted_upstream(move |_, reply| {
        filled.upgrade().unwrap().run("CONFIG SET maxmemory 1");
        reply.head(200, "x-rows: 60\r\n");
    });
    let policy =
        "{ id: api, rules: [{ segment: [user], limit: 100, period: 1h, settle: { from: rows } }] }";
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + &document(policy)));
    let envoy = builder.edit(|bootstrap| send_to(bootstrap, port)).start();
    assert_eq!(envoy.user("alice").status, 200);
    eventually("it has been tried twice", || envoy.errors("out_of_memory") >= 2);
    redis.run("CONFIG SET maxmemory 0");
    envoy.await_used("alice", "api.user", 60);
    assert_eq!(envoy.metric(&["slidegate_lost_extra_charges_total"]), 0);
}

#[test]
fn a_property_that_a_later_filter_sets_on_the_response_is_charged() {
    let policy = "quota_path: /quota
attributes: { user: { header: x-user-id }, units: { property: [metadata, filter_metadata, billing, units] } }
policies: [{ id: api, rules: [{ segment: [user], limit: 100, period: 1h, settle: { from: units } }] }]";
    for wait in ["", "for _ in response:bodyChunks() do end"] {
        let source = format!(
            "function envoy_on_response(response) {wait}
               response:streamInfo():dynamicMetadata():set('billing', 'units', '150') end"
        );
        let filter = serde_json::json!({ "name": "billing", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
            "default_source_code": { "inline_string": source },
        }});
        let redis = Redis::start();
        let envoy = EnvoyBuilder::new(&(redis.section(EXACT) + policy))
            .edit(|it| http_filters(it).insert(1, filter))
            .start();
        assert_eq!(envoy.user("alice").status, 200);
        envoy.await_used("alice", "api.user", 150);
        assert_eq!(envoy.user("alice").status, 429);
    }
}
