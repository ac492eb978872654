//! A Redis Cluster loses a node, or moves slots.

use crate::support::audit::{IN_FLIGHT, LIMIT, RULES};
use crate::support::*;
use crate::{admitted, assert_recovers, used};

#[test]
fn a_primary_is_killed_and_its_replica_promoted() {
    let mut cluster = Cluster::start();
    cluster.add_replica_of(1);
    let alice = cluster.name_on("strict", 1);
    let envoy = EnvoyBuilder::new(&(cluster.section("timeout: 1s") + RULES)).workers(2).start();
    assert_eq!(admitted(&envoy, &alice, 12), 12);
    let load = Load::on(&envoy);
    cluster.nodes[1].process.kill();
    eventually("the replica is promoted", || {
        cluster.nodes[3].get::<String>("INFO").contains("role:master")
    });
    assert_recovers(&envoy, &alice);
    assert_eq!(admitted(&envoy, &alice, 30), LIMIT - 13, "the replica had the count");
    assert!(envoy.decisions("local_allowed") > 0);
    // The replica may lack the last charges.
    let exceptions = Exceptions { lost_counts: IN_FLIGHT, ..Exceptions::BROKEN_CONNECTIONS };
    load.audit(&envoy, [0, 2, 3].map(|it| &cluster.nodes[it]), exceptions);
}

#[test]
fn one_frozen_node_does_not_take_the_others_off_redis() {
    let cluster = Cluster::start();
    let (healthy, stranded) = (cluster.name_on("strict", 0), cluster.user_on(2));
    let envoy = Envoy::start(&(cluster.section("timeout: 1s") + RULES));
    assert_eq!(admitted(&envoy, &stranded, 12), 12);
    let load = Load::on(&envoy);
    cluster.nodes[2].process.signal("STOP");
    assert_eq!([admitted(&envoy, &healthy, 200), usage([&cluster.nodes[0]])[&healthy]], [LIMIT; 2]);

    // Only probes fail from here on: requests for the frozen node no longer wait for it.
    eventually("the memory store counts", || envoy.decisions("local_allowed") > 200);
    let errors = envoy.errors("unreachable");
    assert_eq!(admitted(&envoy, &stranded, 200), LIMIT - 12);
    assert!(envoy.errors("unreachable") - errors < 50);

    cluster.nodes[2].process.signal("CONT");
    eventually("the node serves", || {
        cluster.nodes[2].get::<String>("CLUSTER INFO").contains("state:ok")
    });
    assert_recovers(&envoy, &cluster.name_on("strict", 2));
    // A node that wakes may refuse the refunds too, until it has found the others again.
    load.audit(
        &envoy,
        &cluster.nodes,
        Exceptions { lost_replies: IN_FLIGHT, ..Exceptions::OUTAGE },
    );
}

#[test]
fn requests_that_arrive_together_with_work_for_a_frozen_node_do_not_wait_for_it() {
    let cluster = Cluster::with(|_| "--cluster-node-timeout 60000".to_owned());
    let frozen = cluster.name_on("tier", 2);
    let shadow = "  - { id: trial, shadow: true, rules: [{ segment: [group, tier], limit: 9, period: 1h }, { segment: [group], limit: 99, period: 1h, refund_on: 2xx }] }";
    let attributes = format!(
        "query: user }}, group: {{ query: group }}, tier: {{ redis_key: {frozen}, cache: 1ms }}"
    );
    let policy =
        cluster.section("timeout: 50s") + &RULES.replace("query: user }", &attributes) + shadow;
    let envoy = Envoy::start(&policy);
    let (healthy, stranded) = (cluster.name_on("strict", 0), cluster.name_on("strict", 2));
    assert_eq!(admitted(&envoy, &stranded, 12), 12);

    let mut clients = [envoy.port; 60].map(Client::new);
    cluster.nodes[2].process.signal("STOP");
    envoy.process.signal("STOP");
    for (client, user) in clients.iter_mut().zip([&stranded, &healthy].into_iter().cycle()) {
        client.send(&format!("GET /?user={user}&group={frozen}"), b"");
    }
    envoy.process.signal("CONT");
    let mut admitted_of = |first| {
        clients
            .iter_mut()
            .skip(first)
            .step_by(2)
            .filter_map(|it| (it.receive().status == 200).then_some(()))
            .count()
    };
    assert_eq!(admitted_of(1), 20);
    assert_eq!(envoy.metric(&["slidegate_redis_errors_total"]), 0, "the others are still waiting");
    cluster.nodes[2].process.signal("CONT");
    assert_eq!(admitted_of(0), 8);
    assert_eq!([&healthy, &stranded].map(|it| usage(&cluster.nodes)[it]), [LIMIT; 2]);
}

#[test]
fn a_shadows_refund_to_a_frozen_node_holds_no_request() {
    let cluster = Cluster::with(|_| "--cluster-node-timeout 60000".to_owned());
    let shadow = "  - { id: trial, shadow: true, match: { path: /trial }, rules: [{ segment: [user], limit: 9, period: 1h, refund_on: 2xx }] }";
    let envoy = Envoy::start(&(cluster.section("timeout: 50s") + RULES + shadow));
    let (healthy, stranded) = (cluster.name_on("strict", 0), cluster.name_on("strict", 2));
    let mut clients = [envoy.port; 30].map(Client::new);
    clients.iter_mut().for_each(|client| _ = client.user("opens-a-connection"));
    let mut slow = Client::new(envoy.port);
    slow.send("GET /trial", format!("x-user-id: {stranded}\r\nx-delay: 2000\r\n").as_bytes());
    eventually("the shadow has charged", || envoy.decisions("shadow_allowed") == 1);

    // The response, and so the refund, comes in the same turn as the requests.
    cluster.nodes[2].process.signal("STOP");
    envoy.process.signal("STOP");
    sleep(2000);
    clients.iter_mut().for_each(|client| client.send_as(&healthy));
    envoy.process.signal("CONT");
    let statuses = clients.map(|mut client| client.receive().status);
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 20);
    assert_eq!(envoy.metric(&["slidegate_redis_errors_total"]), 0, "the refund is still out");
    cluster.nodes[2].process.signal("CONT");
    eventually("the refund is made", || usage(&cluster.nodes)[&stranded] == 1);
    assert_eq!((slow.receive().status, usage(&cluster.nodes)[&healthy]), (200, LIMIT));
}

#[test]
fn a_slot_map_that_cannot_be_read_is_reported_and_limits_still_hold() {
    let cluster = Cluster::start();
    let envoy = Envoy::start(&(cluster.section(EXACT) + RULES)).await_redis();
    // Envoy keeps the map that it has, and the filter has yet to read one.
    cluster.nodes.iter().for_each(|node| node.run("ACL SETUSER default -cluster|slots"));
    let load = Load::on(&envoy);
    envoy.await_log("grant the ACL user +cluster|slots");
    assert!(envoy.errors("slot_map") > 0);
    load.audit(&envoy, &cluster.nodes, Exceptions::default());
}

#[test]
fn a_slot_migration_admits_nothing_over_the_limit() {
    let cluster = Cluster::start();
    let alice = cluster.user_on(0);
    let policy = cluster.section("timeout: 1s")
        + &RULES.replace("except: { user: 'strict*' }", "match: { user: 'lenient*' }")
        + "  - id: moving
    match: { user: 'user*' }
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
    assert_eq!(used(&envoys[0], &alice), 2 * 500);
    load.audit(&envoys[0], &cluster.nodes, Exceptions::default());
}
