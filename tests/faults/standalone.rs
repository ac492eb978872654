//! One Redis fails in each way that it can.

use crate::support::*;
use crate::{LIMIT, RULES, assert_recovers, used};

fn survives(
    cause: &str,
    advice: &str,
    fail: impl FnOnce(&mut Redis),
    mend: impl FnOnce(&mut Redis),
) {
    let mut redis = Redis::start();
    let envoy = EnvoyBuilder::new(&(redis.section("timeout: 500ms") + RULES)).workers(2).start();
    let load = Load::on(&envoy);
    fail(&mut redis);
    eventually("the memory store counts", || envoy.decisions("local_allowed") > 500);
    assert!(envoy.errors(cause) > 0);
    assert_eq!(envoy.metric(&["slidegate_degraded"]), 1);
    envoy.await_log(advice);
    assert_eq!([(); 2].map(|()| envoy.user("newcomer").remaining()), [LIMIT - 1, LIMIT - 2]);
    mend(&mut redis);
    assert_recovers(&envoy, "alice");
    load.finish(&[200]);
}

#[test]
fn killed_and_restarted() {
    survives("unreachable", "check that Redis is up", |redis| redis.process.kill(), Redis::restart);
}

#[test]
fn frozen() {
    survives(
        "unreachable",
        "check that Redis is up",
        |it| it.process.signal("STOP"),
        |it| it.process.signal("CONT"),
    );
}

#[test]
fn out_of_memory() {
    survives(
        "out_of_memory",
        "raise maxmemory",
        |it| it.run("CONFIG SET maxmemory 1"),
        |it| it.run("CONFIG SET maxmemory 0"),
    );
}

#[test]
fn read_only() {
    let primary = Redis::start();
    let demote = |redis: &mut Redis| redis.run(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    survives("read_only", "point redis.servers at the primary", demote, |it| {
        it.run("REPLICAOF NO ONE")
    });
}

#[test]
fn given_a_wrong_password() {
    let redis = Redis::start();
    redis.run("ACL SETUSER limiter on >old-password ~* +@all");
    let file = PolicyFile::new("old-password");
    let settings =
        format!("timeout: 500ms, username: limiter, password: {{ file: {} }}", file.path());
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
    assert_recovers(&envoy, "alice");
    load.finish(&[200]);
}

#[test]
fn an_open_breaker_asks_nothing_and_a_call_that_may_have_run_is_never_sent_again() {
    let redis = Redis::start();
    let envoy = Envoy::start(&(redis.section("timeout: 1s, on_error: deny") + RULES));
    eventually("the script is loaded", || envoy.user("bob").status == 200);
    let calls = redis.calls("evalsha");
    redis.process.signal("STOP");
    // This one reaches Redis's socket, and runs when Redis wakes.
    assert_eq!(envoy.user("alice").status, 503);
    assert_eq!(envoy.statuses("carol"), [503; 30]);
    redis.process.signal("CONT");
    assert_recovers(&envoy, "bob");
    assert_eq!(used(&envoy, "alice"), 1);
    assert!(used(&envoy, "carol") <= 2, "the third failure opens the breaker");
    assert!(redis.calls("evalsha") - calls < 10);
}

#[test]
fn envoy_starts_and_serves_while_redis_is_down_in_every_mode() {
    let (mut single, mut ring, mut cluster) =
        (Redis::start(), [(); 2].map(|()| Redis::start()), Cluster::start());
    let modes: [(_, &mut [Redis]); 3] = [
        (single.section("timeout: 500ms"), std::slice::from_mut(&mut single)),
        (section(ring.iter().map(|it| it.port), "mode: ring, timeout: 500ms"), &mut ring),
        (cluster.section("timeout: 500ms"), &mut cluster.nodes),
    ];
    for (section, nodes) in modes {
        nodes.iter_mut().for_each(|node| node.process.kill());
        let envoy = Envoy::start(&(section + RULES));
        assert_eq!(envoy.user("alice").remaining(), LIMIT - 1);
        nodes.iter_mut().for_each(Redis::restart);
        let is_usable = |node: &Redis| {
            node.try_run::<String>("CLUSTER INFO").map_or(true, |it| it.contains("state:ok"))
        };
        eventually("Redis is usable", || nodes.iter().all(is_usable));
        assert_recovers(&envoy, "alice");
    }
}
