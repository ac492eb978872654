//! Money: the recipes `budgets.yaml` and `cheaper-model.yaml`, and a price file.

use std::sync::{Arc, RwLock};

use serde_json::{Value, json};

use crate::support::*;

/// With windows that do not end during a test.
fn recipe(redis: &Redis, name: &str) -> String {
    let month = format!("calendar: month\n        renews: {}", far_day());
    redis
        .example(name)
        .replace("calendar: day", "calendar: month")
        .replace("calendar: month", &month)
}

/// Returns the header with which a new key of this team is sent.
fn add_key(redis: &Redis, key: &str, team: &str) -> String {
    let digest = sha256(key);
    redis.run(&format!("HSET key:team {digest} {team}"));
    format!("x-api-key: {key}\r\n")
}

/// Its 80 bytes are 20 tokens. With its cap, at $3 and $15 for a million, that is $0.30.
fn call(port: u16, headers: &str, model: &str) -> Client {
    let mut client = Client::new(port);
    let body = format!("{:80}", json!({ "model": model, "max_tokens": 19_996 }).to_string());
    client.post("/v1/chat/completions", headers, &body);
    client
}

fn report(model: &str, output: u64) -> String {
    json!({ "model": model, "usage": { "prompt_tokens": 20, "completion_tokens": output } })
        .to_string()
}

fn counter(envoy: &Envoy, client: &str) -> Value {
    envoy.policy.run(&format!("status {client} --json")).json()["counters"][0].take()
}

#[track_caller]
fn await_spent(envoy: &Envoy, client: &str, dollars: f64) {
    let (spent, start) = (|| counter(envoy, client)["used"].as_f64().unwrap(), now());
    while spent() != dollars && start.elapsed().as_secs() < 20 {
        sleep(50);
    }
    assert_eq!(spent(), dollars, "{client}");
}

#[test]
fn calls_at_once_on_two_envoys_stay_within_a_budget_whose_crossings_are_logged_once() {
    let gate = Arc::new(RwLock::new(()));
    let shared = gate.clone();
    // A call costs about a third of its reservation.
    let port = scripted_upstream(move |_, reply| {
        reply.head(200, "");
        drop(shared.read());
        reply.chunk(&report("large-2", 6666));
    });
    let redis = Redis::start();
    redis.run("HSET team:budget acme $9");
    let key = add_key(&redis, "sk-one", "acme");
    let policy = recipe(&redis, "budgets");
    let envoys = [(); 2].map(|()| {
        EnvoyBuilder::new(&policy).workers(2).edit(|bootstrap| send_to(bootstrap, port)).start()
    });

    let mut spent = 0;
    for admitted in [30, 19, 13] {
        let closed = gate.write().unwrap();
        let mut calls: Vec<_> =
            (0..200).map(|it| call(envoys[it % 2].port, &key, "large")).collect();
        let statuses: Vec<_> = calls.iter_mut().map(|it| it.receive_head().status).collect();
        let count = |status| statuses.iter().filter(|it| **it == status).count() as u64;
        assert_eq!([count(200), count(429)], [admitted, 200 - admitted]);
        await_spent(&envoys[0], "team=acme", (spent + admitted * 300_000) as f64 / 1e6);
        drop(closed);
        spent += admitted * 100_050;
        await_spent(&envoys[0], "team=acme", spent as f64 / 1e6);
        // A refusal is remembered for up to a second.
        sleep(1100);
    }
    let log = envoys.each_ref().map(|envoy| envoy.process.log()).concat();
    let crossings = Vec::from_iter(log.lines().filter(|line| line.contains("crossed")));
    assert_eq!(crossings.len(), 2, "{crossings:#?}");
    for share in [80, 100] {
        let line = format!("crossed rule=spend.team share={share}% team=\"acme\"");
        assert!(crossings.iter().any(|it| it.contains("[warning]") && it.contains(&line)));
    }
    let counted = |envoy: &Envoy| envoy.metric(&["slidegate_crossings_total{", "spend.team"]);
    assert_eq!(envoys.iter().map(counted).sum::<u64>(), 2);

    let envoy = &envoys[1];
    redis.run("HSET team:budget globex 0");
    let other = add_key(&redis, "sk-two", "globex");
    let refusal = call(envoy.port, &other, "large").receive();
    assert_eq!(
        (refusal.status, &refusal.json()["error"]["code"]),
        (429, &json!("insufficient_quota"))
    );
    assert_eq!(call(envoy.port, &other, "local-8b").receive().status, 200);
    assert_eq!(call(envoy.port, &key, "brand-new").receive().status, 400);

    assert_contains(&envoy.policy.run("grant team=globex --rule spend.team 5").error(), "'$25'");
    assert_eq!(
        envoy.policy.run("grant team=globex --rule spend.team $0.50").ok(),
        "spend.team: $0.50 granted until the window ends; $0 of $0.50 used\n"
    );
    eventually("the grant counts", || call(envoy.port, &other, "large").receive().status == 200);
    await_spent(envoy, "team=globex", 0.10005);
    let shown = Client::new(envoy.port).request("GET /budget", other.as_bytes()).json();
    for shown in [&shown["rules"][0], &counter(envoy, "team=globex")] {
        let fields = ["limit", "granted", "remaining", "currency"].map(|it| &shown[it]);
        assert_eq!(json!(fields), json!([0.5, 0.5, 0.39995, "USD"]));
    }
    let top = envoy.policy.run("top --rule spend.team").ok();
    assert_contains(&top, "68%   $6.2031   $9 per calendar month");
}

