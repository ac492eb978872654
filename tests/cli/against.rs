//! `slidegate check --against`.

use serde_json::{Value, json};

use crate::support::*;

const OLD: &str = "redis: { servers: [a] }
client_ip: { ipv6_prefix: 64 }
attributes: { user: { header: x-user-id }, team: { header: x-team }, window: { redis_key: window } }
policies: [{ id: api, rules: [{ segment: [user], limit: 9, calendar: month }] }]";

/// The report, whose exit status must agree with it.
#[track_caller]
fn compare(old: &str, new: &str) -> Value {
    let (old, new) = (PolicyFile::new(old), PolicyFile::new(new));
    let output = new.run(&format!("check --json --against {}", old.path()));
    let text = output.stdout.replace(old.path(), "OLD").replace(new.path(), "NEW");
    let report: Value = serde_json::from_str(&text).expect(&output.stderr);
    let is_long = report["afresh"].as_array().unwrap().iter().any(|it| it["is_long"] == true);
    assert_eq!(output.status, Some(is_long.into()), "{}", output.stderr);
    report
}

#[track_caller]
fn edited(text: &str, from: &str, to: &str) -> String {
    assert_contains(text, from);
    text.replace(from, to)
}

#[test]
fn a_change_that_leaves_every_key_starts_nothing_afresh() {
    for (from, to) in [
        ("limit: 9", "limit: 10"),
        ("calendar: month", "calendar: day"),
        ("calendar: month", "algorithm: fixed_window, period: 1m"),
        ("{ segment", "{ id: user, segment"),
        ("month }", "month }, { id: minute, segment: [user], limit: 1, period: 1m }"),
        ("[{ id: api, rules: [{ segment: [user], limit: 9, calendar: month }] }]", "[]"),
        ("id: api,", "id: api, shadow: true, match: { path: /a },"),
        ("x-user-id", "X-User-ID"),
        ("x-user-id", "x-user-id, query: user"),
        ("x-team", "x-other"),
        ("limit: 9", "limit: 9, on_missing: skip"),
        ("[a]", "['redis://A:6379'], timeout: 1s"),
        ("[a]", "[b, a], mode: failover"),
        ("[a]", "[a], mode: ring"),
        ("ipv6_prefix: 64", "trusted_hops: 1"),
    ] {
        let report = compare(OLD, &edited(OLD, from, to));
        assert_eq!((&report["afresh"], &report["migrate"]), (&json!([]), &Value::Null), "{to}");
    }
    let in_path = edited(OLD, "header: x-user-id", "path: '/{user}/*'");
    let renamed = in_path.replace("user", "who").replace("{ segment", "{ id: user, segment");
    assert_eq!(compare(&in_path, &renamed)["afresh"], json!([]));
}

#[test]
fn a_model_from_the_body_keeps_its_counters_as_llm_model_but_not_the_other_way_round() {
    let [field, model] =
        ["body: model", "llm: model"].map(|it| edited(OLD, "header: x-user-id", it));
    assert_eq!(compare(&field, &model)["afresh"], json!([]));
    assert_eq!(compare(&model, &field)["afresh"].as_array().unwrap().len(), 1);
}

#[test]
fn each_cause_is_named_with_the_way_to_keep_the_counts() {
    let plain = Some("");
    for (from, to, cause, keep, flags) in [
        (
            "{ segment",
            "{ id: m, segment",
            "api.m takes its place",
            "give api.m `id: user`",
            Some(" --rule api.user=api.m"),
        ),
        (
            "id: api",
            "id: -v2",
            "-v2.user takes",
            "policy with `id: api`",
            Some(" --rule api.user=-v2.user"),
        ),
        ("[a]", "[a], key_prefix: 'rl:'", "key_prefix", "set key_prefix to \\\"ratelimit:", plain),
        (
            "calendar: month",
            "period: 30d",
            "and is sliding_window",
            "stay with fixed_window",
            plain,
        ),
        ("calendar: month", "algorithm: in_flight", "and is in_flight", "stay with", None),
        ("x-user-id", "x-user-id, secret: true", "has become a secret", "in clear", plain),
        ("x-user-id", "x-account", "read in another way", "as before", None),
        ("x-user-id", "x-user-id, lowercase: true", "read in another way", "as before", None),
        ("segment: [user]", "id: user, segment: [user, team]", "and is [user, team]", "[]", None),
        ("[user]", "[team]", "was [user] and is [team]", "[]", None),
        ("limit: 9", "limit: 9, on_missing: shared", "on_missing", "as it was", None),
        ("ipv6_prefix: 64", "ipv6_prefix: 48", "lacks a value", "ipv6_prefix", None),
        ("[a]", "[b]", "another Redis", "redis.servers", None),
        ("[a]", "[a], mode: cluster", "spread over", "redis.mode", None),
        ("[a]", "[a, b], mode: ring", "spread over", "redis.mode", None),
        ("redis: { servers: [a] }", "", "to Envoy's memory", "`redis`", None),
    ] {
        let report = compare(OLD, &edited(OLD, from, to));
        let [found] = report["afresh"].as_array().unwrap().as_slice() else { panic!("{report}") };
        assert_eq!(
            (&found["was"], &found["lasts_seconds"]),
            (&json!("api.user"), &json!(2_678_400))
        );
        assert_contains(&found["causes"].to_string(), cause);
        assert_contains(&found["keep"].to_string(), keep);
        let command = flags.map(|flags| format!("slidegate migrate NEW --from OLD{flags}"));
        assert_eq!(report["migrate"], json!(command), "{to}");
    }

    let by_ip = edited(OLD, "[user]", "[ip]");
    let (ring, secret) = ("[a, b], mode: ring", "x-user-id, secret: true");
    for (old, new, cause) in [
        (&by_ip, edited(&by_ip, "ipv6_prefix: 64", "ipv4_prefix: 24"), "ipv4_prefix"),
        (&by_ip, edited(&by_ip, "ipv6_prefix: 64", "trusted_hops: 1"), "in another way"),
        (&edited(OLD, "[a]", ring), edited(OLD, "[a]", "[a, b, c], mode: ring"), "the ring has"),
        (&edited(OLD, "x-user-id", secret), OLD.to_owned(), "no longer a secret"),
    ] {
        let report = compare(old, &new);
        assert_contains(&report["afresh"][0]["causes"].to_string(), cause);
        assert_eq!(report["migrate"], Value::Null);
    }
}

