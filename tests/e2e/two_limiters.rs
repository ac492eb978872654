//! A platform's install and a team's on one proxy.

use serde_json::{Value, json};

use crate::support::*;
use crate::{per_user, rules};

const MESH: Mesh = Mesh::IstioSidecar;

/// Under one name, as the manual has it.
fn installs(platform: &str, team: &str) -> [Vec<Value>; 2] {
    [(platform, "istio-system"), (team, "shop")]
        .map(|(policy, namespace)| MESH.render(policy, &format!("--namespace {namespace}")))
}

/// The status, the limit and the remaining.
fn told(response: Response) -> [u64; 3] {
    [response.status.into(), response.limit(), response.remaining()]
}

#[test]
fn both_limit_also_after_a_restart_and_removing_either_leaves_the_other_whole() {
    let stores = [Redis::start(), Redis::start()];
    let by_address = rules("{ segment: [ip], limit: 5, period: 1h }");
    let [platform, team] = installs(
        &(stores[0].section(EXACT) + &by_address),
        &(stores[1].section(EXACT) + &per_user(2, "1h")),
    );
    let (pod, both) = (Pod::new(MESH), [&team[..], &platform].concat());
    let start = |manifests| Istiod::start(&pod, pod.proxy(&[]), manifests);
    let from = |envoy: &Envoy, address: &str, user: &str| {
        told(envoy.curl("/", &["--interface", address, "-H", &format!("X-User-Id: {user}")]))
    };

    let await_limit = |envoy: &Envoy, address: &str, limit: &str| {
        eventually("the workers have the change", || {
            let response = envoy.curl("/", &["--interface", address, "-H", "X-User-Id: probe"]);
            response.header("x-ratelimit-limit") == Some(limit)
        });
        // A probe can have met the limiter that was leaving, without its bridge.
        eventually("nothing is degraded", || envoy.metric(&["slidegate_degraded"]) == 0);
    };

    let (istiod, envoy) = start(&platform);
    istiod.push(&envoy, &both);
    eventually("both run", || envoy.stat("listener_manager.total_filter_chains_draining") == 1);
    let alice = [(); 3].map(|()| from(&envoy, "127.0.0.2", "alice"));
    assert_eq!(alice, [[200, 2, 1], [200, 2, 0], [429, 2, 0]]);
    drop(envoy);

    let (istiod, envoy) = start(&both);
    assert_eq!(envoy.stat("server.live"), 1);
    assert_eq!(from(&envoy, "127.0.0.3", "alice"), [429, 2, 0]);
    let others = ["bob", "carol", "dave"].map(|user| from(&envoy, "127.0.0.2", user));
    assert_eq!(others.map(|[status, _, left]| [status, left]), [[200, 1], [200, 0], [429, 0]]);
    assert_eq!([others[1][1], others[2][1]], [5, 5]);
    assert_findings(&envoy.doctor("--json").findings(), &[]);
    let shown = envoy.doctor("").ok();
    ["api.ip", "api.user"].iter().for_each(|rule| assert_contains(&shown, rule));

    istiod.push(&envoy, &team);
    await_limit(&envoy, "127.0.0.2", "2");
    let dave = [(); 3].map(|()| from(&envoy, "127.0.0.2", "dave"));
    assert_eq!(dave, [[200, 2, 1], [200, 2, 0], [429, 2, 0]]);
    assert_findings(&envoy.doctor("--json").findings(), &[]);

    istiod.push(&envoy, &platform);
    await_limit(&envoy, "127.0.0.2", "5");
    let alice = [(); 5].map(|()| from(&envoy, "127.0.0.3", "alice")[0]);
    assert_eq!(alice, [200, 200, 200, 200, 429]);
    assert_findings(&envoy.doctor("--json").findings(), &[]);
}

