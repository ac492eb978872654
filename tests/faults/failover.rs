//! `mode: failover`: the primary dies, freezes or is switched by hand.

use crate::admitted;
use crate::support::audit::{IN_FLIGHT, LIMIT, RULES};
use crate::support::*;

const PASSWORD: &str = "correct-horse";
/// What `docs/redis.md` gives to keep a restarted primary from being used.
const FENCE: &str = "--min-replicas-to-write 1";
/// What a replica may not have had yet, and the calls that were cut off.
const FAILOVER: Exceptions =
    Exceptions { lost_counts: 2 * IN_FLIGHT, ..Exceptions::BROKEN_CONNECTIONS };

/// With a client that has used 12 of its limit, on every server.
fn start(replicas: &Replicas, section: &str) -> Envoy {
    let envoy = EnvoyBuilder::new(&(section.to_owned() + RULES))
        .variable("SECRET", PASSWORD)
        .workers(2)
        .start()
        .await_primaries(1);
    assert_eq!(admitted(&envoy, "strict-early", 12), 12);
    eventually("the count is replicated", || {
        replicas.nodes.iter().all(|it| usage([it]).get("strict-early") == Some(&12))
    });
    envoy
}

fn plain_section(replicas: &Replicas) -> String {
    section(replicas.nodes.iter().map(|it| it.port), "mode: failover, timeout: 2s")
}

/// Returns the node that was promoted.
fn assert_follows_promotion(replicas: &Replicas, envoy: &Envoy, candidates: &[usize]) -> usize {
    let promoted = || candidates.iter().copied().find(|node| replicas.is_primary(*node));
    eventually("a replica is promoted", || promoted().is_some());
    let (primary, promotion) = (promoted().unwrap(), now());
    let node = &replicas.nodes[primary];
    // The load has new users all the time, and only Redis admits the strict ones.
    let known = || node.try_run::<Vec<String>>("KEYS *strict*").unwrap_or_default().len();
    let mut before = 0;
    eventually("the new primary answers", || {
        before = known();
        before > 0
    });
    eventually("shared counting is back", || known() > before);
    let took = promotion.elapsed();
    println!("shared counting was back {took:?} after the promotion");
    assert!(took.as_secs() < 3, "{took:?}");
    eventually("every worker follows", || {
        (0..8).all(|it| envoy.user(&format!("strict-next{it}")).status != 503)
    });
    primary
}

fn assert_count_is_kept_and_commands_find_it(envoy: &Envoy) {
    let run = |words| Output::of(envoy.policy.command(words).env("SECRET", PASSWORD));
    assert_eq!(admitted(envoy, "strict-early", 30), LIMIT - 12);
    assert_eq!(run("status user=strict-early --json").json()["counters"][0]["used"], LIMIT);
    assert_contains(&run("top --rows 100000 --rule strict.user").ok(), "user=strict-early\n");
    assert_contains(&run("reset user=strict-early").ok(), "cleared strict.user");
    within(5, "the reset shows", || envoy.user("strict-early").status == 200);
}

fn survives_a_dead_primary_and_its_return(mut replicas: Replicas, sentinel: &str, section: &str) {
    let (_sentinel, envoy) = (replicas.sentinel(sentinel), start(&replicas, section));
    let load = Load::on(&envoy);
    replicas.nodes[0].process.kill();
    let primary = assert_follows_promotion(&replicas, &envoy, &[1, 2]);

    // It is first in the list, and calls itself a primary until Sentinel tells it otherwise.
    replicas.nodes[0].restart();
    assert!(replicas.is_primary(0));
    let failed = envoy.decisions("error_denied");
    assert_count_is_kept_and_commands_find_it(&envoy);
    eventually("Sentinel demotes the old primary", || replicas.is_replica(0));
    let scripts: String = replicas.nodes[0].get("INFO commandstats");
    assert!(!scripts.contains("cmdstat_eval"), "the old primary was used: {scripts}");
    assert_eq!(envoy.decisions("error_denied"), failed);
    load.audit(&envoy, [&replicas.nodes[primary]], FAILOVER);
}

#[test]
fn sentinel_replaces_a_dead_primary_which_then_returns() {
    let replicas = Replicas::start(|_| FENCE.to_owned());
    let section = plain_section(&replicas);
    survives_a_dead_primary_and_its_return(replicas, "", &section);
}

#[test]
fn the_same_with_acl_users_and_tls() {
    let (certificates, ports) = (Certificates::new(), [(); 3].map(|()| free_port()));
    let users = ["limiter", "slidegate-probe"].map(documented_user).join(" ");
    let users = users.replace("ACL SETUSER", "--user").replace("PASSWORD", PASSWORD);
    let replicas = Replicas::start(|node| {
        let tls = certificates.redis_arguments(ports[node]);
        format!("{FENCE} {tls} {users} --requirepass root --masterauth root")
    });
    let section = format!(
        "redis: {{ mode: failover, timeout: 2s, servers: {:?}, password: {{ env: SECRET }}, {} }}\n",
        ports.map(|port| format!("rediss://limiter@127.0.0.1:{port}")),
        certificates.policy_setting()
    );
    survives_a_dead_primary_and_its_return(replicas, "sentinel auth-pass limits root", &section);
}

#[test]
fn a_primary_that_goes_silent_is_left_for_its_successor() {
    let replicas = Replicas::start(|_| String::new());
    let (_sentinel, envoy) = (replicas.sentinel(""), start(&replicas, &plain_section(&replicas)));
    let load = Load::on(&envoy);
    replicas.nodes[0].process.signal("STOP");
    let primary = assert_follows_promotion(&replicas, &envoy, &[1, 2]);
    assert_count_is_kept_and_commands_find_it(&envoy);
    load.audit(&envoy, [&replicas.nodes[primary]], FAILOVER);
}

#[test]
fn a_switch_by_hand_loses_no_count() {
    let replicas = Replicas::start(|_| String::new());
    let envoy = start(&replicas, &plain_section(&replicas));
    let load = Load::on(&envoy);
    replicas.nodes[0].run(&format!("FAILOVER TO 127.0.0.1 {}", replicas.nodes[2].port));
    assert_follows_promotion(&replicas, &envoy, &[2]);
    assert_count_is_kept_and_commands_find_it(&envoy);
    load.audit(&envoy, [&replicas.nodes[2]], Exceptions { lost_counts: 0, ..FAILOVER });
}

#[test]
fn a_switch_that_sentinel_is_asked_for_is_followed() {
    let replicas = Replicas::start(|_| FENCE.to_owned());
    let (sentinel, envoy) = (replicas.sentinel(""), start(&replicas, &plain_section(&replicas)));
    sentinel.get::<()>("SENTINEL FAILOVER limits");
    let promoted = || (1..3).find(|node| replicas.is_primary(*node));
    eventually("a replica is promoted", || promoted().is_some());
    // Sentinel leaves the old primary as it is for several seconds. The fence stops it sooner.
    let (primary, promotion, mut users) = (promoted().unwrap(), now(), 0..);
    eventually("the new primary counts", || {
        envoy.user(&format!("strict{}", users.next().unwrap()));
        replicas.nodes[primary]
            .try_run::<String>("INFO commandstats")
            .is_ok_and(|it| it.contains("cmdstat_eval"))
    });
    println!("the new primary counted {:?} after its promotion", promotion.elapsed());
    eventually("Sentinel demotes the old primary", || replicas.is_replica(0));
    assert_count_is_kept_and_commands_find_it(&envoy);
}
