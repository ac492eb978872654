//! `slidegate test`.

use serde_json::json;

use crate::support::*;

const POLICY: &str = "attributes: { user: { header: x-user-id }, key: { header: x-key, secret: true }, rows: { response_header: x-rows } }
quota_path: /quota
policies:
  - { id: api, match: { path: '/api/*' }, rules: [{ segment: [user], limit: 100, period: 1m }, { segment: [key], limit: 999, period: 1h }] }
  - { id: trial, match: { path: /trial }, shadow: true, rules: [{ segment: [], limit: 1, period: 1h }] }
  - { id: rows, match: { path: /rows }, rules: [{ segment: [], limit: 50, period: 1h, settle: { from: rows } }] }
  - { id: even, match: { path: /even }, rules: [{ segment: [], algorithm: leaky_bucket, limit: 1, period: 1s }] }";

fn run(cases: impl AsRef<[u8]>, flags: &str) -> Output {
    let cases = PolicyFile::new(cases);
    PolicyFile::new(POLICY).run(format!("test {} {flags}", cases.path()).trim_end())
}

fn case(steps: &str) -> String {
    format!(
        "cases:\n  - name: it\n    request: {{ url: /api/x, headers: {{ X-User-Id: alice, x-key: s3cret }} }}\n    steps: [{steps}]\n"
    )
}

#[test]
fn every_example_policy_passes_its_cases_and_they_fail_without_its_limits() {
    let limits = regex::Regex::new(r"\b(limit|default): (\$?\d+)").unwrap();
    for path in files("envoy/policies", "yaml") {
        let cases = path.with_file_name("tests").join(path.file_name().unwrap());
        let run =
            |policy: &str| PolicyFile::new(policy).run(&format!("test {} --json", cases.display()));
        let policy = std::fs::read_to_string(&path).unwrap();
        assert!(run(&policy).json()["passed"].as_u64() > Some(0));
        assert_contains(&run(&limits.replace_all(&policy, "$1: ${2}0")).stderr, " failed");
    }
}

#[test]
fn a_failure_names_the_request_and_shows_the_counters_and_what_explain_would() {
    let cases = case("{ times: 100, over: 1m, expect: admitted, last: { refused_by: api.user } }")
        + "  - { name: a new case starts afresh, steps: { request: { url: /api/x, headers: { x-user-id: alice } }, expect: admitted } }";
    let explained =
        PolicyFile::new(POLICY).run("explain /api/x -H x-user-id:alice -H x-key:s3cret").ok();
    let explained: String = explained.lines().map(|line| format!("      {line}\n")).collect();
    let output = run(&cases, "");
    let expected = format!(
        "FAIL  it
      cases[0].steps[0], request 100 of 100, 59.4s after the start
      expected: refused by api.user
      found:    admitted, counted by api.user and api.key, with status 200
      api.user has used 100 of 100
      api.key has used 100 of 999
{explained}ok    a new case starts afresh
1 passed, 1 failed
"
    );
    assert_eq!(
        (output.succeeded, &*output.stdout, &*output.stderr),
        (false, &*expected, "error: 1 of 2 cases failed\n")
    );
    assert!(!output.stdout.contains("s3cret"));

    let results: serde_json::Value = serde_json::from_str(&run(&cases, "--json").stdout).unwrap();
    assert_eq!(
        json!([
            results["failed"],
            results["cases"][0]["failure"]["request"],
            results["cases"][1]["failure"]
        ]),
        json!([1, 100, null])
    );
}