#[test]
fn the_headers_and_the_access_log_are_of_the_one_that_refused_or_has_less_left() {
    let policy = |id: &str, rules: [&str; 6]| {
        let paths = ["inner", "outer", "silent", "absent", "sets", "keyless"];
        let policies = paths.iter().zip(rules).filter(|(_, rest)| !rest.is_empty());
        let policies = policies.map(|(path, rest)| {
            format!("  - {{ id: {id}-{path}, match: {{ path: /{path} }}, {rest} }}\n")
        });
        "attributes: { key: { header: x-key } }\npolicies:\n".to_owned()
            + &policies.collect::<String>()
    };
    let rule =
        |limit: u64, more: &str| format!("{{ segment: [], limit: {limit}, period: 1h{more} }}");
    let [five, two] = [5, 2].map(|limit| format!("rules: [{}]", rule(limit, "")));
    let silent = format!("response: {{ headers: [] }}, rules: [{}]", rule(1, ""));
    let sets = |plain, tokens| {
        let rules = [rule(plain, ""), rule(tokens, ", id: t, header_suffix: tokens")].join(", ");
        format!("response: {{ headers: [x-ratelimit, ietf-11] }}, rules: [{rules}]")
    };
    let keyed = "rules: [{ segment: [key], on_missing: unauthorized, limit: 1, period: 1h }]";
    let manifests = installs(
        &policy("platform", [&five, &two, &five, &five, &sets(7, 30), &five]),
        &policy("team", [&two, &five, &silent, "", &sets(9, 20), keyed]),
    );
    let fields =
        ["verdict", "rule", "limit"].map(|it| format!("%FILTER_STATE(wasm.slidegate.{it}:PLAIN)%"));
    let format = format!("%PATH% {}\n", fields.join(" "));
    let pod = Pod::new(MESH);
    let envoy = pod.proxy(&manifests.concat()).edit(|it| log_accesses(it, &format)).start();

    // Neither takes the upstream's header for the other's.
    let get = |path: &str| envoy.curl(path, &["-H", "X-Reply: x-ratelimit-remaining: 0"]);
    for path in ["/inner", "/outer"] {
        assert_eq!(
            [(); 3].map(|()| told(get(path))),
            [[200, 2, 1], [200, 2, 0], [429, 2, 0]],
            "{path}"
        );
    }
    assert_eq!([told(get("/absent")), told(get("/silent"))], [[200, 5, 4]; 2]);
    let refusal = get("/silent");
    assert_eq!((refusal.status, refusal.is_counted()), (429, false));
    let sets = get("/sets");
    assert_eq!([sets.remaining(), sets.number("x-ratelimit-remaining-tokens")], [6, 19]);
    assert!(
        sets.header("ratelimit").unwrap().starts_with(r#""platform-sets.all";r=6"#),
        "{sets:?}"
    );
    assert_eq!(get("/keyless").status, 401);
    for line in [
        "/inner allowed platform-inner.all 5\n",
        "/inner refused team-inner.all 2\n",
        "/outer refused platform-outer.all 2\n",
        "/keyless unauthorized team-keyless.key -\n",
    ] {
        envoy.await_log(line);
    }
}

#[test]
fn both_read_a_body_and_the_buffers_fit_the_larger() {
    let redis = Redis::start();
    let policy = |id: &str, size: &str, path: &str| {
        format!(
            "{}body: {{ max_size: {size} }}\nattributes: {{ model: {{ body: model }} }}
policies: [{{ id: {id}, match: {{ path: {path} }}, rules: [{{ segment: [model], limit: 2, period: 1h }}] }}]",
            redis.section(EXACT)
        )
    };
    let manifests = installs(&policy("platform", "4MiB", "/*"), &policy("team", "1MiB", "/team"));
    let (pod, upstream) = (Pod::new(MESH), scripted_upstream(echo));
    let builder = pod.proxy(&manifests.concat()).edit(|bootstrap| {
        send_to(bootstrap, upstream);
        manager(bootstrap)["proxy_100_continue"] = false.into();
    });
    let envoy = builder.start();
    for (path, words, counters) in [("/", 600_000, 1), ("/team", 100_000, 2)] {
        let model = format!("of{words}");
        let body = json!({ "prompt": "word ".repeat(words), "model": model }).to_string();
        let file = PolicyFile::new(&body);
        let replies = ["--http1.1", "--http2-prior-knowledge", "--http1.1"].map(|version| {
            envoy.curl(path, &[version, "--data-binary", &format!("@{}", file.path())])
        });
        assert_eq!(replies.each_ref().map(|it| it.status), [200, 200, 429], "{path}");
        assert!(replies[..2].iter().all(|it| it.body == body));
        assert_eq!(usage([&redis])[&model], 2 * counters);
    }
    assert_findings(&envoy.doctor("--json").findings(), &[]);
}

#[test]
fn doctor_finds_counters_that_both_charge_and_one_that_never_loaded() {
    let (redis, pod) = (Redis::start(), Pod::new(MESH));
    let policy = redis.section(EXACT) + &per_user(4, "1h");
    let mut manifests = installs(&policy, &policy).concat();
    manifests
        .extend(MESH.render(&rules("{ id: lost, segment: [], limit: 0 }"), "--namespace lost"));
    let hide_updates = json!({ "stats_matcher": { "inclusion_list": { "patterns": [
        { "prefix": "wasm" }, { "prefix": "listener_manager" },
    ]}}});
    let builder = pod.proxy(&manifests).edit(|it| it["stats_config"] = hide_updates);
    let lost = pod.path("/xds/slidegate_lost_limits/it.json");
    std::fs::write(&lost, std::fs::read_to_string(&lost).unwrap().replace("plugin.wasm", "gone"))
        .unwrap();
    let envoy = builder.start();
    assert_eq!(envoy.statuses("alice"), [200, 200, 429]);
    let expected = [
        "no_limiter at ingress: …could not load the policy that has api.lost",
        "twice at ingress: …api.user…its own redis.key_prefix",
    ];
    assert_findings(&envoy.doctor("--json").findings(), &expected);
}