#[test]
fn past_its_budget_a_call_takes_the_documented_route_to_a_cheaper_model() {
    let [large, small] = ["large", "small"].map(|model| {
        scripted_upstream(move |request, reply| {
            let overage = request.header("x-ratelimit-overage").unwrap_or("none");
            reply.head(200, &format!("x-served: {model} {overage}\r\n"));
            reply.chunk(&report(model, if model == "large" { 6_666_000 } else { 9_999_995 }));
        })
    });
    let redis = Redis::start();
    let key = add_key(&redis, "sk-one", "acme");
    let docs = read("docs/recipes.md");
    let routes = docs.split("```yaml\n# Envoy's routes\n").nth(1).unwrap().split("```").next();
    let policy = recipe(&redis, "cheaper-model");
    let builder = EnvoyBuilder::new(&policy).edit(|bootstrap| {
        send_to(bootstrap, small);
        let clusters = bootstrap["static_resources"]["clusters"].as_array().unwrap();
        let mut cheaper = clusters.iter().find(|it| it["name"] == "upstream").unwrap().clone();
        cheaper["name"] = "cheaper".into();
        send_to(bootstrap, large);
        add_resource(bootstrap, &cheaper);
        manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"] =
            yaml(routes.unwrap())["routes"].take();
    });
    let envoy = builder.start();
    let forged = format!("{key}x-ratelimit-overage: forged\r\n");
    for (served, spent) in [
        ("large none", 99.99006),
        ("small spend.month", 109.99006),
        ("small spend.month", 119.99006),
    ] {
        let response = call(envoy.port, &forged, "large").receive();
        assert_eq!((response.header("x-served"), response.limit()), (Some(served), 100_000_000));
        assert_eq!(response.remaining() == 0, served != "large none");
        await_spent(&envoy, "team=acme", spent);
    }
    assert_eq!(call(envoy.port, &key, "large").receive().status, 429);
}

#[test]
fn a_price_file_prices_each_kind_of_token_once_and_the_access_log_has_the_cost() {
    let tiered = |base: f64, long: f64| json!({ "base": base, "tiers": [{ "start": 200_000, "price": long }] });
    let file = PolicyFile::new(
        json!([{ "id": "maker", "models": [
            { "id": "sage", "match": { "starts_with": "sage" }, "prices": {
                "input_mtok": tiered(3.0, 6.0), "output_mtok": tiered(15.0, 22.5), "cache_read_mtok": 0.3,
                "cache_write_mtok": 3.75, "cache_write_1h_mtok": 6, "web_searches_kcount": 10,
            }},
            { "id": "echo", "match": { "regex": r"^echo-\d{2}$" }, "prices": {
                "input_mtok": 2.5, "output_mtok": 10, "input_audio_mtok": 40, "output_audio_mtok": 80,
            }},
        ]}])
        .to_string(),
    );
    let (redis, port, log) = (Redis::start(), scripted_upstream(echo), PolicyFile::new(""));
    let policy = format!(
        "prices: {{ file: {} }}
attributes: {{ user: {{ header: x-user-id }} }}
policies: [{{ id: chat, rules: [{{ segment: [user], limit: $5, period: 1d }}] }}]",
        file.path().rsplit('/').next().unwrap()
    );
    let flags = format!("--upstream 127.0.0.1:{port} --access-log {}", log.path());
    let envoy = EnvoyBuilder::new(&(redis.section(EXACT) + &policy)).run(&flags);
    let calls = [
        ("sage-2", json!({ "input_tokens": 1000, "output_tokens": 100 }), 0.0045),
        ("sage-2", json!({ "input_tokens": 200_000, "output_tokens": 100 }), 0.6015),
        (
            "sage-2",
            json!({ "input_tokens": 200_000, "cache_read_input_tokens": 1, "output_tokens": 100 }),
            1.202251,
        ),
        (
            "SAGE",
            json!({ "input_tokens": 10, "output_tokens": 10, "cache_creation_input_tokens": 1000,
                "cache_creation": { "ephemeral_1h_input_tokens": 400 }, "server_tool_use": { "web_search_requests": 2 } }),
            0.02483,
        ),
        (
            "echo-01",
            json!({ "prompt_tokens": 1000, "prompt_tokens_details": { "cached_tokens": 200, "audio_tokens": 100 },
                "completion_tokens": 50, "completion_tokens_details": { "audio_tokens": 30 } }),
            0.00885,
        ),
    ];
    for (user, (model, usage, price)) in calls.iter().enumerate() {
        let mut client = Client::new(envoy.port);
        let body = json!({ "model": model, "usage": usage }).to_string();
        client.post("/v1/messages", &format!("x-user-id: {user}\r\n"), &body);
        assert_eq!(client.receive().status, 200);
        await_spent(&envoy, &format!("user={user}"), *price);
    }
    assert_eq!(call(envoy.port, "", "echo-1").receive().status, 400);
    eventually("the log is written", || read(log.path()).lines().count() == calls.len() + 1);
    for (line, (_, _, price)) in read(log.path()).lines().zip(&calls) {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["cost"], price.to_string());
    }
    // With one budget for all, the third call is the last to fit.
    let shared = PolicyFile::new(policy.replace("[user], limit: $5", "[], limit: $1.80"));
    let report = shared.run(&format!("replay {} --json", log.path())).json();
    assert_eq!([&report["rules"][0]["refused"], &report["rules"][0]["rejected"]], [2, 1]);
}
