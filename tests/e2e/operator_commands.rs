//! `status`, `reset` and `explain`, against the keys that the filter wrote.

use serde_json::json;

use crate::start;
use crate::support::*;

const POLICY: &str = "attributes:
  user: { header: x-user-id }
  key: { header: authorization, strip_prefix: Bearer, secret: true }
  tier: { redis_hash: tiers, field_from: user }
policies:
  - id: api
    rules:
      - { segment: [user], limit: { by: tier, cases: { pro: 3 }, default: 2 }, period: 1h }
      - { segment: [key], algorithm: token_bucket, limit: 10, period: 1d, on_missing: skip }
      - { segment: [], limit: 50, period: 1h }";

#[test]
fn status_reads_and_reset_clears_one_clients_counters() {
    let (redis, envoy) = start(POLICY);
    let user = "a{b}".repeat(30);
    redis.run(&format!("HSET tiers {user} pro"));
    let header = format!("X-User-Id: {user}");
    let request = || envoy.curl("/", &["-H", &header, "-H", "Authorization: Bearer s3cret"]).status;
    assert_eq!([(); 4].map(|()| request()), [200, 200, 200, 429]);
    envoy.user("bob");

    let stored = || {
        redis.keys().iter().map(|key| redis.get(&format!("DUMP {key}"))).collect::<Vec<Vec<u8>>>()
    };
    let before = stored();
    let status = envoy.policy.run(&format!("status user={user} key=s3cret --json")).json();
    let figures =
        |it: &serde_json::Value| json!([it["rule"], it["limit"], it["used"], it["remaining"]]);
    let found: Vec<_> = status["counters"].as_array().unwrap().iter().map(figures).collect();
    assert_eq!(
        found,
        [json!(["api.user", 3, 3, 0]), json!(["api.key", 10, 3, 7]), json!(["api.all", 50, 4, 46])]
    );
    assert!(
        status["counters"][0]["reset_seconds"].as_u64() > Some(3500)
            && !status.to_string().contains("s3cret")
    );
    assert_eq!(stored(), before, "status writes nothing");

    let scans = redis.calls("keys");
    assert_eq!(request(), 429);
    assert_eq!(
        envoy.policy.run(&format!("reset user={user}")).ok(),
        "cleared api.user: 3 used\nskipped api.key: needs key=VALUE; \
         api.all: is shared by many clients, and is cleared only with --rule\n"
    );
    sleep(1000);
    assert_eq!(request(), 200);
    assert_eq!(envoy.user("bob").remaining(), 0);
    assert_eq!(envoy.policy.run("reset --rule api.all").ok(), "cleared api.all: 6 used\n");
    assert_eq!((redis.calls("keys"), redis.calls("scan")), (scans, 0));
}

#[test]
fn a_bad_lookup_gives_the_default_and_an_empty_value_the_anonymous_counter() {
    let (redis, envoy) = start(POLICY);
    redis.run("SET tiers not-a-hash");
    let status = envoy.policy.run("status user=bob --json").json();
    assert_eq!(status["counters"][0]["limit"], 2);
    assert_eq!(status["bad_values"][0]["problem"], "the key is not a hash");
    envoy.get("/");
    assert_contains(&envoy.policy.run("status user=").ok(), "skipped api.user: needs ip=VALUE");
    assert_eq!(
        envoy.policy.run("status user= ip=::ffff:127.0.0.1 --json").json()["counters"][0]["used"],
        1
    );
}

#[test]
fn explain_names_the_keys_that_the_filter_writes() {
    let (redis, envoy) = start(POLICY);
    let headers = ["-H", "X-User-Id: zoë {1}", "-H", "Authorization: bearer s3cret"];
    envoy.curl("/", &headers);
    let explained = Output::of(envoy.policy.command("explain / --json").args(headers)).json();
    let rules = explained["policies"][0]["rules"].as_array().unwrap();
    let mut keys: Vec<_> = rules.iter().map(|rule| rule["key"].as_str().unwrap()).collect();
    keys.sort();
    assert_eq!(redis.keys(), keys);
}

#[test]
fn status_follows_a_slot_that_is_moving() {
    let cluster = Cluster::start();
    let envoy = Envoy::start(&(cluster.section(EXACT) + &crate::per_user(5, "1h"))).await_redis();
    let user = cluster.user_on(1);
    envoy.user(&user);
    cluster.move_slot(cluster.slot(&user), 1, 2, || {
        assert_eq!(
            envoy.policy.run(&format!("status user={user} --json")).json()["counters"][0]["used"],
            1
        );
    });
}

