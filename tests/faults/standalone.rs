//! One Redis fails in each way that it can.

use crate::support::audit::{LIMIT, RULES};
use crate::support::*;
use crate::{admitted, assert_recovers, used};

/// Only what `fail` does may fail, so the timeout is one that a busy machine keeps.
const SETTINGS: &str = "timeout: 1s";

fn survives(
    (cause, advice): (&str, &str),
    exceptions: Exceptions,
    fail: impl FnOnce(&mut Redis),
    mend: impl FnOnce(&mut Redis),
) {
    let mut redis = Redis::with("--appendonly yes");
    let envoy = EnvoyBuilder::new(&(redis.section(SETTINGS) + RULES)).workers(2).start();
    assert_eq!([("spent", 20), ("half", 12)].map(|(it, n)| admitted(&envoy, it, n)), [20, 12]);
    let load = Load::on(&envoy);
    fail(&mut redis);
    eventually("the memory store counts", || envoy.decisions("local_allowed") > 200);
    assert!(envoy.errors(cause) > 0);
    assert_eq!(envoy.metric(&["slidegate_degraded"]), 1);
    envoy.await_log(advice);
    assert_eq!(["spent", "half", "new"].map(|it| admitted(&envoy, it, 30)), [0, 8, LIMIT]);
    mend(&mut redis);
    assert_recovers(&envoy, "strict");
    load.audit(&envoy, [&redis], exceptions);
}

const UNREACHABLE: (&str, &str) = ("unreachable", "check that Redis is up");

#[test]
fn killed_and_restarted() {
    survives(UNREACHABLE, Exceptions::BROKEN_CONNECTIONS, |it| it.process.kill(), Redis::restart);
}

#[test]
fn frozen_until_envoy_closes_the_connection() {
    let thaw = |redis: &mut Redis| {
        sleep(5000);
        redis.process.signal("CONT");
    };
    // Only what was out when Redis froze: nothing is sent after a late call.
    let exceptions = Exceptions { lost_replies: audit::IN_FLIGHT, ..Exceptions::OUTAGE };
    survives(UNREACHABLE, exceptions, |it| it.process.signal("STOP"), thaw);
}

#[test]
fn frozen_for_a_moment_so_that_every_late_charge_is_settled() {
    let redis = Redis::start();
    let envoy = EnvoyBuilder::new(&(redis.section(SETTINGS) + RULES)).workers(2).start();
    let load = Load::on(&envoy);
    for _ in 0..2 {
        let denied = envoy.decisions("error_denied");
        redis.process.signal("STOP");
        eventually("on_error decides", || envoy.decisions("error_denied") > denied);
        redis.process.signal("CONT");
        assert_recovers(&envoy, "strict");
    }
    load.audit(&envoy, [&redis], Exceptions::OUTAGE);
}

#[test]
fn out_of_memory() {
    survives(
        ("out_of_memory", "raise maxmemory"),
        Exceptions::OUTAGE,
        |it| it.run("CONFIG SET maxmemory 1"),
        |it| it.run("CONFIG SET maxmemory 0"),
    );
}

#[test]
fn read_only() {
    // Nothing listens there, so the replica keeps its own data.
    let demote = |redis: &mut Redis| redis.run(&format!("REPLICAOF 127.0.0.1 {}", free_port()));
    survives(
        ("read_only", "point redis.servers at the primary"),
        Exceptions::OUTAGE,
        demote,
        |it| it.run("REPLICAOF NO ONE"),
    );
}

#[test]
fn given_a_wrong_password() {
    let redis = Redis::start();
    redis.run("ACL SETUSER limiter on >old-password ~* +@all");
    let file = PolicyFile::new("old-password");
    let settings = format!("{SETTINGS}, username: limiter, password: {{ file: {} }}", file.path());
    let envoy = EnvoyBuilder::new(&(redis.section(&settings) + RULES)).workers(2).start();
    let load = Load::on(&envoy);

    let mut admin = redis.connect();
    let mut run = |words: &str| {
        ::redis::Cmd::new().arg(words.split(' ').collect::<Vec<_>>()).exec(&mut admin).unwrap()
    };
    run("ACL SETUSER default resetpass >admin");
    run("ACL SETUSER limiter resetpass >new-password");
    run("CLIENT KILL USER limiter");
    envoy.await_log("check redis.username and redis.password");
    assert!(envoy.errors("auth") > 0 && !envoy.process.log().contains("old-password"));

    run("ACL SETUSER limiter >old-password");
    assert_recovers(&envoy, "strict");
    run("ACL SETUSER default nopass");
    load.audit(&envoy, [&redis], Exceptions::BROKEN_CONNECTIONS);
}

#[test]
fn a_frozen_redis_costs_one_request_one_timeout_and_its_charge_is_refunded() {
    let with_value =
        RULES.replace("query: user }", "query: user }, limit: { redis_key: limit, cache: 1ms }");
    let rules = with_value.replace("limit: 20", "limit: { from: limit, default: 20 }");
    for rules in [RULES, &rules] {
        let redis = Redis::start();
        let envoy = Envoy::start(&(redis.section("timeout: 2s") + rules));
        assert_eq!(
            [admitted(&envoy, "strict-early", 30), used(&envoy, "strict-early")],
            [LIMIT; 2]
        );
        redis.process.signal("STOP");
        // This one reaches Redis's socket, and runs when Redis wakes.
        let asked = now();
        assert_eq!(envoy.user("strict-late").status, 503);
        assert!((1900..4000).contains(&asked.elapsed().as_millis()), "{:?}", asked.elapsed());
        assert_eq!(flood(&[&envoy], 1, 30, "strict-later"), [(503, 30)].into());
        redis.process.signal("CONT");
        assert_recovers(&envoy, "strict");
        assert_eq!(used(&envoy, "strict-late"), 0);
        assert!(!usage([&redis]).contains_key("strict-later"), "an open breaker asks nothing");
    }
}

#[test]
fn envoy_starts_and_serves_while_redis_is_down_in_every_mode() {
    let (mut single, mut ring, mut cluster) =
        (Redis::start(), [(); 2].map(|()| Redis::start()), Cluster::start());
    let modes: [(_, &mut [Redis]); 3] = [
        (single.section(SETTINGS), std::slice::from_mut(&mut single)),
        (section(ring.iter().map(|it| it.port), &format!("mode: ring, {SETTINGS}")), &mut ring),
        (cluster.section(SETTINGS), &mut cluster.nodes),
    ];
    for (section, nodes) in modes {
        nodes.iter_mut().for_each(|node| node.process.kill());
        let envoy = Envoy::start(&(section + RULES));
        assert_eq!((admitted(&envoy, "alice", 30), envoy.user("strict").status), (LIMIT, 503));
        nodes.iter_mut().for_each(Redis::restart);
        let is_usable = |node: &Redis| {
            node.try_run::<String>("CLUSTER INFO").map_or(true, |it| it.contains("state:ok"))
        };
        eventually("Redis is usable", || nodes.iter().all(is_usable));
        assert_recovers(&envoy, "strict");
        let envoy = envoy.await_redis();
        assert_eq!([admitted(&envoy, "bob", 30), used(&envoy, "bob")], [LIMIT; 2]);
        eventually("Redis has what the fallback admitted", || used(&envoy, "alice") == LIMIT);
    }
}
