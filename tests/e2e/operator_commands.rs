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
        "cleared api.user\nskipped api.key: needs key=VALUE; \
         api.all: is shared by many clients, and is cleared only with --rule\n"
    );
    sleep(1000);
    assert_eq!(request(), 200);
    assert_eq!(envoy.user("bob").remaining(), 0);
    assert_eq!(envoy.policy.run("reset --rule api.all").ok(), "cleared api.all\n");
    assert_eq!((redis.calls("keys"), redis.calls("scan")), (scans, 0));
}

#[test]
fn a_bad_lookup_gives_the_default_and_an_empty_value_the_anonymous_counter() {
    let (redis, envoy) = start(POLICY);
    redis.run("SET tiers not-a-hash");
    assert_eq!(envoy.policy.run("status user=bob --json").json()["counters"][0]["limit"], 2);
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
        assert_contains(&envoy.policy.run(&format!("reset key={digest}")).ok(), "cleared api.key");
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