#[test]
fn a_secret_can_be_given_as_the_log_or_a_key_shows_it_even_if_it_looks_like_that_itself() {
    let (redis, envoy) = start(
        "attributes:
  key: { header: x-key, secret: true }
  org: { redis_hash: orgs, field_from: key }
policies:
  - id: api
    rules:
      - { segment: [key], limit: 2, period: 1h }
      - { segment: [org], limit: 9, period: 1h, on_missing: shared }",
    );
    for (number, secret) in ["s3cret".to_owned(), "0123456789abcdef".repeat(4)].iter().enumerate() {
        let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(secret));
        redis.run(&format!("HSET orgs {digest} org{number}"));
        let request = || envoy.with_header(&format!("X-Key: {secret}")).status;
        assert_eq!([(); 3].map(|()| request()), [200, 200, 429]);
        envoy.await_log(&format!("key=\"{digest}\""));
        envoy.with_header("X-Key: nobodys");

        let used = |given: &str| {
            let status = envoy.policy.run(&format!("status key={given} --json")).json();
            Vec::from_iter(
                status["counters"].as_array().unwrap().iter().map(|it| it["used"].clone()),
            )
        };
        for whole in [secret, &digest, &format!("sha256:{digest}")] {
            assert_eq!(used(whole), [2, 2], "{whole}");
        }
        // A key has only the start of the digest, by which the organisation cannot be found.
        assert_eq!(used(&format!("#{}", &digest[..32])), [2]);

        let reset = |given: &str| envoy.policy.run(&format!("reset {given}"));
        let refusal = || reset(&format!("key={digest}")).error();
        assert_contains(&refusal(), "write key=sha256:VALUE");
        // Another client has that digest as its very token.
        envoy.with_header(&format!("X-Key: {digest}"));
        assert_contains(&refusal(), "could mean two clients");
        assert_contains(&reset(&format!("key%={digest}")).ok(), "cleared api.key: 1 used");
        assert_eq!(used(secret), [2, 2]);
        let given =
            if number == 0 { format!("key=sha256:{digest}") } else { format!("key={secret}") };
        assert_eq!(reset(&given).ok(), "cleared api.key: 2 used\ncleared api.org: 2 used\n");
        assert_eq!(used(secret), [0, 0]);
    }
    let unknown = envoy.policy.run(&format!("status key={}", "a".repeat(32))).ok();
    assert_contains(&unknown, "if it is a digest, write sha256: before it");
}

#[test]
fn status_shows_a_long_wait_in_days_and_the_skipped_rules_in_one_line() {
    let others: String = (0..9)
        .map(|id| format!("{{ id: r{id}, segment: [ip], limit: 9, period: 1s }}, "))
        .collect();
    let (_redis, envoy) =
        start(&crate::rules(&(others + "{ segment: [user], limit: 5, period: 492143 }")));
    envoy.user("alice");
    assert_eq!(
        envoy.policy.run("status user=alice").ok(),
        "RULE      LIMIT          USED  REMAINING  RESET\n\
         api.user  5 per 492143s  1     4          5d 16h\n\
         skipped 9 rules: each needs ip=VALUE\n"
    );
}

#[test]
fn a_ban_is_lifted_without_the_month_and_every_command_reads_a_full_redis() {
    let (redis, envoy) = start(&crate::rules(
        "{ id: month, segment: [user], limit: 100, calendar: month },
         { id: login, segment: [user], limit: 2, period: 1h, ban: 1d }",
    ));
    for user in ["r", "s"] {
        assert_eq!(envoy.statuses(user), [200, 200, 429]);
    }
    redis.run("SCRIPT FLUSH");
    redis.run("CONFIG SET maxmemory 1");
    let run = |words: &str| envoy.policy.run(words);
    let top = run("top --json").json();
    assert_eq!([&top["total_counters"], &top["total_bans"]], [4, 2]);
    assert_eq!(run("migrate --dry-run").ok(), "would move 0 counters and 0 bans\n");

    let lifted = run("reset user=r --bans-only").ok();
    assert_contains(&lifted, "lifted the ban in api.login: banned for ");
    assert_contains(&lifted, "api.login is still full");
    let status = run("status user=r --json").json();
    let [month, login] = [0, 1].map(|rule| &status["counters"][rule]);
    assert_eq!(json!([month["used"], login["used"], login["ban_seconds"]]), json!([2, 2, null]));
    assert_eq!(run("reset user=r").ok(), "cleared api.month: 2 used\ncleared api.login: 2 used\n");

    let reset = run("reset user=s --rule api.login --json").json();
    let login = &reset["counters"][0];
    assert_eq!(json!([login["existed"], login["had_ban"], login["used"]]), json!([true, true, 2]));
    assert!(login["ban_seconds"].as_u64() > Some(86_000));
    assert_eq!(run("status user=s --json").json()["counters"][0]["used"], 2);
}

#[test]
fn status_names_a_value_in_redis_that_gives_the_default() {
    let redis = Redis::start();
    let file = PolicyFile::new(
        redis.section("")
            + "attributes:
  user: { header: x-user-id }
  key: { header: x-api-key }
  own: { redis_hash: own, field_from: user }
  price: { redis_hash: prices, field_from: key }
policies:
  - id: api
    rules:
      - { id: hour, segment: [user], limit: { from: own, default: 5 }, period: 1h, cost: { from: price } }
      - { id: day, segment: [user], limit: { from: own, default: 50 }, period: 1d }",
    );
    redis.run(&format!("HSET own bob 10,000 carol 7 dave {}", "9".repeat(300)));
    redis.run("HSET prices s3cret free");
    let bad = |words: &str| file.run(&format!("status {words} --json")).json()["bad_values"].take();
    let problem = "expected a whole number from 0 to 10^12, or `unlimited`, found `10,000`";
    assert_eq!(
        bad("user=bob"),
        json!([{ "attribute": "own", "key": "own", "field": "bob", "problem": problem }])
    );
    assert_contains(
        &file.run("status user=bob").ok(),
        &format!(
            "own has a bad value for \"bob\" in the hash \"own\", so the default applies: {problem}"
        ),
    );
    assert_eq!(bad("user=carol"), json!([]));
    assert_eq!(bad("user=dave")[0]["problem"], "it is longer than 256 bytes");
    let of_secret = bad("user=carol key=s3cret");
    assert!(of_secret[0]["attribute"] == "price" && !of_secret.to_string().contains("s3cret"));
}
