//! Slots in flight, through long streams, reloads and the death of an Envoy.

use crate::discovery::{Discovery, await_version};
use crate::support::*;
use crate::used;

const EXPIRE_AFTER: u64 = 3000;

fn policy(redis: &Redis) -> String {
    redis.section(EXACT)
        + &format!(
            "attributes: {{ user: {{ header: x-user-id }} }}
policies:
  - {{ id: api, rules: [{{ segment: [user], on_missing: skip, algorithm: in_flight, limit: 10, expire_after: {EXPIRE_AFTER}ms }}] }}\n"
        )
}

#[test]
fn streams_that_last_ten_times_the_expiry_keep_their_slots_through_reloads() {
    let (redis, upstream) = (Redis::start(), OpenStreams::start());
    let both = [(); 2].map(|()| {
        Discovery::of_filter_on(Host::tested(), &policy(&redis), |it| upstream.behind(it))
    });
    let ports = both.each_ref().map(|(_, envoy)| envoy.port);
    let long = [Ending::Streamed, Ending::WebSocket, Ending::HangUp];
    let long = long.map(|ending| ports.map(|port| hold(port, ending, 600_000)));
    eventually("the long streams are open", || upstream.open() == 6);

    OpenStreams::crowd(&ports, || {
        for version in 1..=5 {
            both.iter().for_each(|(discovery, _)| discovery.publish(version, |it| it));
            sleep(2 * EXPIRE_AFTER);
            both.iter().for_each(|(_, envoy)| await_version(envoy, version));
        }
    });
    eventually("only the long streams are left", || {
        used(&both[0].1, "alice") == 6 && upstream.open() == 6
    });
    assert!(upstream.most() == 10 && upstream.has_seen_each(20), "{}", upstream.most());

    drop(long);
    eventually("no stream is left", || {
        both.iter().all(|(_, it)| it.metric(&["slidegate_in_flight{"]) == 0)
    });
    within(2, "no slot is left, sooner than it would lapse", || redis.keys().is_empty());
    assert!(both.iter().all(|(_, it)| it.metric(&["slidegate_unsettled_charges_total"]) == 0));
}

#[test]
fn a_killed_envoys_slots_are_free_within_the_expiry_and_the_others_stay_taken() {
    let (redis, upstream) = (Redis::start(), OpenStreams::start());
    let builder = || EnvoyBuilder::new(&policy(&redis)).edit(|it| upstream.behind(it));
    let (survivor, victim) = (builder().start(), builder());
    let mut process = Process::listening(&mut victim.command(), victim.port);
    let open = |port, count| Vec::from_iter((0..count).map(|_| hold(port, Ending::WebSocket, 0)));
    let (kept, _lost) = (open(survivor.port, 3), open(victim.port, 7));
    eventually("all slots are taken", || upstream.open() == 10);
    sleep(EXPIRE_AFTER + 500);
    assert_eq!(survivor.user("alice").status, 429);

    process.kill();
    sleep(EXPIRE_AFTER);
    assert_eq!(used(&survivor, "alice"), 3);
    let more = open(survivor.port, 20);
    eventually("the rest are refused", || survivor.decisions("refused") == 1 + 13);
    eventually("seven take their places", || upstream.open() == 10);
    drop((kept, more));
    eventually("no slot is left", || redis.keys().is_empty());
    assert_eq!(upstream.most(), 10);
}
