//! A rolling upgrade: old bootstraps with the new module, and old Envoys beside new ones.

use std::collections::BTreeSet;

use crate::support::*;
use crate::{RULES, envoy_of, per_user, policies};

#[test]
fn the_releases_bootstrap_runs_todays_module_in_every_mode() {
    let (single, ring, cluster) =
        (Redis::start(), [(); 2].map(|()| Redis::start()), Cluster::start());
    let ring = section(ring.each_ref().map(|it| it.port), &format!("mode: ring, {EXACT}"));
    for store in [single.section(EXACT), ring, cluster.section(EXACT), String::new()] {
        let policy = store.clone() + &per_user(50);
        let envoy = EnvoyBuilder::mixed(Build::Release, Build::Current, &policy).start();
        let envoy = if store.is_empty() { envoy } else { envoy.await_redis() };
        assert_eq!(flood(&[&envoy], 20, 200, "alice"), [(200, 50), (429, 150)].into(), "{store}");
        assert_eq!(["allowed", "refused"].map(|it| envoy.decisions(it)), [50, 150], "{store}");
    }
}

#[test]
fn old_and_new_envoys_side_by_side_admit_exactly_the_limit() {
    let redis = Redis::start();
    let rules = RULES.map(|(name, rule)| match name {
        // The only turn that does not wait a day.
        "leaky" => (name, rule.replace("queue: 9", "queue: 0")),
        _ => (name, rule.replace("10", "500")),
    });
    let policy = redis.section(EXACT) + &policies(rules);
    let [old, new] = [Build::Release, Build::Current].map(|build| envoy_of(build, &policy));
    for (rule, _) in RULES {
        let headers = |_| format!("x-user-id: alice\r\nx-rule: {rule}\r\n");
        let limit = if rule == "leaky" { 1 } else { 500 };
        let tally = flood_each(&[&old, &new], 100, 3000, headers);
        assert_eq!(tally, [(200, limit), (429, 3000 - limit)].into(), "{rule}");
    }
    assert!([old, new].iter().all(|envoy| !envoy.upstream.arrivals().is_empty()));
}

/// Takes an Envoy through every outcome. Returns its answers, and its metrics' names with labels.
fn answers_and_series(build: Build) -> (Vec<String>, BTreeSet<String>) {
    let mut redis = Redis::start();
    let policy = redis.section("timeout: 20s")
        + "attributes: { user: { header: x-user-id }, cost: { query: cost } }
response: { headers: [x-ratelimit, ietf-11] }
policies:
  - id: api
    match: { path: / }
    rules: [{ segment: [user], on_missing: unauthorized, limit: 1, period: 1d, cost: { from: cost } }]
  - { id: open, match: { path: /open }, on_error: allow, rules: [{ segment: [], limit: 1, period: 1d }] }
  - { id: closed, match: { path: /closed }, on_error: deny, rules: [{ segment: [], limit: 1, period: 1d }] }
  - { id: trial, shadow: true, rules: [{ segment: [], limit: 0 }] }";
    let envoy = EnvoyBuilder::mixed(Build::Release, build, &policy).start();
    let get = |path| envoy.curl(path, &["-H", "X-User-Id: alice"]);
    let mut responses = vec![get("/"), get("/"), get("/?cost=x"), get("/?cost=2"), envoy.get("/")];
    redis.process.kill();
    responses.extend([envoy.user("bob"), envoy.user("bob"), get("/open"), get("/closed")]);
    let statuses: Vec<_> = responses.iter().map(|it| it.status).collect();
    assert_eq!(statuses, [200, 429, 400, 429, 401, 200, 429, 200, 503]);

    let answer = |response: &Response| {
        // All that today's answers add to the release's.
        let (added, names): (Vec<_>, Vec<_>) = (response.headers.iter().map(|(name, _)| name))
            .partition(|name| *name == "www-authenticate");
        assert_eq!(added.len(), usize::from(build == Build::Current && response.status == 401));
        let values = ["x-ratelimit-limit", "x-ratelimit-remaining", "ratelimit-policy"];
        format!("{names:?} {:?} {}", values.map(|it| response.header(it)), response.body)
    };
    eventually("the shadows are counted", || envoy.decisions("shadow_refused") == 3);
    let exposed = envoy.admin("/stats/prometheus?filter=wasmcustom");
    let series = exposed.lines().filter_map(|line| Some(line.split_once('}')?.0.to_owned()));
    (responses.iter().map(answer).collect(), series.collect())
}

#[test]
fn answers_and_metric_names_are_the_releases() {
    let [(old_answers, old_series), (new_answers, new_series)] =
        [Build::Release, Build::Current].map(answers_and_series);
    assert_eq!(old_answers, new_answers);
    assert_eq!(old_series.difference(&new_series).collect::<Vec<_>>(), [""; 0]);
    assert!(old_series.len() > 40, "{old_series:?}");
}
