//! Quotas that follow a customer's plan: the recipe `paid-plan.yaml`, `grant` and `usage`.

use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::rules;
use crate::support::*;

const DAY: u64 = 86_400_000;

fn clients(policy: &PolicyFile, flags: &str, fields: &[&str]) -> Value {
    let report = policy.run(&format!("usage --json --rule {flags}")).json();
    let mut rows = report["clients"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["client"].to_string());
    rows.iter().map(|row| Value::from_iter(fields.iter().map(|it| row[it].clone()))).collect()
}

#[test]
fn a_paid_plan_renews_on_the_customers_day_runs_over_and_is_topped_up() {
    let (redis, day) = (Redis::start(), far_day());
    let policy = redis.example("paid-plan").replace("default: 1 }", &format!("default: {day} }}"));
    let envoy = Envoy::start(&policy.replace("pro: 10000", "pro: 10"));
    for name in ["acme", "typo"] {
        let digest = sha256(name);
        redis.run(&format!("HSET key:customer {digest} {name}"));
    }
    redis.run("HSET customer:plan acme pro");
    redis.run(&format!("HSET customer:billing_day acme {day} typo 32"));
    redis.run("HSET customer:zone acme Asia/Kathmandu typo Mars/Olympus");
    let send = |name: &str| envoy.with_header(&format!("X-Api-Key: {name}"));
    let seen = [(); 13].map(|()| send("acme")).map(|it| (it.status, it.limit(), it.remaining()));
    assert_eq!(seen[8..], [(200, 10, 1), (200, 10, 0), (200, 10, 0), (200, 10, 0), (429, 10, 0)]);

    assert_eq!(send("typo").remaining(), 99);
    for problem in ["expected a day from 1 to 31, found `32`", "found `Mars/Olympus`"] {
        envoy.await_log(problem);
        assert!(envoy.process.log().lines().any(|it| it.contains(problem) && it.contains("typo")));
        assert_contains(&envoy.policy.run("status customer=typo").ok(), problem);
    }

    let granted = envoy.policy.run("grant customer=acme --rule plan.month 7").ok();
    assert_contains(&granted, "; 12 of 17 used");
    envoy.policy.run("grant customer=acme --rule plan.month 2 --take-back").ok();
    eventually("the grant counts", || send("acme").status == 200);
    let status = envoy.policy.run("status customer=acme").ok();
    assert_contains(&status, "15 per calendar month ");
    assert_contains(&status, "in Asia/Kathmandu, 5 of it granted, overage 2  13    2 ");
    assert_eq!(
        clients(&envoy.policy, "plan.month", &["client", "used", "limit", "granted"]),
        json!([["customer=acme", 13, 15, 5], ["customer=typo", 1, 100, 0]])
    );
    let windows = clients(&envoy.policy, "plan.month", &["start", "end"]);
    for (window, zone) in windows.as_array().unwrap().iter().zip(["<+0545>-5:45", "UTC0"]) {
        let [start, end] = [0, 1].map(|it| window[it].as_str().unwrap().parse().unwrap());
        assert!(start < jiff::Timestamp::now() && jiff::Timestamp::now() < end);
        let [start, end] = [start, end].map(|it| TimeZone::posix(zone).unwrap().to_datetime(it));
        assert_eq!((start.month() % 12 + 1, start.day(), end.day()), (end.month(), day, day));
        assert_eq!([start.time(), end.time()], [jiff::civil::Time::midnight(); 2]);
    }
}

/// Stores the window of a day in UTC that is this many days ago, as the filter does.
fn store_day(redis: &Redis, key: &str, days_ago: u64, used_and_plan: &str) {
    let start = (unix_millis() / DAY - days_ago) * DAY;
    let numbers = format!("{},{},{used_and_plan}", start + 1, start + DAY);
    let script = format!("redis.call('SET',KEYS[1],cmsgpack.pack({numbers}),'PX',{DAY})");
    redis.run(&format!("EVAL {script} 1 ratelimit:{key}"));
}

