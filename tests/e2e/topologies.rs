//! Redis Cluster and rings.

use crate::support::*;
use crate::{per_user, rules};

/// Alice is bound by her own limit, and the others by the IP's, then by everybody's.
fn assert_exact_across_nodes(redis_section: &str, alice: &str) {
    let policy = redis_section.to_owned()
        + &rules(
            "{ segment: [user], limit: 300, period: 1h }, { segment: [ip], limit: 1000, period: 1h },
             { segment: [], limit: 5000, algorithm: fixed_window, period: 1h }",
        );
    let [one, other] =
        [(); 2].map(|()| EnvoyBuilder::new(&policy).workers(2).start().await_redis());
    let used = |user: &str| {
        let status = one.policy.run(&format!("status user={user} ip=127.0.0.1 --json")).json();
        [0, 1, 2].map(|rule| status["counters"][rule]["used"].as_u64().unwrap())
    };
    assert_eq!(flood(&[&one, &other], 100, 4000, alice), [(200, 300), (429, 3700)].into());
    eventually("the refusals are refunded", || used(alice) == [300, 300, 300]);

    let tally = flood_each(&[&one, &other], 100, 3000, |number| {
        format!("x-user-id: other{}\r\n", number % 10)
    });
    assert_eq!(tally, [(200, 700), (429, 2300)].into());
    eventually("those too", || {
        (0..10).map(|it| used(&format!("other{it}"))[0]).sum::<u64>() == 700
    });
    assert_eq!(used(alice), [300, 1000, 1000]);

    one.policy.run(&format!("reset user={alice} ip=127.0.0.1")).ok();
    assert_eq!(used(alice), [0, 0, 1000]);
}

#[test]
fn two_envoys_on_a_cluster_admit_exactly_the_limit_and_leave_no_charge() {
    let cluster = Cluster::start();
    let alice = cluster.user_on((cluster.first_owner("127.0.0.1") + 1) % 3);
    assert_exact_across_nodes(&cluster.section(EXACT), &alice);
    assert!(cluster.nodes.iter().all(|node| node.calls("evalsha") > 0));
}

#[test]
fn two_envoys_on_a_ring_admit_exactly_the_limit_and_leave_no_charge() {
    let ring = [(); 3].map(|()| Redis::start());
    assert_exact_across_nodes(
        &section(ring.iter().map(|it| it.port), &format!("mode: ring, {EXACT}")),
        "alice",
    );
    assert!(ring.iter().filter(|node| node.calls("evalsha") > 0).count() > 1);
}

#[test]
fn servers_can_have_names_in_every_mode() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    for section in [
        redis.section(EXACT),
        redis.section(&format!("mode: ring, {EXACT}")),
        cluster.section(EXACT),
    ] {
        let envoy = Envoy::start(&(section.replace("127.0.0.1", "localhost") + &per_user(9, "1h")))
            .await_redis();
        assert_eq!(envoy.user("alice").status, 200, "{section}");
    }
}

#[test]
fn a_cluster_under_the_wrong_mode_says_so() {
    let cluster = Cluster::start();
    let rules =
        rules("{ segment: [user], limit: 9, period: 1h }, { segment: [ip], limit: 9, period: 1h }");
    for (document, error) in [(rules, "CROSSSLOT"), (per_user(9, "1h"), "MOVED")] {
        let envoy = Envoy::start(
            &(cluster.nodes[cluster.first_owner("127.0.0.1")].section(EXACT) + &document),
        );
        assert_eq!(
            envoy.user(&cluster.user_on((cluster.first_owner("127.0.0.1") + 1) % 3)).status,
            503
        );
        envoy.await_log(error);
        envoy.await_log("set `redis.mode: cluster`");
    }
}

/// As behind the proxy of a sharded service: one address, and one hash slot for each script.
#[test]
fn the_advice_for_crossslot_leads_to_a_mode_that_works() {
    let redis = Redis::with(&format!("--cluster-enabled yes --cluster-port {}", free_port()));
    redis.run("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("it serves", || redis.get::<String>("CLUSTER INFO").contains("cluster_state:ok"));
    redis.run("ACL SETUSER default -cluster");
    let rules = crate::rules(
        "{ segment: [user], limit: 1, period: 1h }, { segment: [ip], limit: 9, period: 1h }",
    );
    let envoy = Envoy::start(&(redis.section(EXACT) + &rules));
    assert_eq!(envoy.user("alice").status, 503);
    envoy.await_log("CROSSSLOT");
    envoy.await_log("or `ring` with the one address");

    let envoy = Envoy::start(&(redis.section(&format!("mode: ring, {EXACT}")) + &rules));
    assert_eq!(envoy.statuses("alice"), [200, 429]);
    assert_eq!(envoy.policy.run("top --json").json()["total_counters"], 2);
}

#[test]
fn a_command_that_the_server_forbids_is_not_taken_for_an_old_version() {
    let redis = Redis::with("--rename-command TIME hidden");
    let envoy = Envoy::start(&(redis.section(EXACT) + &crate::per_user(1, "1h")));
    assert_eq!((envoy.user("alice").status, envoy.errors("permission")), (503, 1));
    envoy.await_log("docs/redis.md, or if the provider forbids it");
}
