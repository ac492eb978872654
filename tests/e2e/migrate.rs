//! `slidegate migrate` after a change of policy. `tests/compatibility` kills it, in every mode.

use serde_json::{Value, json};

use crate::rules;
use crate::support::*;

/// Each allows 10 at once, and gives no permit back while a test runs.
const ALGORITHMS: [(&str, &str); 5] = [
    ("sliding", "limit: 10, period: 1d"),
    ("fixed", "algorithm: fixed_window, limit: 10, period: 1d"),
    ("calendar", "limit: 10, calendar: year"),
    ("token", "algorithm: token_bucket, limit: 1, period: 1d, burst: 10"),
    ("leaky", "algorithm: leaky_bucket, limit: 1, period: 1d, queue: 9"),
];

fn status(file: &PolicyFile, user: &str, field: &str) -> Vec<Value> {
    let status = file.run(&format!("status user={user} --json")).json();
    status["counters"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

/// Every key but that of the Envoys' heartbeats.
fn counters(redis: &Redis) -> Vec<String> {
    redis.keys().into_iter().filter(|key| key.contains('{')).collect()
}

/// Stores MessagePack integers for a day, as the filter does.
fn store(redis: &Redis, key: &str, numbers: &[u64]) {
    let numbers = Vec::from_iter(numbers.iter().map(u64::to_string)).join(",");
    let script = format!("redis.call('SET',KEYS[1],cmsgpack.pack({numbers}),'PX',86400000)");
    redis.run(&format!("EVAL {script} 1 {key}"));
}

fn stored(redis: &Redis, key: &str) -> Vec<u64> {
    redis.get(&format!("EVAL return{{cmsgpack.unpack(redis.call('GET',KEYS[1]))}} 1 {key}"))
}

/// A fixed window that has 7 for the next hour.
fn store_window(redis: &Redis, tag: &str, rule: &str) {
    let now = unix_millis();
    store(redis, &format!("ratelimit:{{{tag}}}:v1:{rule}:fw"), &[now, now + 3_600_000, 7]);
}

#[test]
fn what_was_used_stays_used_from_any_algorithm_to_any_other() {
    let pairs = || ALGORITHMS.into_iter().flat_map(|old| ALGORITHMS.map(|new| (old, new)));
    let redis = Redis::start();
    let [old, new] = [true, false].map(|is_old| {
        let policies = pairs().map(|((from, old), (to, new))| {
            let rule = if is_old { old } else { new };
            format!(
                "  - {{ id: {from}-{to}, match: {{ path: /{from}-{to} }}, \
                 rules: [{{ segment: [user], cost: {{ from: cost }}, {rule} }}] }}\n"
            )
        });
        let attributes =
            "attributes: { user: { query: user }, cost: { query: cost } }\npolicies:\n";
        Envoy::start(&(redis.section(EXACT) + attributes + &policies.collect::<String>()))
    });
    let spend = |envoy: &Envoy, user: &str, cost: u64| {
        let path = |((from, _), (to, _))| format!("/{from}-{to}?user={user}&cost={cost}");
        Vec::from_iter(pairs().map(|pair| envoy.get(&path(pair))))
    };
    spend(&old, "alice", 7);
    // Bob has gone on under the new policy.
    spend(&old, "bob", 4);
    spend(&new, "bob", 3);

    // Fixed and calendar windows have one kind of key.
    let (moved, before) = (2 * (25 - 5 - 2), counters(&redis));
    assert_eq!(new.policy.run("migrate --dry-run --json").json()["counters"], moved);
    assert_contains(
        &new.policy.run("top").ok(),
        &format!("`slidegate migrate` moves {moved} keys"),
    );
    assert_eq!(counters(&redis), before);
    assert_eq!(new.policy.run("migrate").ok(), format!("moved {moved} counters and 0 bans\n"));
    assert_eq!(new.policy.run("migrate").ok(), "moved 0 counters and 0 bans\n");
    assert_eq!(counters(&redis).len(), 2 * 25);

    assert_eq!(status(&new.policy, "alice", "used"), [7; 25]);
    // A leaky bucket that kept its key took no more while it had a backlog.
    let mut expected = [7; 25];
    expected[24] = 4;
    assert_eq!(status(&new.policy, "bob", "used"), expected);
    for (refusal, ((from, _), (to, _))) in spend(&new, "alice", 4).iter().zip(pairs()) {
        assert_eq!(refusal.status, 429, "{from} to {to}");
        // A window on the calendar can be about to end.
        let wait = refusal.number("retry-after");
        assert!(wait > 86_000 || to == "calendar", "{from} to {to}: {wait}");
    }
    assert!(counters(&redis).iter().all(|key| redis.get::<i64>(&format!("PTTL {key}")) > 0));
}

#[test]
fn a_new_prefix_and_new_names_keep_counts_and_bans_at_each_clients_own_rate() {
    let (redis, envoy) = crate::start(&rules(
        "{ segment: [user], limit: 100, calendar: year },
         { id: login, segment: [user], limit: 2, period: 1h, ban: 1d },
         { id: gone, segment: [ip], limit: 100, period: 1h }",
    ));
    assert_eq!(envoy.statuses("alice"), [200, 200, 429]);
    envoy.user("bob");
    redis.run("HSET tiers bob pro");
    redis.run("SET other:{alice}:v1:api.user:fw theirs");
    redis.run("SET ratelimit:{carol}:v1:api.user:fw junk");
    let new = PolicyFile::new(
        redis.section("key_prefix: 'v2*:'")
            + "attributes: { account: { header: x-user-id }, tier: { redis_hash: tiers, field_from: account } }
policies:
  - id: plan
    rules:
      - { id: year, segment: [account], limit: 100, calendar: year }
      - { id: hour, segment: [account], algorithm: token_bucket, period: 1h, ban: 1d, burst: 9,
          limit: { by: tier, cases: { pro: 2 }, default: 1 } }",
    );
    let migrate = format!("migrate --from {}", envoy.policy.path());
    assert_eq!(
        new.run(&migrate).ok(),
        "api.login is now plan.hour\napi.user is now plan.year\nmoved 4 counters and 1 ban\n\
         note: left 1 key of api.gone: no rule takes over from there; for a renamed one, give --rule OLD=NEW\n\
         note: left 1 key of api.user: what is stored there is no counter\n"
    );
    assert_eq!(new.run(&format!("{migrate} --json")).json()["counters"], 0);
    for (user, used, limit) in [("alice", 2, 1), ("bob", 1, 2)] {
        let status = new.run(&format!("status account={user} --json")).json();
        let [year, hour] = [0, 1].map(|rule| &status["counters"][rule]);
        assert_eq!([&year["used"], &hour["used"]], [used, used]);
        assert_eq!(hour["ban_seconds"].as_u64() > Some(86_000), user == "alice");
        assert_eq!(stored(&redis, hour["key"].as_str().unwrap())[3], limit);
    }
    let mut left = counters(&redis);
    left.retain(|key| !key.starts_with("v2*:"));
    assert_eq!(
        left,
        [
            "other:{alice}:v1:api.user:fw",
            "ratelimit:{127.0.0.1}:v1:api.gone:sw",
            "ratelimit:{carol}:v1:api.user:fw"
        ]
    );
}

#[test]
fn what_cannot_be_mapped_is_refused_before_anything_moves() {
    let redis = Redis::start();
    let file = |list: &str| PolicyFile::new(redis.section("") + &rules(list));
    let rule = |id: &str, segment: &str, period: &str| {
        format!(
            "{{ id: {id}, segment: [{segment}], algorithm: fixed_window, limit: 9, period: {period} }}, "
        )
    };
    let old = file(&(rule("old", "user", "1h") + &rule("kept", "user", "1s")));
    let others =
        rule("kept", "user", "1s") + &rule("net", "ip", "1h") + &rule("both", "user, ip", "1h");
    let slots = "{ id: slots, segment: [user], algorithm: in_flight, limit: 9 }";
    let new = file(&(others + &rule("day", "user", "1d") + &rule("week", "user", "7d") + slots));
    store_window(&redis, "alice", "api.old");
    let (from, before) = (format!("--from {}", old.path()), counters(&redis));
    for (words, expected) in [
        (&*from, "--rule api.old=api.day, --rule api.old=api.week, or --rule api.old= to leave"),
        ("--rule api.old", "expected OLD=NEW"),
        ("--rule api.old=api.month", "has no rule \"api.month\""),
        (&format!("{from} --rule api.odd=api.day"), "of --from has no rule \"api.odd\""),
        ("--rule api.kept=api.day", "still has a rule \"api.kept\""),
        ("--rule api.old=api.day --rule api.old=api.week", "is given twice"),
        (&format!("{from} --rule api.old=api.net"), "the segment was [user] and is [ip]"),
        (&format!("{from} --rule api.old=api.slots"), "only one of them counts requests in flight"),
        ("--rule api.old=api.net", "keys of another segment"),
        ("--rule api.old=api.both", "keys of another segment"),
        ("--rule api.old=api.slots", "keys of another kind of limit"),
        ("--rule api.ip=api.day", "by its name, \"api.ip\" has another segment"),
        ("--rule api.all=api.day", "by its name, \"api.all\" has another segment"),
    ] {
        assert_contains(&new.run(&format!("migrate {words}")).error(), expected);
    }
    let secret = PolicyFile::new(read(old.path()).replace("x-user-id", "x-user-id, secret: true"));
    let revealed = old.run(&format!("migrate --from {}", secret.path())).error();
    assert_contains(&revealed, "`user` is no longer a secret");
    let left = new.run(&format!("migrate {from} --rule api.old=")).ok();
    assert_eq!((&*left, counters(&redis)), ("moved 0 counters and 0 bans\n", before));

    assert_contains(&new.run("migrate --rule api.old=api.week").ok(), "moved 1 counter and 0 bans");
    assert_eq!(counters(&redis), ["ratelimit:{alice}:v1:api.week:fw"]);
    assert_contains(
        &new.run("migrate --rule api.old=api.week").ok(),
        "no key of a rule \"api.old\"",
    );
}

#[test]
fn a_long_window_is_never_ended_early_and_its_inner_ones_move_with_it() {
    const HOUR: u64 = 3_600_000;
    let redis = Redis::start();
    let policy = rules("{ segment: [user], algorithm: fixed_window, limit: 999, period: 1h }");
    let (shown, now) = (PolicyFile::new(redis.section("") + &policy), unix_millis());
    let hidden =
        PolicyFile::new(read(shown.path()).replace("x-user-id", "x-user-id, secret: true"));
    let old = |user: &str| format!("ratelimit:{{{user}}}:v1:api.user:fw");
    let new = |user: &str| status(&hidden, user, "key")[0].as_str().unwrap().to_owned();
    let [long, short, later] = [(2 * HOUR, 24 * HOUR), (2000, HOUR), (1000, HOUR)]
        .map(|(age, length)| move |used| [now - age, now - age + length, used]);

    store(&redis, &old("alone"), &long(80));
    store(&redis, &(old("alone") + ":inner"), &short(3));
    store(&redis, &old("both"), &long(80));
    store(&redis, &(old("both") + ":inner"), &short(3));
    store(&redis, &new("both"), &later(5));
    store(&redis, &old("short"), &short(3));
    store(&redis, &new("short"), &long(80));
    store(&redis, &old("equal"), &short(3));
    store(&redis, &new("equal"), &later(5));
    store(&redis, &(old("orphan") + ":inner"), &short(3));
    redis.run("ZADD ratelimit:envoys 1 one");
    let top = shown.run("top --json").json();
    assert_eq!(top["notes"], json!([]), "{top}");

    assert_eq!(hidden.run("migrate --dry-run").ok(), "would move 4 counters and 0 bans\n");
    assert_eq!(hidden.run("migrate").ok(), "moved 4 counters and 0 bans\n");
    for (user, outer, inner) in
        [("alone", long(80), short(3)), ("both", long(85), later(8)), ("short", long(83), short(3))]
    {
        assert_eq!(stored(&redis, &new(user)), outer, "{user}");
        assert_eq!(stored(&redis, &(new(user) + ":inner")), inner, "{user}");
    }
    assert!(redis.keys().iter().all(|key| key.contains("{#")));
    assert_eq!(redis.get::<u64>("ZCARD ratelimit:envoys"), 1);
    assert_eq!(stored(&redis, &new("equal")), later(8));
    hidden.run("reset user=both").ok();
    assert_eq!(redis.keys().len(), 5);
}