#[test]
fn the_last_window_stays_readable_through_a_new_one_a_reset_and_a_migration() {
    within(200, "midnight is not near", || unix_millis() % DAY < DAY - 120_000);
    let redis = Redis::start();
    let file = |id: &str| {
        let rule = format!("{{ id: {id}, segment: [user], limit: $10, calendar: day, cost: $1 }}");
        PolicyFile::new(redis.section("") + &rules(&rule))
    };
    let (old, new) = (file("old"), file("new"));
    store_day(&redis, "{idle}:v1:api.old:fw-usd", 1, "1500000,0,2000000,0");
    store_day(&redis, "{gone}:v1:api.old:fw-usd", 2, "9");
    store_day(&redis, "{busy}:v1:api.old:fw-usd", 1, "3000000");
    store_day(&redis, "{both}:v1:api.old:fw-usd", 1, "4000000");
    for (policy, words) in [
        (&old, "busy --rule api.old"),
        (&new, "both --rule api.new"),
        (&new, "busy --rule api.new"),
    ] {
        policy.run(&format!("grant user={words} $5")).ok();
    }
    let fields = ["client", "used", "limit"];
    let yesterday = json!([["user=both", 4, 10], ["user=busy", 3, 10], ["user=idle", 1.5, 12]]);
    assert_eq!(clients(&old, "api.old --previous", &fields), yesterday);
    assert_eq!(clients(&old, "api.old", &fields), json!([["user=busy", 0, 15]]));
    assert_eq!(old.run("top --json").json()["notes"].as_array().unwrap().len(), 1, "of api.new");

    new.run(&format!("migrate --from {}", old.path())).ok();
    assert!(redis.keys().iter().all(|key| key.contains(":api.new:")), "{:?}", redis.keys());
    assert_eq!(clients(&new, "api.new --previous", &fields), yesterday);
    assert_eq!(
        clients(&new, "api.new", &fields),
        json!([["user=both", 0, 15], ["user=busy", 0, 20]])
    );

    assert_contains(&new.run("reset user=busy").ok(), "$0 used, $10 granted");
    assert_contains(&new.run("reset user=idle").ok(), "nothing to clear");
    assert_eq!(clients(&new, "api.new --previous", &fields), yesterday);

    let counting = PolicyFile::new(read(new.path()).replace('$', ""));
    assert_contains(
        &counting.run(&format!("migrate --from {}", new.path())).error(),
        "counts money",
    );
    assert_contains(
        &counting.run(&format!("check --against {}", new.path())).stdout,
        "counts money",
    );
}

#[test]
fn grants_and_reports_reach_every_server_and_a_clients_text_stays_text() {
    let monthly = format!(
        "{{ id: month, segment: [user], limit: 1, calendar: month, renews: {} }}",
        far_day()
    );
    let document =
        rules(&format!("{monthly}, {{ id: hour, segment: [user], limit: 9, period: 1h }}"));
    let users = ["=1+1", "a,\"b\"", "c;=d", "e", "f", "g"];
    for store in [Store::cluster(), Store::ring()] {
        let envoy = store.envoy(&document);
        for user in users {
            envoy.policy.run(&format!("grant user={user} --rule api.month 1")).ok();
            assert_eq!(envoy.statuses(user), [200, 200, 429], "{user}");
        }
        for (rule, limit) in [("month", "2"), ("hour", "9")] {
            let csv = envoy.policy.run(&format!("usage --rule api.{rule} --csv")).ok();
            let rows = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap);
            let mut rows = Vec::from_iter(rows.map(|it| [0, 1, 2].map(|at| it[at].to_owned())));
            rows.sort();
            let clients = [
                "user%=a%2C%22b%22",
                "user%=c%3B%3Dd",
                "user='=1+1'",
                "user=e",
                "user=f",
                "user=g",
            ];
            assert_eq!(rows, clients.map(|client| [client, "2", limit]));
        }
        let table = envoy.policy.run("usage --rule api.month").ok();
        assert!(table.starts_with("USED ") && table.ends_with("\n6 clients\n"), "{table}");
    }
}

#[test]
fn a_clients_own_overage_header_cannot_lead_a_policy_to_miss_its_route() {
    let policy = "policies: [{ id: api, match: { route: main }, rules: [{ segment: [], limit: 1, overage: 1, period: 1h }] }]";
    let builder = EnvoyBuilder::new(policy).edit(|bootstrap| {
        let marked = json!([{ "name": "x-ratelimit-overage", "present_match": true }]);
        manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"] = json!([
            { "name": "cheap", "match": { "prefix": "/", "headers": marked }, "direct_response": { "status": 202 } },
            { "name": "main", "match": { "prefix": "/" }, "direct_response": { "status": 200 } },
        ]);
    });
    let envoy = builder.start();
    assert_eq!(envoy.with_header("X-RateLimit-Overage: x").status, 400);
    assert_eq!([(); 3].map(|()| envoy.get("/").status), [200, 202, 429]);
}
