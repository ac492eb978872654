//! More clients and more waiting requests than fit.

use crate::support::audit::{LIMIT, RULES};
use crate::support::*;
use crate::used;

#[test]
fn more_clients_than_any_cap_allows_leave_envoys_memory_flat() {
    // Each client adds a cached lookup, and a counter in the memory store and the backlog, or a refusal.
    let redis = Redis::with("--maxmemory 1");
    let policy = redis.section("timeout: 5s")
        + "memory: { size: 8MiB }
attributes:
  user: { header: x-user-id }
  cost: { header: x-cost }
  tier: { redis_hash: tiers, field_from: user, cache: 1h }
policies:
  - id: api
    rules:
      - segment: [user]
        limit: { by: tier, cases: { pro: 9 }, default: 3 }
        cost: { from: cost, default: 1 }
        period: 1h";
    let envoy = EnvoyBuilder::new(&policy).edit(answer_in_envoy).start();
    let memory_after = |wave: usize, clients: usize| {
        // Every fourth cost cannot fit. A second request would not do, as a full store may forget.
        let headers =
            |number| format!("x-user-id: {wave}-{number}\r\nx-cost: {}\r\n", 1 + number % 4);
        let tally = flood_each(&[&envoy], 128, clients, headers);
        assert_eq!(tally, [(200, clients / 4 * 3), (429, clients / 4)].into());
        envoy.memory_kib()
    };
    let (full, more) = (memory_after(1, 560_000), memory_after(2, 200_000));
    println!("Envoy's memory: {full} KiB with every cap reached, and then {more} KiB");
    assert!(more < full + 2048, "from {full} KiB to {more} KiB");
    assert_eq!([redis.keys().len() as u64, envoy.decisions("local_allowed")], [0, 570_000]);
    // The backlog has 400,000, and a portion more while that is being tried.
    let lost = envoy.metric(&["slidegate_lost_extra_charges_total"]);
    assert!((169_800..=170_000).contains(&lost), "{lost}");
}

#[test]
fn twenty_thousand_requests_can_wait_and_the_rest_get_503_even_under_allow() {
    let redis = Redis::start();
    let envoy = Envoy::start(&(redis.section("timeout: 60s, on_error: allow") + RULES));
    redis.process.signal("STOP");
    // HTTP/2 carries them on few connections, where a socket for each would pass the usual ulimit.
    let burst = Burst::start(&envoy, 210, 100, &["/?user=alice".to_owned()]);
    eventually("the excess is denied", || envoy.decisions("error_denied") == 1000);
    envoy.await_log("too many requests are waiting");
    redis.process.signal("CONT");
    assert_eq!((burst.finish(), used(&envoy, "alice")), ([20, 19_980, 1000], LIMIT));
}

#[test]
fn uploads_that_a_leaky_bucket_holds_take_little_memory() {
    let redis = Redis::start();
    let rules = RULES.replace(
        "limit: 20, period: 1h",
        "algorithm: leaky_bucket, limit: 1, period: 1s, queue: 40",
    );
    let envoy = Envoy::start(&(redis.section(EXACT) + &rules));
    let (before, body) = (envoy.process.resident_kib(), PolicyFile::new(vec![b'x'; 50 << 20]));
    let mut h2load = program("H2LOAD", "h2load");
    h2load.args([
        "-n60",
        "-c60",
        "-d",
        body.path(),
        &format!("http://127.0.0.1:{}/?user=alice", envoy.port),
    ]);
    let _uploads = Process::start(&mut h2load);
    envoy.await_requests(60);
    eventually("the first uploads are through", || envoy.upstream.arrivals().len() >= 3);
    let grown = envoy.process.resident_kib().saturating_sub(before);
    assert!(grown < 64 << 10, "by {grown} KiB");
    // The queue, the one whose turn it is, and those whose turns came while the rest arrived.
    let queued = 60 - envoy.decisions("refused");
    assert!((41..45).contains(&queued), "{queued}");
    let waiting = used(&envoy, "alice");
    assert!((waiting + envoy.decisions("allowed")).abs_diff(queued) <= 2, "{waiting}");
}
