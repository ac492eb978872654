//! A Redis Cluster loses a node, or moves slots.

use crate::support::*;
use crate::{RULES, assert_recovers, assert_shared_counting_resumes, used};

#[test]
fn a_primary_is_killed_and_its_replica_promoted() {
    let mut cluster = Cluster::start();
    cluster.add_replica_of(1);
    let alice = cluster.user_on(1);
    let envoy = EnvoyBuilder::new(&(cluster.section("timeout: 500ms") + RULES))
        .workers(2)
        .start()
        .await_redis();
    assert_shared_counting_resumes(&envoy, &alice);
    let load = Load::on(&envoy);
    cluster.nodes[1].process.kill();
    eventually("the replica is promoted", || {
        cluster.nodes[3].get::<String>("INFO").contains("role:master")
    });
    assert_recovers(&envoy, &alice);
    assert!(used(&envoy, &alice) >= 2, "the replica had the count");
    assert!(envoy.decisions("local_allowed") > 0);
    load.finish(&[200]);
}

#[test]
fn one_frozen_node_does_not_take_the_others_off_redis() {
    let cluster = Cluster::start();
    let (healthy, stranded) = (cluster.user_on(0), cluster.user_on(2));
    let envoy = Envoy::start(&(cluster.section("timeout: 1s") + RULES)).await_redis();
    let load = Load::on(&envoy);
    cluster.nodes[2].process.signal("STOP");
    let mut client = Client::new(envoy.port);
    (0..200).for_each(|_| assert_eq!(client.user(&healthy).status, 200));
    assert_eq!(used(&envoy, &healthy), 200);

    // Only probes fail from here on: requests for the frozen node no longer wait for it.
    eventually("the memory store counts", || envoy.decisions("local_allowed") > 500);
    let errors = envoy.errors("unreachable");
    (0..200).for_each(|_| assert_eq!(client.user(&stranded).status, 200));
    assert!(envoy.errors("unreachable") - errors < 50);

    cluster.nodes[2].process.signal("CONT");
    eventually("the node serves", || {
        cluster.nodes[2].get::<String>("CLUSTER INFO").contains("state:ok")
    });
    assert_recovers(&envoy, &stranded);
    load.finish(&[200]);
}

#[test]
fn a_slot_migration_admits_nothing_over_the_limit() {
    let cluster = Cluster::start();
    let alice = cluster.user_on(0);
    let policy = cluster.section("timeout: 1s")
        + "attributes: { user: { header: x-user-id } }
policies:
  - id: api
    rules: [{ id: a, segment: [user], limit: 500, period: 1h }, { id: b, segment: [user], limit: 900, period: 2h }]";
    let envoys = [(); 2].map(|()| Envoy::start(&policy).await_redis());
    let load = Load::on(&envoys[0]);
    let mut total = Tally::new();
    let mut burst = |requests| {
        for (status, count) in flood(&envoys.each_ref(), 40, requests, &alice) {
            *total.entry(status).or_default() += count;
        }
    };
    burst(40);
    cluster.move_slot(cluster.slot(&alice), 0, 1, || burst(40));
    cluster.move_slot(cluster.slot(&alice), 1, 2, || burst(40));
    burst(1000);
    assert_eq!(total[&200], 500, "{total:?}");
    assert_eq!(total[&503], 80, "while the two keys are on different nodes");
    assert!(envoys[0].errors("slot_moving") > 0);
    assert_eq!(cluster.nodes[2].get::<Vec<String>>(&format!("KEYS *{{{alice}}}*")).len(), 2);
    load.finish(&[200, 429]);
}
