//! Tokens, with an upstream that plays an LLM server. `tests/llm` has a real one.

use std::sync::{Arc, Barrier, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

const RULE: &str = "chat.tokens";
const ALICE: &str = "x-user-id: alice\r\n";
/// It has 20 bytes, which makes five tokens by the estimate.
const TEXT: &str = "twenty bytes of text";

fn start(limit: u64, upstream: u16) -> (Redis, Envoy) {
    let redis = Redis::start();
    let document = format!(
        "quota_path: /quota
attributes: {{ user: {{ header: x-user-id }}, estimate: {{ llm: estimate }}, tokens: {{ llm: total }} }}
policies:
  - id: chat
    match: {{ path: /chat }}
    response: {{ format: llm }}
    rules: [{{ id: tokens, segment: [user], limit: {limit}, period: 1h, cost: {{ from: estimate }}, settle: {{ from: tokens }} }}]"
    );
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + &document)).workers(2);
    (redis, builder.edit(|bootstrap| send_to(bootstrap, upstream)).start())
}

/// Its 80 bytes are 20 tokens, and with its cap the estimate is 100.
fn prompt() -> String {
    format!("{:80}", json!({ "max_tokens": 80, "messages": [{ "content": "Hello" }] }).to_string())
}

fn event(document: Value) -> String {
    format!("data: {document}\n\n")
}

fn delta(padding: usize) -> String {
    event(
        json!({ "choices": [{ "delta": { "content": TEXT } }], "obfuscation": "x".repeat(padding) }),
    )
}

fn usage(total: u64) -> Value {
    json!({ "usage": { "prompt_tokens": 1, "completion_tokens": total - 1, "total_tokens": total } })
}

fn chat(envoy: &Envoy, headers: &str) -> Client {
    let mut client = Client::new(envoy.port);
    client.post("/chat", headers, &prompt());
    client
}

fn estimated(envoy: &Envoy) -> u64 {
    envoy.metric(&["slidegate_estimated_responses_total"])
}

#[test]
fn of_100_requests_at_once_that_each_reserve_a_tenth_ten_are_admitted() {
    let gate = Arc::new(RwLock::new(()));
    let (shared, closed) = (gate.clone(), gate.write().unwrap());
    let port = scripted_upstream(move |_, reply| {
        reply.head(200, "");
        drop(shared.read());
        reply.chunk(&usage(30).to_string());
    });
    let (_redis, envoy) = start(1000, port);
    let mut clients: Vec<_> = (0..100).map(|_| chat(&envoy, ALICE)).collect();
    clients.retain_mut(|client| match client.receive_head().status {
        200 => true,
        status => {
            assert_eq!(status, 429);
            false
        }
    });
    assert_eq!((clients.len(), envoy.forwarded()), (10, 10));
    envoy.await_used("alice", RULE, 1000);
    drop(closed);
    envoy.await_used("alice", RULE, 300);
    assert_eq!((envoy.metric(&["slidegate_settled_cost_total"]), estimated(&envoy)), (300, 0));
}

#[test]
fn each_event_passes_unchanged_before_the_next_is_sent_and_the_upstream_is_not_asked_to_compress() {
    let (events, turn) = ([delta(0), delta(9), event(usage(42))], Arc::new(Barrier::new(2)));
    let script = (events.clone(), turn.clone());
    let port = scripted_upstream(move |request, reply| {
        let codings = request.header("accept-encoding").unwrap_or("none");
        reply.head(200, &format!("x-codings: {codings}\r\n"));
        for event in script.0.iter().filter(|_| !request.body.is_empty()) {
            reply.chunk(event);
            script.1.wait();
        }
    });
    let (_redis, envoy) = start(1000, port);
    let mut client = chat(&envoy, &format!("{ALICE}accept-encoding: gzip\r\n"));
    assert_eq!(client.receive_head().header("x-codings"), Some("none"));
    for event in events {
        assert_eq!(client.receive_chunk(), event.as_bytes());
        turn.wait();
    }
    envoy.await_used("alice", RULE, 42);
    assert_eq!(envoy.with_header("Accept-Encoding: gzip").header("x-codings"), Some("gzip"));
}