#[test]
fn each_kind_of_expectation_holds_when_it_should_and_only_then() {
    let on = |url| format!("request: {{ url: {url} }}");
    for (steps, right, wrong, found) in [
        (
            "{ times: 101, over: 1m, last: X }".to_owned(),
            "refused",
            "admitted",
            "refused by api.user, with status 429",
        ),
        (
            "{ times: 101, last: { refused_by: X } }".into(),
            "api.user",
            "[api.user, api.key]",
            "refused by api.user,",
        ),
        ("{ times: X, expect: admitted }".into(), "100", "102", "refused by api.user"),
        ("{ times: 100 }, { wait: X }, { expect: admitted }".into(), "1m", "59999ms", "refused"),
        (
            "{ expect: { headers: { X-RateLimit-Remaining: X } } }".into(),
            "99",
            "[]",
            "x-ratelimit-remaining: 99",
        ),
        (
            "{ response: { status: 404 }, expect: { status: X } }".into(),
            "404",
            "200",
            "with status 404",
        ),
        (
            "{ request: { url: X }, expect: uncounted }".into(),
            "/trial",
            "/api/y",
            "counted by api.user",
        ),
        (
            format!("{{ {}, times: 2, last: {{ shadow_refused_by: X }} }}", on("/trial")),
            "trial.all",
            "[]",
            "a shadow refusal by trial.all",
        ),
        (
            format!("{{ {}, times: 2, last: {{ held_for: X }} }}", on("/even")),
            "1s",
            "0",
            "held for 1s",
        ),
        (
            format!("{{ {}, expect: X }}", on("/quota")),
            "{ body_contains: api.user }",
            "refused",
            "answered on quota_path",
        ),
        (
            format!("{{ {}, expect: {{ body_contains: X }} }}", on("/quota")),
            "rules",
            "other",
            "the body",
        ),
        (
            format!(
                "{{ {0}, response: {{ headers: {{ x-rows: X }} }} }}, {{ {0}, expect: refused }}",
                on("/rows")
            ),
            "50",
            "49",
            "admitted",
        ),
    ] {
        let with = |value| run(case(&steps.replace(": X", &format!(": {value}"))), "");
        assert_eq!(with(right).ok(), "ok    it\n1 passed, 0 failed\n", "{steps}");
        let failed = with(wrong);
        assert!(!failed.succeeded, "{steps}");
        assert_contains(failed.stdout.lines().find(|it| it.contains("found:")).unwrap(), found);
    }
}

#[test]
fn a_file_that_would_test_less_than_it_seems_to_is_refused_with_the_place() {
    for (cases, expected) in [
        (String::new(), "the document is empty"),
        ("cases: []".to_owned(), "cases: is empty"),
        (POLICY.to_owned(), "unknown field `attributes`"),
        (case("{ times: 5 }"), "cases[0]: has no `expect` or `last`"),
        (case("{ expect: admitted }, { expect: }"), "cases[0].steps[1].expect: has no value"),
        (case("{ expect: {} }"), "cases[0].steps[0]: expect: is empty"),
        (case("{ expect: allowed }"), "expected one of `admitted`, `uncounted`, `refused`"),
        (case("{ expect: { refusedby: a } }"), "unknown field `refusedby`"),
        (
            case("{ expect: { refused_by: api.usr } }"),
            "refused_by: the policy has no rule \"api.usr\"",
        ),
        (case("{ expect: { refused_by: trial.all } }"), "trial.all goes under `shadow_refused_by`"),
        (case("{ expect: admitted, last: refused }"), "`times` must be above 1"),
        (case("{ over: 5m, expect: admitted }"), "to let time pass before one, use `wait`"),
        (case("{ request: { url: api/x }, expect: admitted }"), "url: must start with /"),
        (case("{ expect: { status: 200, refused_by: [] } }"), "refused_by: is empty"),
        (case("{ times: 0, expect: admitted }"), "times: expected a whole number from 1"),
        (case("{ wait: soon, expect: admitted }"), "wait: expected a duration"),
        (
            case("{ request: { attributes: { usr: a } }, expect: admitted }"),
            "request: unknown attribute `usr`",
        ),
        (
            case("{ times: 256, request: { ip: '10.0.0.${n}' }, expect: admitted }"),
            "found \"10.0.0.256\"",
        ),
        (case("{ times: 1000000 }, { expect: admitted }"), "more than the limit of 1000000"),
        (case("{ expect: admitted }") + "    start: 2026-01-01", "start: expected a time like"),
    ] {
        assert_contains(&run(&cases, "").error(), expected);
    }
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_result() {
    let text = format!("\u{feff}{}", case("{ times: '101', last: refused }").replace('\n', "\r\n"));
    for bytes in
        [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        assert_eq!(run(bytes, "").ok(), "ok    it\n1 passed, 0 failed\n");
    }
}
