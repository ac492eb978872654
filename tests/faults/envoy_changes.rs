//! Envoy's configuration changes, with requests in flight.

use serde_json::json;

use crate::discovery::{Discovery, await_version};
use crate::support::audit::{LIMIT, RULES};
use crate::support::*;
use crate::{admitted, used};

fn survives_replacement(start: impl FnOnce(&str) -> (Discovery, Envoy)) {
    let redis = Redis::start();
    let (discovery, envoy) = start(&(redis.section("timeout: 20s") + RULES));
    let load = Load::on(&envoy);
    for round in 1..=4 {
        redis.process.signal("STOP");
        let (user, mut paused) = (format!("user{round}"), [envoy.port; 50].map(Client::new));
        paused.iter_mut().for_each(|client| client.send_as(&user));
        sleep(100);
        discovery.publish(round, |it| it);
        sleep(500);
        redis.process.signal("CONT");
        let mut statuses = paused.map(|mut client| client.receive().status);
        statuses.sort_unstable();
        assert_eq!(statuses[..], [&[200; 20][..], &[429; 30]].concat());
        await_version(&envoy, round);
        assert_eq!(used(&envoy, &user), LIMIT);
    }
    load.audit(&envoy, [&redis], Exceptions::default());
}

#[test]
fn the_filters_configuration_is_replaced() {
    survives_replacement(Discovery::of_filter);
}

#[test]
fn reloads_of_two_thousand_rules_leave_envoys_memory_flat() {
    let policy = |id| {
        format!(
            "  - {{ id: p{id}, match: {{ path: /{id} }}, rules: [{{ segment: [], limit: 0 }}] }}\n"
        )
    };
    let redis = Redis::start();
    let policies: String = (0..1997).map(policy).collect();
    let (discovery, envoy) = Discovery::of_filter(&(redis.section(EXACT) + RULES + &policies));
    let memory_after = |versions: std::ops::RangeInclusive<u64>| {
        for version in versions {
            discovery.publish(version, |it| it);
            await_version(&envoy, version);
            // Envoy holds the old policy until every worker has the new one. A reload before that
            // would keep three at once, and a VM never gives back the memory for the third.
            eventually("every worker has it", || {
                let reloads = envoy.admin("/stats?filter=slidegate.config_reload$");
                reloads.ends_with(&format!(": {}\n", 1 + version))
            });
        }
        envoy.memory_kib()
    };
    assert_eq!(admitted(&envoy, "alice", 12), 12);
    let (warm, later) = (memory_after(1..=20), memory_after(21..=80));
    println!("Envoy's memory: {warm} KiB after 20 reloads, {later} KiB after 60 more");
    assert!(later < warm + 60 * 100, "from {warm} KiB to {later} KiB");
    assert_eq!([admitted(&envoy, "alice", 30), used(&envoy, "alice")], [LIMIT - 12, LIMIT]);
}

#[test]
fn a_change_of_the_memory_stores_size_keeps_the_counts_and_says_when_it_applies() {
    let (discovery, envoy) = Discovery::of_filter(&("memory: { size: 1MiB }\n".to_owned() + RULES));
    let users: Vec<_> = (0..20).map(|number| format!("user{number}")).collect();
    assert!(users.iter().all(|user| admitted(&envoy, user, 12) == 12));
    discovery.publish(1, |it| it.replace("1MiB", "3MiB"));
    await_version(&envoy, 1);
    assert!(users.iter().all(|user| admitted(&envoy, user, 30) == LIMIT - 12));
    envoy.await_log("memory.size changes when Envoy restarts");
}

#[test]
fn the_listener_is_replaced() {
    survives_replacement(|policy| {
        Discovery::start_on(Host::tested(), policy, "listener.v3.Listener", |bootstrap, source| {
            bootstrap["dynamic_resources"] = json!({ "lds_config": source });
            bootstrap["static_resources"]["listeners"].as_array_mut().unwrap().remove(0)
        })
    });
}

#[test]
fn listeners_are_drained() {
    let redis = Redis::start();
    let envoy = EnvoyBuilder::new(&(redis.section(EXACT) + RULES)).workers(2).start();
    let load = Load::on(&envoy);
    envoy.admin("/drain_listeners?graceful&skip_exit");
    sleep(2000);
    assert_eq!(envoy.user("alice").header("connection"), Some("close"));
    load.audit(&envoy, [&redis], Exceptions::default());
    assert_eq!(envoy.metric(&["slidegate_redis_errors_total"]), 0);
}