#[test]
fn it_fails_only_for_what_can_last_an_hour() {
    let (renamed, bucket) = ("{ id: m, segment", "{ algorithm: token_bucket, segment");
    for (rule, change, seconds, is_long) in [
        ("limit: 9, period: 59m", renamed, json!(3540), false),
        ("limit: 9, period: 1h", renamed, json!(3600), true),
        (
            "limit: 9, period: { by: team, cases: { a: 2h }, default: 1s }",
            renamed,
            json!(7200),
            true,
        ),
        ("limit: 9, period: { from: window, default: 1s }", renamed, Value::Null, true),
        ("limit: 1, period: 1m, burst: 90, algorithm: token_bucket", renamed, json!(5400), true),
        ("limit: 9, algorithm: in_flight", renamed, json!(30), false),
        ("limit: 9, period: 1s, ban: [1m, 1d]", renamed, json!(86_400), true),
        // A ban's key does not name the algorithm.
        ("limit: 9, period: 1s, ban: [1m, 1d]", bucket, json!(1), false),
    ] {
        let old = edited(OLD, "limit: 9, calendar: month", rule);
        let found = &compare(&old, &edited(&old, "{ segment", change))["afresh"][0];
        assert_eq!(
            (&found["lasts_seconds"], &found["is_long"]),
            (&seconds, &json!(is_long)),
            "{rule}"
        );
    }
    let uncounted = edited(OLD, "limit: 9, calendar: month", "limit: 0, period: 30d");
    assert_eq!(compare(&uncounted, &edited(&uncounted, "{ segment", renamed))["afresh"], json!([]));
}

#[test]
fn a_rule_is_followed_when_another_is_added_beside_it_or_takes_its_name() {
    let old = edited(OLD, "calendar: month", "period: 30d");
    let beside = |id: &str| {
        let first =
            format!("{{ {id} segment: [user], limit: 1, period: 1m }}, {{ id: month, segment");
        compare(&old, &edited(&old, "{ segment", &first))
    };
    let both_named = beside("id: minute,");
    assert_eq!(both_named["migrate"], "slidegate migrate NEW --from OLD --rule api.user=api.month");
    let name_taken = beside("");
    assert_eq!(
        (&name_taken["afresh"][0]["rule"], &name_taken["migrate"]),
        (&json!("api.month"), &Value::Null)
    );
    assert_contains(&name_taken["afresh"][0]["keep"].to_string(), "now api.user another `id`");

    let old = edited(OLD, "[user]", "[user, team]");
    let report = compare(&old, &edited(&old, "{ segment", "{ id: m, segment"));
    assert_eq!(report["afresh"][0]["keep"], json!(["take the `id` off api.m"]));
}

#[test]
fn the_text_has_a_command_that_a_shell_reads_as_it_is_meant() {
    let (old, new) =
        (PolicyFile::named(" it's.yaml", OLD), PolicyFile::new(OLD.replace("api", "v2")));
    let output = Output::of(new.command("check --against").arg(old.path()));
    assert_eq!(output.status, Some(1));
    assert_contains(&output.stderr, "1 rule would lose counts of an hour or more");
    assert_contains(
        &output.stdout,
        "api.user would start afresh, and its counters last up to 31d:",
    );
    let echo = format!(
        "slidegate() {{ printf '%s\\n' \"$@\"; }}; {}",
        output.stdout.lines().last().unwrap()
    );
    let words = Output::of(std::process::Command::new("sh").args(["-c", &echo])).ok();
    let expected = ["migrate", new.path(), "--from", old.path(), "--rule", "api.user=v2.user"];
    assert_eq!(Vec::from_iter(words.lines()), expected);

    assert_contains(&new.run(&format!("check --against {}", new.path())).ok(), "No counter would");
    assert_contains(&new.run("check --against missing.yaml").error(), "--against: missing.yaml");
}

#[test]
fn migrate_takes_a_renamed_attribute_for_the_same_wherever_check_does() {
    let redis = Redis::start();
    for (before, after) in [
        ("path: '/{user}/*'", "path: '/{who}/*'"),
        ("header: x-user", "header: X-User"),
        ("header: x-user", "header: x-user, query: user"),
    ] {
        let [old, new] = [("user", before), ("who", after)].map(|(name, source)| {
            format!(
                "{}attributes: {{ {name}: {{ {source} }} }}
policies: [{{ id: api, rules: [{{ segment: [{name}], limit: 9, period: 1d }}] }}]",
                redis.section("")
            )
        });
        let flags = "--rule api.user=api.who";
        assert_eq!(
            compare(&old, &new)["migrate"],
            format!("slidegate migrate NEW --from OLD {flags}")
        );
        let (old, new) = (PolicyFile::new(old), PolicyFile::new(new));
        let printed = new.run(&format!("migrate --from {} {flags}", old.path())).ok();
        assert_contains(&printed, "api.user is now api.who");
    }
}
