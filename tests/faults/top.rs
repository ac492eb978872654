//! `top` on a large Redis.

use crate::support::*;

/// Fixed windows that are open for an hour, and in which `user7` has used the most.
fn fill(redis: &Redis, users: std::ops::Range<u32>) {
    let script = "local now = redis.call('TIME')[1] * 1000
        for user = ARGV[1] + 0, ARGV[2] - 1 do
          local used = user == 7 and 1000 or 1 + user % 999
          redis.call('SET', 'ratelimit:{user' .. user .. '}:v1:api.user:fw', cmsgpack.pack(now, now + 3600000, used))
        end";
    let mut fill = redis::cmd("EVAL");
    fill.arg(script).arg(0).arg(users.start).arg(users.end).exec(&mut redis.connect()).unwrap();
}

#[test]
fn a_million_keys_take_no_more_memory_than_ten_thousand() {
    let redis = Redis::start();
    let policy = PolicyFile::new(
        redis.section("")
            + "attributes: { user: { header: u } }
policies: [{ id: api, rules: [{ segment: [user], algorithm: fixed_window, limit: 1000, period: 1h }] }]",
    );
    let peak_kib = |counters: u32| {
        let (mut top, mut peak) =
            (Process::start(&mut policy.command("top --json --rate 100000000")), 0);
        within(900, "the scan ends", || {
            peak = top.peak_resident_kib().unwrap_or(peak);
            !top.is_running()
        });
        let report: serde_json::Value = serde_json::from_str(&top.log()).unwrap();
        assert_eq!(
            (&report["total_counters"], &report["counters"][0]["client"]),
            (&counters.into(), &"user=user7".into())
        );
        peak
    };
    fill(&redis, 0..10_000);
    let few = peak_kib(10_000);
    fill(&redis, 10_000..1_000_000);
    let many = peak_kib(1_000_000);
    println!("peak memory: {few} KiB for 10,000 keys, and {many} KiB for 1,000,000");
    // Two bytes for each key would pass this.
    assert!(many < few + 1900, "{few} KiB, then {many} KiB");
}
