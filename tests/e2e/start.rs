//! What `run` asks Redis before it starts Envoy.

use crate::rules;
use crate::support::*;

const PASSWORD: &str = "correct-horse";
const RULES: &str = "{ id: a, segment: [user], limit: 2, period: 1h, ban: 1h },
    { id: b, segment: [ip], limit: { from: plan, default: 9 }, calendar: day }";

fn policy(section: &str) -> String {
    let lookup = "attributes: { plan: { redis_hash: plans, field_from: ip },";
    section.to_owned() + &rules(RULES).replace("attributes: {", lookup)
}

/// With `true` in Envoy's place, so it succeeds if Envoy would have been started.
fn start(section: &str) -> Output {
    let file = PolicyFile::new(policy(section));
    Output::of(file.command("run --upstream 127.0.0.1:1 --envoy true").env("SECRET", PASSWORD))
}

#[track_caller]
fn assert_stops(section: &str, cause: &str) {
    let error = start(section).error();
    assert_contains(&error, cause);
    assert!(!error.contains(PASSWORD));
}

#[test]
fn run_stops_when_redis_rejects_the_password_or_the_acl_and_writes_nothing() {
    let redis = Redis::with("--requirepass other");
    assert_stops(&redis.section("password: { env: SECRET }"), "rejects the login: \"WRONGPASS");
    assert_stops(&redis.section(""), "rejects the login: \"NOAUTH");

    let section = redis.section("username: limiter, password: { env: SECRET }");
    let user = documented_user("limiter").replace("PASSWORD", PASSWORD) + " %R~plans";
    for (change, cause) in [
        ("-eval", "forbids scripts"),
        ("-evalsha", "forbids EVALSHA"),
        ("-zrem -time", "forbids TIME, ZREM on keys such as \"ratelimit:{CLIENT}:v1:api.a:sw\""),
        ("resetkeys ~ratelimit:*", "forbids HGET on keys such as \"plans\""),
        ("resetkeys ~plans %R~ratelimit:*", "ratelimit:{CLIENT}:v1:api.a:ban"),
    ] {
        redis.run(&format!("{user} {change}"));
        assert_stops(&section, cause);
    }
    redis.run(&user);
    assert_stops(&section.replace("username", "key_prefix: x, username"), "\"x{CLIENT}");
    let failover = section.replace("username", "mode: failover, username");
    assert_stops(&failover, "ACL SETUSER slidegate-probe");
    redis.run(&documented_user("slidegate-probe"));
    start(&failover).ok();
    start(&section).ok();
    assert_eq!(redis.keys(), [""; 0]);
}

#[test]
fn run_stops_when_the_mode_does_not_fit() {
    assert_stops(&Redis::start().section("mode: cluster"), "it is no Cluster");
    let cluster = Cluster::start();
    start(&cluster.section("")).ok();
    for forbids_slots in [false, true] {
        if forbids_slots {
            cluster.nodes[0].run("ACL SETUSER default -cluster");
            assert_stops(&cluster.section(""), "forbids CLUSTER SLOTS");
        }
        for mode in ["standalone", "failover", "ring"] {
            let section = cluster.nodes[0].section(&format!("mode: {mode}"));
            assert_stops(&section, "set `redis.mode: cluster`");
        }
    }
}

#[test]
fn run_starts_when_redis_is_full_a_replica_frozen_or_down() {
    let mut redis = Redis::with("--maxmemory 1 --replica-serve-stale-data no");
    let section = redis.section(EXACT);
    start(&section).ok();
    redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    start(&section).ok();
    redis.process.signal("STOP");
    start(&section).ok();
    redis.process.kill();
    let down = start(&section);
    assert_contains(&down.stderr, "Envoy starts all the same");
    down.ok();
}

#[test]
fn a_password_files_newline_is_left_out_unless_redis_wants_it() {
    let (redis, file) = (
        Redis::with(&format!("--requirepass {PASSWORD}")),
        PolicyFile::new(format!("{PASSWORD}\r\n")),
    );
    let section = redis.section(&format!("{EXACT}, password: {{ file: {} }}", file.path()));
    let envoy = EnvoyBuilder::new(&policy(&section)).run("--watch");
    assert_eq!(envoy.statuses("alice"), [200, 200, 429]);
    assert_eq!(envoy.policy.run("status user=alice --json").json()["counters"][0]["used"], 2);
    let dump = Client::new(envoy.admin_port).request("GET /config_dump", b"").body;
    let arguments =
        std::fs::read_to_string(format!("/proc/{}/cmdline", envoy.process.id())).unwrap();
    assert!(![dump, arguments, envoy.process.log()].concat().contains(PASSWORD));
    let rendered = envoy.policy.run("render --for snippets");
    assert_contains(&rendered.stderr, "the file ends with a newline");

    redis.run(&format!("CONFIG SET requirepass {PASSWORD}\r\n"));
    let envoy = EnvoyBuilder::new(&policy(&section)).run("");
    assert_eq!(envoy.statuses("bob"), [200, 200, 429]);
    envoy.policy.run("status user=bob").ok();
}
