//! `top` and `usage` on a large Redis.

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
fn a_million_keys_take_no_more_memory_than_fifty_thousand() {
    let redis = Redis::start();
    let policy = PolicyFile::new(
        redis.section("")
            + "attributes: { user: { header: u } }
policies: [{ id: api, rules: [{ segment: [user], algorithm: fixed_window, limit: 1000, period: 1h }] }]",
    );
    let run = |words: &str| {
        let (mut scan, mut peak) =
            (Process::start(&mut policy.command(&format!("{words} --rate 100000000"))), 0);
        within(900, "the scan ends", || {
            peak = scan.peak_resident_kib().unwrap_or(peak);
            !scan.is_running()
        });
        (scan.log(), peak)
    };
    let peaks_kib = |counters: u32| {
        let ((report, of_top), (csv, of_usage)) =
            (run("top --json"), run("usage --rule api.user --csv"));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        assert_eq!(
            (&report["total_counters"], &report["counters"][0]["client"]),
            (&counters.into(), &"user=user7".into())
        );
        let used =
            csv.lines().skip(1).map(|row| row.split(',').nth(1).unwrap().parse::<u32>().unwrap());
        let expected = (0..counters).map(|user| if user == 7 { 1000 } else { 1 + user % 999 });
        assert_eq!((csv.lines().count() as u32 - 1, used.sum::<u32>()), (counters, expected.sum()));
        [of_top, of_usage]
    };
    fill(&redis, 0..50_000);
    let few = peaks_kib(50_000);
    fill(&redis, 50_000..1_000_000);
    let many = peaks_kib(1_000_000);
    println!("peak KiB of top and usage: {few:?} for 50,000 keys, and {many:?} for 1,000,000");
    // Two bytes for each key would pass this.
    assert!((0..2).all(|it| many[it] < few[it] + 1850), "{few:?} KiB, then {many:?} KiB");
}
