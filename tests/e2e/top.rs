//! `slidegate top`, against the keys that the filter wrote.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;
use crate::{per_user, rules, start};

fn rows(report: &Value, list: &str, fields: &[&str]) -> Vec<Value> {
    let row = |it: &Value| fields.iter().map(|field| it[field].clone()).collect();
    report[list].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn the_fullest_counters_by_each_clients_own_limit_and_the_bans_in_every_mode() {
    let policy = "attributes: { user: { header: x-user-id }, tier: { redis_hash: tiers, field_from: user } }
policies:
  - id: api
    rules: [{ segment: [user], limit: { by: tier, cases: { pro: 100 }, default: 4 }, period: 1d, ban: 1h }]";
    for store in [Store::standalone(), Store::cluster(), Store::ring()] {
        store.nodes.iter().for_each(|node| _ = node.try_run::<u8>("HSET tiers carol pro"));
        let envoy = store.envoy(policy);
        for (user, requests) in [("alice", 5), ("bob", 3), ("carol", 30)] {
            flood(&[&envoy], 1, requests, user);
        }
        flood_each(&[&envoy], 8, 600, |number| format!("x-user-id: user{number}\r\n"));
        store.nodes.iter().for_each(|node| node.run("SCRIPT FLUSH"));
        let changes =
            || Vec::from_iter(store.nodes.iter().map(|it| [it.calls("zadd"), it.calls("set")]));

        let before = changes();
        let report = envoy.policy.run("top --rows 4 --json").json();
        assert_eq!(
            rows(&report, "counters", &["client", "used", "limit", "limit_is_known"]),
            [
                json!(["user=alice", 4, 4, true]),
                json!(["user=bob", 3, 4, true]),
                json!(["user=carol", 30, 100, true]),
                json!(["user=user0", 1, 4, true]),
            ]
        );
        assert_eq!(rows(&report, "bans", &["rule", "client"]), [json!(["api.user", "user=alice"])]);
        assert_eq!([&report["total_counters"], &report["total_bans"]], [603, 1]);
        // The counter is full for a day, which is not the ban's length.
        let status = envoy.policy.run("status user=alice --json").json();
        for left in [&report["bans"][0]["ban_seconds"], &status["counters"][0]["ban_seconds"]] {
            assert!((3000..=3600).contains(&left.as_u64().unwrap()), "{left}");
        }
        assert_eq!((changes(), &report["notes"]), (before, &json!([])));
    }
}

#[test]
fn every_algorithm_is_read_and_what_is_no_counter_is_noted() {
    let all = "{ id: sw, segment: [user], limit: 10, period: 1h, prefetch: true },
        { id: fw, segment: [user], limit: 20, calendar: year },
        { id: tb, segment: [user], algorithm: token_bucket, limit: 1, period: 1d, burst: 40 },
        { id: all, segment: [], limit: { by: method, cases: { GET: 9 }, default: unlimited }, period: 1h },
        { id: lb, segment: [user], algorithm: leaky_bucket, limit: 1, period: 1d, queue: 4 },
        { id: if, segment: [user], algorithm: in_flight, limit: 2 }";
    let redis = Redis::start();
    let prefix = "key_prefix: '=a*[b]:'";
    let envoy = Envoy::start(&(redis.section(&format!("{EXACT}, {prefix}")) + &rules(all)));
    let mut open = Client::new(envoy.port);
    open.send("GET /", b"x-user-id: alice\r\nx-delay: 60000\r\n");
    eventually("the request is upstream", || envoy.upstream.arrivals().len() == 1);
    for key in [
        "{bob}:v1:api.fw:fw",
        "{bob}:v1:gone.rule:sw",
        "{bob}:v1:api.all:sw",
        "{bob}:v1:api.tb:sw",
        "{\x1b[2J}:v1:api.sw:sw",
    ] {
        redis.run(&format!("SET =a*[b]:{key} junk"));
    }
    redis.run("SET =axb:{eve}:v1:api.sw:sw junk");

    let text = envoy.policy.run("top").ok();
    let table = regex::Regex::new(r"(?m)^(api\S+) +(\S+) +1 +(.+?)  .*  (\S+)$").unwrap();
    assert_eq!(
        table.captures_iter(&text).map(|it| it.extract::<4>().1.join("|")).collect::<Vec<_>>(),
        [
            "api.if|50%|2 in flight|user=alice",
            "api.lb|20%|1 per 1d, queue 4|user=alice",
            "api.all|11%|9 per 1h ?|everybody",
            "api.sw|10%|10 per 1h|user=alice",
            "api.fw|5%|20 per calendar year|user=alice",
            "api.tb|2%|1 per 1d, burst 40|user=alice",
        ],
        "{text}"
    );
    assert_contains(&text, "6 counters in use, and 0 bans\nnote: ? marks");
    assert_contains(&text, "left out 4 keys that no rule of this policy writes");
    assert_contains(&text, "found no counter in 1 key, such as \"=a*[b]:{bob}:v1:api.fw:fw\"");
    let csv = envoy.policy.run("top --rule api.if --csv").ok();
    assert_eq!(csv.lines().count(), 2);
    assert_contains(&csv, "Z,counter,api.if,false,user=alice,1,2,true,");
    assert_contains(&csv, ",'=a*[b]:{alice}:v1:api.if:if\n");
    assert_contains(&envoy.policy.run("top --rule api").error(), "no such rule");
}

#[test]
fn a_client_stays_text_and_its_words_pick_the_same_counter_in_a_shell() {
    let (_redis, envoy) = start(
        "client_ip: { ipv4_prefix: 24 }
attributes: { user: { query: user, strip_prefix: id- }, key: { query: key, secret: true }, roles: { query: roles, split: ',' } }
policies:
  - { id: a, match: { path: /a }, rules: [{ segment: [user], limit: 9, period: 1h }] }
  - { id: b, match: { path: /b }, rules: [{ segment: [key, roles, ip], limit: 9, period: 1h, on_missing: shared }] }
  - { id: c, match: { path: /c/* }, rules: [{ segment: [path], limit: 9, period: 1h }] }",
    );
    let long = "x".repeat(65);
    let users = [
        "zo%C3%AB",
        "%3Dcmd()%3B%3D1%2B1",
        "%1B%5D0%3Bx%07%C2%9B2J",
        "%E2%80%AEa%0D%0Ab",
        "%FF'%22%5C",
        "%24(id)+%60id%60",
        &long,
        // Each of these is close to being read as the one before it.
        &format!("sha256:{}", &hex::encode(<sha2::Sha256 as sha2::Digest>::digest(&long))[..32]),
        "a",
        "a%00b",
        "id-id-a",
        "",
    ];
    users.iter().for_each(|user| _ = envoy.get(&format!("/a?user={user}")));
    let lists = ["b,a%2B".to_owned(), String::new(), format!("{long},y"), format!("{long}%2By")];
    lists.iter().for_each(|roles| _ = envoy.get(&format!("/b?key=s3cret&roles={roles}")));
    let paths = ["/c/a", "/c/%2561"];
    paths.iter().for_each(|path| _ = envoy.get(path));

    let report = envoy.policy.run("top --json").json();
    let counters = report["counters"].as_array().unwrap();
    assert_eq!(counters.len(), users.len() + lists.len() + paths.len());
    for counter in counters {
        let line = format!("\"$0\" status \"$1\" --json {}", counter["client"].as_str().unwrap());
        let mut shell = Command::new("sh");
        let status = Output::of(shell.args([
            "-c",
            &line,
            env!("CARGO_BIN_EXE_slidegate"),
            envoy.policy.path(),
        ]))
        .json();
        assert!(
            rows(&status, "counters", &["key", "used"]).contains(&json!([counter["key"], 1])),
            "{line}: {status}"
        );
    }
    for flag in ["--rows=20", "--json", "--csv"] {
        let shown = envoy.policy.run(&format!("top {flag}")).ok();
        assert!(shown.chars().all(|it| matches!(it, ' '..='~' | '\n' | 'ë')), "{shown}");
        assert!(
            shown.contains("user=zoë") && !shown.contains("s3cret") && !shown.contains(';'),
            "{shown}"
        );
    }
    let csv = envoy.policy.run("top --csv").ok();
    for record in csv::Reader::from_reader(csv.as_bytes()).records() {
        assert!(record.unwrap().iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
    }
}

#[test]
fn where_a_key_does_not_tell_the_limit_the_clients_that_may_be_refused_come_first() {
    let policy = "attributes: { user: { header: x-user-id }, tier: { header: x-tier }, own: { header: x-own } }
policies:
  - id: api
    rules: [{ segment: [user], period: 1h, limit: { from: own, default: { by: tier, cases: { pro: 50 }, default: 5 } } }]";
    let (_redis, envoy) = start(policy);
    for (user, header, requests) in
        [("free", "x-tier: free", 9), ("pro", "x-tier: pro", 20), ("own", "x-own: 999", 60)]
    {
        flood_each(&[&envoy], 1, requests, |_| format!("x-user-id: {user}\r\n{header}\r\n"));
    }
    assert_eq!(
        rows(
            &envoy.policy.run("top --json").json(),
            "counters",
            &["client", "limit", "percent", "limit_is_known"]
        ),
        [
            json!(["user=free", 5, 100, false]),
            json!(["user=own", null, null, false]),
            json!(["user=pro", 50, 40, false])
        ]
    );

    let now_secret = read(envoy.policy.path()).replace("x-user-id", "x-user-id, secret: true");
    assert_eq!(PolicyFile::new(now_secret).run("top --json").json()["counters"], json!([]));
}

#[test]
fn a_scan_keeps_to_its_rate_even_over_keys_that_are_not_its_own() {
    let redis = Redis::start();
    redis.run(&format!("MSET{}", (0..1200).map(|it| format!(" cache{it} x")).collect::<String>()));
    let (policy, began) = (PolicyFile::new(redis.section("") + &per_user(1, "1m")), now());
    assert_eq!(policy.run("top --rate 1000").ok(), "0 counters in use, and 0 bans\n");
    assert!(
        began.elapsed().as_millis() >= 1000 && redis.calls("scan") >= 6 && redis.calls("keys") == 0
    );
}

#[test]
fn a_slot_that_is_moving_is_still_read() {
    let cluster = Cluster::start();
    let envoy = Envoy::start(&(cluster.section(EXACT) + &per_user(5, "1h"))).await_redis();
    let user = cluster.user_on(1);
    envoy.user(&user);
    cluster.move_slot(cluster.slot(&user), 1, 2, || {
        assert_eq!(envoy.policy.run("top --json").json()["counters"][0]["used"], 1);
    });
}

#[test]
fn watch_goes_on_through_an_outage_and_clears_only_a_terminal() {
    let (mut redis, envoy) = start(&per_user(5, "1h"));
    envoy.user("alice");
    let top = Process::start(&mut envoy.policy.command("top --watch --json"));
    let screen = Process::start(&mut on_terminal(&["top", envoy.policy.path(), "--watch"]));
    eventually("both show a scan", || {
        [&top, &screen].iter().all(|it| it.log().contains("user=alice"))
    });
    redis.process.kill();
    eventually("the outage shows", || top.log().contains("error: "));
    redis.restart();
    eventually("Redis is back", || envoy.user("bob").status == 200);
    eventually("both show the new client", || {
        [&top, &screen].iter().all(|it| it.log().contains("user=bob"))
    });
    let first: Value = serde_json::from_str(top.log().lines().next().unwrap()).unwrap();
    assert_eq!(first["total_counters"], 1);
    assert!(screen.log().contains("\x1b[2J") && !top.log().contains('\x1b'));
}
