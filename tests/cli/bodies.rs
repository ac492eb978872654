//! What each command makes of a policy that reads bodies and settles costs.

use serde_json::json;

use crate::support::*;

const POLICY: &str = "body: { max_size: 1MB }
attributes: { model: { body: model }, estimate: { llm: estimate }, tokens: { llm: total } }
policies:
  - id: chat
    match: { path: /chat, method: POST }
    rules: [{ segment: [model], limit: 500, period: 1m, cost: { from: estimate, default: 9 }, settle: { from: tokens } }]
";
const BODY: &str = r#"{"model":"small","max_tokens":100}"#;

fn explain(arguments: &[&str]) -> Output {
    Output::of(PolicyFile::new(POLICY).command("explain /chat").args(arguments))
}

#[test]
fn explain_takes_a_body_as_curl_does() {
    let expected = "chat applies
  chat.model: 500 per 1m, cost 109
    key ratelimit:{small}:v1:chat.model:sw
    settle from tokens, else the cost
";
    assert_eq!(explain(&["-d", BODY]).ok(), expected);
    let saved = PolicyFile::new(format!("{}\r\n", BODY.replace(',', ",\r\n")));
    assert_eq!(explain(&["--data", &format!("@{}", saved.path())]).ok(), expected);
    let policy = PolicyFile::new(POLICY);
    let piped = std::fs::File::open(saved.path()).unwrap();
    assert_eq!(Output::of(policy.command("explain /chat -d @-").stdin(piped)).ok(), expected);

    let large = PolicyFile::new("x".repeat(1_000_001));
    for (arguments, part) in [
        (&["-d", "a=1", "-d", "model=a+b"][..], "{a%20b}"),
        (&["-d", BODY, "--attr", "model=other"], "{other}"),
        (&["-d", r#"{"max_tokens":9000}"#], "cost 500\n"),
        (&["-X", "POST"], "cost 9\n"),
        (&["-d", BODY, "-X", "PUT"], "method is \"PUT\""),
        (&["-d", "model=a&model=b"], "answers 400: The body has more than one model."),
        (&["-d", BODY, "-H", "Content-Encoding: br"], "must not be compressed"),
        (&["-d", &format!("@{}", large.path())], "answers 413"),
    ] {
        assert_contains(&explain(arguments).ok(), part);
    }
    assert_contains(&explain(&["-d", "@nowhere.json"]).error(), "cannot read nowhere.json");
}

#[test]
fn check_lists_settle_and_warns_of_a_policy_that_reads_every_body() {
    let checked = PolicyFile::new(POLICY).run("check --strict --json").json();
    assert_eq!(checked["rules"][0]["settle"], "from tokens, else the cost");
    for conditions in [
        "{}",
        "{ method: POST }",
        "{ path: '/*' }",
        "{ model: small }",
        "[{ path: /chat }, { model: x }]",
    ] {
        let file = PolicyFile::new(POLICY.replace("{ path: /chat, method: POST }", conditions));
        assert_contains(&file.run("check").stderr, "policy chat: reads the body of every request");
    }
    for (field, warning) in
        [("request.model", "write [request, model]"), ("[models, '0']", "no index")]
    {
        let file = PolicyFile::new(POLICY.replace("body: model", &format!("body: {field}")));
        assert_contains(&file.run("check").stderr, warning);
    }
}

#[test]
fn only_settle_can_use_the_response() {
    for (right, wrong, expected) in [
        (
            "segment: [model]",
            "segment: [tokens]",
            "segment[0]: `tokens` comes with the response, so only `settle`",
        ),
        ("from: estimate", "from: tokens", "cost.from: `tokens` comes with the response"),
        ("method: POST", "status: 200", "match.status: `status` comes with the response"),
        (
            "body: model",
            "redis_hash: h, field_from: tokens",
            "field_from: `tokens` comes with the response",
        ),
        ("llm: total", "llm: total, header: x", "tokens: reads either the request or the response"),
        ("llm: total", "llm: all", "llm: unknown variant `all`"),
        ("from: tokens", "by: status, cases: { 6xx: 1 }", "settle.cases.6xx: expected a status"),
        ("period: 1m", "algorithm: in_flight", "settle: does not go with `algorithm: in_flight`"),
        ("max_size: 1MB", "max_size: 2GiB", "body.max_size: expected a size from 1B to 1GiB"),
        ("body: model", "body: []", "model.body: expected a list that is not empty"),
    ] {
        assert_contains(
            &PolicyFile::new(POLICY.replace(right, wrong)).run("check").error(),
            expected,
        );
    }
}

#[test]
fn an_attribute_that_a_policy_declares_as_status_stays_its_own() {
    let file = PolicyFile::new(
        "attributes: { status: { header: x-status } }
policies: [{ id: a, match: { status: gold }, rules: [{ segment: [status], limit: { by: status, cases: { gold: 7 }, default: 1 }, period: 1s }] }]",
    );
    assert_contains(&file.run("explain / -H x-status:gold").ok(), "a.status: 7 per 1s");
}

#[test]
fn render_adds_the_reader_and_sizes_the_buffers_only_for_a_policy_that_needs_them() {
    let settling = POLICY.replace("[model]", "[ip]").replace("{ from: estimate, default: 9 }", "9");
    for (policy, filters, buffer) in [(POLICY, 3, 1_000_000), (&settling, 2, 256 << 10)] {
        let mut bootstrap =
            yaml(&PolicyFile::new(policy).run("render --listen 127.0.0.1:1 --upstream a:2").ok());
        assert_eq!(http_filters(&mut bootstrap).len(), filters);
        assert_eq!(
            manager(&mut bootstrap)["http2_protocol_options"]["initial_stream_window_size"],
            buffer
        );
        assert_eq!(
            bootstrap["static_resources"]["listeners"][0]["per_connection_buffer_limit_bytes"],
            buffer
        );
    }
    let file = PolicyFile::new(POLICY);
    let snippets = file.run("render --for snippets").ok();
    assert_eq!(yaml(&snippets)["http_filters"][0]["name"], "slidegate_reader");
    assert_contains(&snippets, "1000000.");
}

#[test]
fn replay_settles_by_a_lines_fields_and_keeps_the_cost_of_a_line_without() {
    let line = |fields: &str| {
        format!(
            "{{\"time\":1800000000,\"method\":\"POST\",\"path\":\"/chat\",\"status\":200,\"model\":\"m\",{fields}}}\n"
        )
    };
    let fields = [
        r#""estimate":400,"tokens":100"#,
        r#""estimate":300"#,
        r#""estimate":101"#,
        r#""tokens":900"#,
        r#""estimate":1"#,
    ];
    let log = PolicyFile::new(fields.map(line).concat());
    let report = PolicyFile::new(POLICY).run(&format!("replay {} --json", log.path())).json();
    assert_eq!([&report["requests"], &report["refused"]], [&json!(5), &json!(2)]);
}