#[test]
fn a_stream_that_is_abandoned_or_never_reports_is_charged_for_what_it_delivered() {
    let port = scripted_upstream(|request, reply| {
        reply.head(200, "");
        reply.chunk(&delta(500).repeat(40));
        if request.header("x-user-id") == Some("alice") {
            sleep(60_000);
        }
    });
    let (_redis, envoy) = start(1000, port);
    let (mut client, mut size) = (chat(&envoy, ALICE), 0);
    client.receive_head();
    while size < 40 * delta(500).len() {
        size += client.receive_chunk().len();
    }
    envoy.await_used("alice", RULE, 100);
    drop(client);
    envoy.await_used("alice", RULE, 20 + 40 * 5);

    assert_eq!(chat(&envoy, "x-user-id: bob\r\n").receive().status, 200);
    envoy.await_used("bob", RULE, 20 + 40 * 5);
    assert_eq!(estimated(&envoy), 2);
}

#[test]
fn an_error_gives_the_reservation_back_and_a_response_that_cannot_be_read_keeps_it() {
    let port = scripted_upstream(|request, reply| {
        match request.header("x-case").unwrap() {
            "error" => reply.head(500, ""),
            "dead" => panic!("the upstream hangs up, as this test wants"),
            "compressed" => reply.head(200, "content-encoding: br\r\n"),
            _ => {
                reply.head(200, "");
                return reply.chunk(r#"{"content":"Hello","billing":{"units":4000}}"#);
            }
        }
        reply.chunk(r#"{"error":{"message":"overloaded"}}"#);
    });
    let (_redis, envoy) = start(1000, port);
    for (case, status, used) in [("error", 500, 0), ("dead", 503, 0), ("compressed", 200, 100)] {
        assert_eq!(chat(&envoy, &format!("{ALICE}x-case: {case}\r\n")).receive().status, status);
        envoy.await_used("alice", RULE, used);
    }
    envoy.await_log("the response is compressed rule=chat.tokens");
    assert_eq!(chat(&envoy, &format!("{ALICE}x-case: unlisted\r\n")).receive().status, 200);
    envoy.await_log("the response reports no usage in any dialect that slidegate knows");
    envoy.await_used("alice", RULE, 200);
    assert_eq!((estimated(&envoy), envoy.metric(&["slidegate_unknown_usage_total"])), (2, 2));
}

#[test]
fn a_signed_accept_encoding_is_left_alone_and_bedrocks_headers_count_even_then() {
    let port = scripted_upstream(|request, reply| {
        let codings = request.header("accept-encoding").unwrap_or("identity");
        let counts =
            "x-amzn-bedrock-input-token-count: 30\r\nx-amzn-bedrock-output-token-count: 3\r\n";
        reply.head(200, &format!("content-encoding: {codings}\r\n{counts}"));
        reply.chunk(&json!({ "generation": TEXT }).to_string());
    });
    let envoy = EnvoyBuilder::new(
        "attributes: { tokens: { llm: total } }
policies:
  - { id: live, match: { path: /live }, rules: &rules [{ segment: [], limit: 999, period: 1h, settle: { from: tokens } }] }
  - { id: trial, match: { path: /trial }, shadow: true, rules: *rules }",
    );
    let envoy = envoy.edit(|bootstrap| send_to(bootstrap, port)).start();
    for path in ["/live", "/trial"] {
        for (signed, expected) in [("accept-encoding;host", "gzip"), ("host", "identity")] {
            let line = format!(
                "Authorization: AWS4-HMAC-SHA256 Credential=a, SignedHeaders={signed}, Signature=1"
            );
            let response = envoy.curl(path, &["-H", &line, "-H", "Accept-Encoding: gzip"]);
            assert_eq!(response.header("content-encoding"), Some(expected), "{path}");
        }
    }
    eventually("all are charged", || envoy.metric(&["slidegate_settled_cost_total"]) == 4 * 33);
}

#[test]
fn base64_outside_a_field_for_media_reserves_as_an_image_and_unreported_costs_as_text() {
    let port = scripted_upstream(|_, reply| {
        reply.head(200, "");
        reply.chunk(&delta(0));
    });
    let (_redis, envoy) = start(1_000_000, port);
    let (mut client, text) = (Client::new(envoy.port), "Word".repeat(100_000));
    client.post("/chat", ALICE, &json!({ "messages": [{ "content": text }] }).to_string());
    assert_eq!(client.receive().remaining(), 1_000_000 - 1608);
    envoy.await_used("alice", RULE, 100_008 + 5);
}

#[test]
fn without_the_reader_a_prompt_is_estimated_from_the_upload() {
    let port = scripted_upstream(|_, reply| {
        reply.head(200, "");
        reply.chunk(&delta(0));
    });
    let document = "quota_path: /quota
attributes: { user: { header: x-user-id }, input: { llm: input }, output: { llm: output } }
policies:
  - id: chat
    rules:
      - { id: input, segment: [user], limit: 99, period: 1h, cost: 0, settle: { from: input } }
      - { id: output, segment: [user], limit: 99, period: 1h, cost: 0, settle: { from: output } }";
    let builder = EnvoyBuilder::new(document).edit(|bootstrap| {
        assert_eq!(http_filters(bootstrap).len(), 2, "the limiter and the router");
        send_to(bootstrap, port);
    });
    let envoy = builder.start();
    chat(&envoy, ALICE).receive();
    envoy.await_used("alice", "chat.input", 20);
    envoy.await_used("alice", "chat.output", 5);
}

#[test]
fn a_response_of_100_mb_or_of_100_000_events_takes_constant_memory() {
    let port = scripted_upstream(|request, reply| {
        reply.head(200, "");
        let (start, piece, end) = match request.header("x-user-id").unwrap() {
            "events" => ("", delta(900).repeat(100), "".to_owned()),
            // An empty frame of Bedrock's, and one of 96 MiB that holds a document in base64.
            "frames" => {
                let report = BASE64_STANDARD.encode(usage(88).to_string().replacen('{', "\",", 1));
                let start =
                    "\0\0\0\x10\0\0\0\0........\x06\0\0\0\0\0\0\0....{\"bytes\":\"eyJjb250ZW50Ijoi";
                let padding =
                    " ".repeat((96 << 20) + 16 - start.len() - 100_000_000 - report.len() - 2);
                (start, "eHh4".repeat(25_000), format!("{report}\"}}{padding}"))
            }
            _ => (
                r#"{"choices":[{"text":""#,
                "x".repeat(100_000),
                usage(77).to_string().replacen('{', r#""}],"#, 1),
            ),
        };
        reply.chunk(start);
        (0..request.number("x-pieces")).for_each(|_| reply.chunk(&piece));
        reply.chunk(&end);
    });
    let (_redis, envoy) = start(1_000_000, port);
    let download = |user: &str, pieces: u64| {
        let mut client = chat(&envoy, &format!("x-user-id: {user}\r\nx-pieces: {pieces}\r\n"));
        assert_eq!(client.receive_head().status, 200);
        std::iter::repeat_with(|| client.receive_chunk().len())
            .take_while(|size| *size > 0)
            .sum::<usize>()
    };
    download("warm-up", 50);
    let before = envoy.process.resident_kib();
    for (user, used) in [("one-text", 77), ("frames", 88), ("events", 20 + 100_000 * 5)] {
        assert!(download(user, 1000) > 95_000_000);
        envoy.await_used(user, RULE, used);
    }
    // A module's memory never shrinks, so this is its peak.
    let grown = envoy.process.resident_kib().saturating_sub(before);
    assert!(grown < 16 << 10, "Envoy grew by {grown} KiB");
}

#[test]
fn the_filters_answers_have_the_shape_and_the_headers_that_sdks_read() {
    let send = |period: &str, body: &str| {
        let envoy = Envoy::start(&format!(
            "response: {{ body: overridden }}
attributes: {{ model: {{ body: model }} }}
policies: [{{ id: chat, response: {{ format: llm }}, rules: [{{ segment: [model], limit: 1, period: {period} }}] }}]"
        ));
        [(); 2].map(|()| envoy.curl("/", &["-d", body])).into_iter().last().unwrap()
    };
    let refusal = send("1m", r#"{"model":"m"}"#);
    let message = "Rate limit exceeded: chat.model. Try again after the time in Retry-After.";
    let error = json!({ "type": "rate_limit_error", "message": message, "code": "rate_limit_exceeded", "param": null, "status": "RESOURCE_EXHAUSTED" });
    assert_eq!(
        (refusal.status, refusal.json()),
        (429, json!({ "type": "error", "message": message, "error": error }))
    );
    assert_eq!(refusal.header("x-amzn-errortype"), Some("ThrottlingException"));
    assert_eq!(refusal.number("retry-after-ms").div_ceil(1000), refusal.number("retry-after"));
    assert_eq!(
        (refusal.header("content-type"), refusal.header("x-should-retry")),
        (Some("application/json"), None)
    );
    assert_eq!(send("1h", "{}").header("x-should-retry"), Some("false"));
    let broken = send("1m", "{");
    assert_eq!(
        (broken.status, &broken.json()["error"]["type"]),
        (400, &json!("invalid_request_error"))
    );
}
