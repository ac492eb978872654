//! Which server `mode: failover` picks, and what it says when there is none. `tests/faults` has the
//! failovers themselves.

use crate::per_user;
use crate::support::*;

fn policy(ports: impl IntoIterator<Item = u16>, settings: &str) -> String {
    section(ports, &format!("mode: failover, {EXACT}, {settings}")) + &per_user(2, "1h")
}

#[test]
fn the_primary_decides_wherever_it_is_in_the_list() {
    let replicas = Replicas::start(|_| String::new());
    let ports = [free_port()].into_iter().chain(replicas.nodes.iter().rev().map(|it| it.port));
    let policy = policy(ports, "");
    for policy in [policy.clone(), policy.replace("127.0.0.1", "redis://localhost")] {
        let envoy = Envoy::start(&policy).await_primaries(1);
        assert_eq!(envoy.statuses("alice"), [200, 200, 429]);
        assert_eq!(envoy.policy.run("reset user=alice").ok(), "cleared api.user: 2 used\n");
        assert_eq!(envoy.metric(&["slidegate_redis_errors_total"]), 0);
    }
}

#[test]
fn of_two_primaries_envoy_and_the_commands_use_only_the_first() {
    let servers = [(); 2].map(|()| Redis::start());
    let envoy = Envoy::start(&policy(servers.iter().map(|it| it.port), "")).await_primaries(2);
    flood_each(&[&envoy], 4, 40, |number| format!("x-user-id: user{number}\r\n"));
    assert_eq!(servers.each_ref().map(|it| it.keys().len()), [40, 0]);
    assert_eq!(envoy.policy.run("top --json").json()["total_counters"], 40);
}

#[test]
fn without_a_primary_the_log_leads_to_a_command_that_says_what_each_server_lacks() {
    let replicas = Replicas::start(|_| String::new());
    let (sentinel, locked) = (replicas.sentinel(""), Redis::with("--requirepass s3cret"));
    let fenced = Redis::with("--min-replicas-to-write 1");
    let ports = [replicas.nodes[1].port, sentinel.port, locked.port, fenced.port, free_port()];
    let envoy = EnvoyBuilder::new(&policy(ports, "password: { env: SECRET }").replace("20s", "1s"))
        .variable("SECRET", "s3cret")
        .start();
    assert_eq!(envoy.user("alice").status, 503);
    envoy.await_log("`slidegate top` says why no server passes as the primary");

    let top = || Output::of(envoy.policy.command("top").env("SECRET", "s3cret"));
    let (error, user) = (top().error(), documented_user("slidegate-probe"));
    let expected = ["is a replica", "is a Sentinel", &user, "NOREPLICAS", "cannot connect"];
    assert_eq!(error.lines().count(), 1 + expected.len(), "{error}");
    error.lines().skip(1).zip(expected).for_each(|(line, part)| assert_contains(line, part));

    locked.run(&user);
    eventually("the primary is found", || envoy.user("alice").status == 200);
    assert_contains(&top().ok(), "user=alice");
}

#[test]
fn a_url_can_name_a_user_without_a_password() {
    let redis = Redis::start();
    redis.run(&documented_user("limiter").replace(">PASSWORD", "nopass"));
    redis.run("ACL SETUSER default off");
    let url = format!("redis://limiter@127.0.0.1:{}/0", redis.port);
    let envoy =
        Envoy::start(&(format!("redis: {{ servers: '{url}', {EXACT} }}\n") + &per_user(1, "1h")));
    assert_eq!(envoy.statuses("alice"), [200, 429]);
    assert_eq!(envoy.policy.run("status user=alice --json").json()["counters"][0]["used"], 1);
}
