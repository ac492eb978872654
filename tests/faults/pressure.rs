//! More clients and more waiting requests than fit.

use crate::RULES;
use crate::support::*;

#[test]
fn a_million_clients_and_then_more_leave_envoys_memory_flat() {
    // Each client adds a cached lookup, and a counter in the memory store or a remembered refusal.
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
    let answer_at_once = |bootstrap: &mut serde_json::Value| {
        let route =
            serde_json::json!({ "match": { "prefix": "/" }, "direct_response": { "status": 200 } });
        manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"][0] = route;
    };
    let envoy = EnvoyBuilder::new(&policy).edit(answer_at_once).start();
    let resident_after = |wave: usize, clients: usize| {
        // Every fourth cost cannot fit. A second request would not do, as a full store may forget.
        let headers =
            |number| format!("x-user-id: {wave}-{number}\r\nx-cost: {}\r\n", 1 + number % 4);
        let tally = flood_each(&[&envoy], 128, clients, headers);
        assert_eq!(tally, [(200, clients / 4 * 3), (429, clients / 4)].into());
        envoy.process.resident_kib()
    };
    let (million, more) = (resident_after(1, 1_000_000), resident_after(2, 300_000));
    println!(
        "Envoy's resident memory: {million} KiB after a million clients, {more} KiB after 300,000 more"
    );
    assert!(more < million + 2048, "from {million} KiB to {more} KiB");
}

#[test]
fn twenty_thousand_requests_can_wait_and_on_error_decides_the_rest() {
    let redis = Redis::start();
    let envoy = Envoy::start(
        &(redis.section("timeout: 60s, on_error: deny") + &RULES.replace("1000000", "100")),
    );
    redis.process.signal("STOP");
    // HTTP/2 carries them on few connections, where a socket for each would pass the usual ulimit.
    let mut h2load = program("H2LOAD", "h2load");
    h2load.args([
        "-n",
        "21000",
        "-c",
        "210",
        "-m",
        "100",
        &format!("http://127.0.0.1:{}/", envoy.port),
    ]);
    let mut h2load = Process::start(&mut h2load);
    eventually("the excess is denied", || envoy.decisions("error_denied") == 1000);
    envoy.await_log("too many requests are waiting");
    redis.process.signal("CONT");
    eventually("all are answered", || !h2load.is_running());
    assert_contains(&h2load.log(), "100 2xx, 0 3xx, 19900 4xx, 1000 5xx");
}
