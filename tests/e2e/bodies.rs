//! Request bodies: what the reader finds in them, and that they reach the upstream whole or not at all.

use serde_json::{Value, json};

use crate::support::*;

const HTTP2: &str = "--http2-prior-knowledge";
const CHUNKED: [&str; 2] = ["-H", "Transfer-Encoding: chunked"];
const WAYS: [&[&str]; 5] =
    [&[], &CHUNKED, &["-H", "Expect: 100-continue"], &[HTTP2], &[HTTP2, CHUNKED[0], CHUNKED[1]]];

fn start(settings: &str, limit: u64, edit: impl FnOnce(&mut Value)) -> (Redis, Envoy) {
    start_on(Host::tested(), settings, limit, edit)
}

fn start_on(
    host: Host,
    settings: &str,
    limit: u64,
    edit: impl FnOnce(&mut Value),
) -> (Redis, Envoy) {
    let (redis, port) = (Redis::start(), scripted_upstream(echo));
    let document = format!(
        "{settings}
attributes: {{ account: {{ body: email, lowercase: true }} }}
policies:
  - {{ id: login, match: {{ path: /login }}, rules: [{{ segment: [account], limit: {limit}, period: 1h }}] }}
  - {{ id: all, rules: [{{ segment: [ip], limit: 1000, period: 1h }}] }}"
    );
    let builder = EnvoyBuilder::on(host, &(redis.section(EXACT) + &document)).edit(|bootstrap| {
        send_to(bootstrap, port);
        edit(bootstrap);
    });
    (redis, builder.start())
}

/// The field comes last, and no two parts of the rest are alike.
fn body_of(size: usize) -> String {
    let numbers = (0..size / 8).map(|number| format!("{number:7} "));
    let mut padding = numbers.collect::<String>();
    padding.truncate(size - 24);
    json!({ "pad": padding, "email": "bob" }).to_string()
}

fn post(envoy: &Envoy, path: &str, body: &str, way: &[&str]) -> Response {
    let file = PolicyFile::new(body);
    envoy.curl(path, &[way, &["--data-binary", &format!("@{}", file.path())]].concat())
}

fn plugin(bootstrap: &mut Value, index: usize) -> &mut Value {
    &mut http_filters(bootstrap)[index]["typed_config"]["config"]
}

#[test]
fn an_account_is_one_client_in_json_and_in_a_form_and_cannot_be_hidden() {
    let (redis, envoy) = start("", 3, |_| {});
    let send = |body, header| post(&envoy, "/login", body, &["-H", header]);
    let plain = "Content-Type: text/plain";
    let bodies = [r#"{"email":"bob"}"#, r#"{"EMAIL":" B\u006fb"}"#, "a=1&email=B%4FB", "email=bob"];
    assert_eq!(bodies.map(|body| send(body, plain).status), [200, 200, 200, 429]);
    envoy.await_log(r#"refused rule=login.account ip="127.0.0.1" account="bob""#);
    for (body, header, detail) in [
        (r#"{"email":"eve","email":"bob"}"#, plain, "more than one account"),
        (r#"{"email":"bob""#, plain, "valid JSON"),
        ("email=bob", "Content-Encoding: gzip", "compressed"),
        ("email=bob", "Content-Type: multipart/form-data; boundary=x", "multipart"),
    ] {
        let reply = send(body, header);
        assert_eq!(reply.status, 400);
        assert_contains(reply.json()["detail"].as_str().unwrap(), detail);
    }
    assert_eq!((envoy.forwarded(), envoy.decisions("bad_body")), (3, 4));

    assert_eq!(
        [send("{}", plain).status, send("", plain).status, envoy.get("/login").status],
        [200; 3]
    );
    assert!(redis.keys().contains(&"ratelimit:{~127.0.0.1}:v1:login.account:sw".to_owned()));
}

#[test]
fn a_body_arrives_whole_in_every_way_and_nothing_of_a_refused_one_does() {
    let (_redis, envoy) = start("", 10, |_| {});
    let bodies = [body_of(100), body_of(8 << 20)];
    assert_eq!(bodies[1].len(), 8 << 20);
    for status in [200, 429] {
        for (way, body) in WAYS.iter().flat_map(|way| bodies.iter().map(move |body| (way, body))) {
            let reply = post(&envoy, "/login", body, way);
            assert_eq!((reply.status, reply.body == *body), (status, status == 200), "{way:?}");
        }
        assert_eq!(envoy.forwarded(), 10);
    }
}

#[test]
fn a_body_that_ends_in_trailers_or_that_an_earlier_filter_has_held_is_read() {
    let buffer = "type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer";
    for is_buffered in [false, true] {
        let (_redis, envoy) = start("", 1, |bootstrap| {
            manager(bootstrap)["http_protocol_options"] = json!({ "enable_trailers": true });
            let filter = json!({ "name": "buffer", "typed_config": { "@type": buffer, "max_request_bytes": 1 << 20 } });
            http_filters(bootstrap).splice(..0, is_buffered.then_some(filter));
        });
        let (mut client, body) = (Client::new(envoy.port), body_of(200_000));
        for status in [200, 429] {
            client.send("POST /login", b"transfer-encoding: chunked\r\n");
            client.write(&format!("{:x}\r\n{body}\r\n0\r\nx-sum: 1\r\n\r\n", body.len()));
            let reply = client.receive();
            assert_eq!((reply.status, reply.body == body), (status, status == 200));
        }
    }
}

#[test]
fn a_body_that_envoy_has_decompressed_is_read_like_any_other() {
    let family = "type.googleapis.com/envoy.extensions";
    let gzip = format!("{family}.compression.gzip.decompressor.v3.Gzip");
    let filter = json!({ "name": "decompressor", "typed_config": {
        "@type": format!("{family}.filters.http.decompressor.v3.Decompressor"),
        "decompressor_library": { "name": "gzip", "typed_config": { "@type": gzip } },
    }});
    let (_redis, envoy) = start("", 10, |it| http_filters(it).insert(0, filter));
    let bodies = [body_of(100), body_of(500_000)];
    for status in [200, 429] {
        for (way, body) in WAYS.iter().flat_map(|way| bodies.iter().map(move |body| (way, body))) {
            let mut gzip = std::process::Command::new("gzip");
            let plain = PolicyFile::new(body);
            let packed = PolicyFile::new(gzip.args(["-c", plain.path()]).output().unwrap().stdout);
            let data =
                ["-H", "Content-Encoding: gzip", "--data-binary", &format!("@{}", packed.path())];
            let reply = envoy.curl("/login", &[way, &data[..]].concat());
            assert_eq!((reply.status, reply.body == *body), (status, status == 200), "{way:?}");
        }
    }
}

#[test]
fn an_upload_that_pauses_is_read_and_arrives_once_on_a_route_that_retries() {
    let (_redis, envoy) =
        start("", 1, |it| usual_route(it)["route"]["retry_policy"] = json!({ "retry_on": "5xx" }));
    let (mut client, body) = (Client::new(envoy.port), body_of(100_000));
    client.send("POST /login", b"content-length: 100000\r\nx-status: 503\r\n");
    client.write(&body[..50_000]);
    sleep(6500);
    client.write(&body[50_000..]);
    let reply = client.receive();
    assert_eq!((reply.status, reply.body == body, envoy.forwarded()), (503, true, 2));
    assert_eq!(post(&envoy, "/login", &body, &[]).status, 429);
}

/// Envoy resets an HTTP/2 stream that it has answered early, and some curls then drop the answer. So
/// the statuses are read from an access log.
fn assert_too_large(settings: &str, size: usize, edit: impl FnOnce(&mut Value)) -> (Redis, Envoy) {
    let (redis, envoy) = start(settings, 9, |bootstrap| {
        let logger =
            "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog";
        let format =
            json!({ "text_format_source": { "inline_string": "status=%RESPONSE_CODE%\n" } });
        manager(bootstrap)["access_log"] =
            json!([{ "name": "log", "typed_config": { "@type": logger, "log_format": format } }]);
        edit(bootstrap);
    });
    let (file, url) =
        (PolicyFile::new(body_of(size)), format!("http://127.0.0.1:{}/login", envoy.port));
    let _uploads = WAYS.map(|way| {
        let body = format!("@{}", file.path());
        Process::start(program("CURL", "curl").args(way).args([
            "--noproxy",
            "*",
            "--data-binary",
            &body,
            &url,
        ]))
    });
    eventually("all are answered", || envoy.process.log().matches("status=").count() == WAYS.len());
    assert_eq!(
        (envoy.process.log().matches("status=413").count(), envoy.forwarded()),
        (WAYS.len(), 0)
    );
    (redis, envoy)
}

#[test]
fn a_body_over_the_limit_gets_413_and_a_slow_one_408() {
    let (_redis, envoy) = assert_too_large("body: { max_size: 1KB, timeout: 3s }", 1008, |_| {});
    envoy.await_log(r#"problem="The body is too large to be read for its account.""#);
    let mut client = Client::new(envoy.port);
    client.send("POST /login", b"content-length: 99\r\n");
    client.write("email=bob");
    assert_eq!((client.receive().status, envoy.forwarded()), (408, 0));
}

#[test]
fn a_body_over_envoys_own_buffer_gets_413_under_wasm_and_is_read_by_the_native_host() {
    let shrink = |bootstrap: &mut Value| {
        manager(bootstrap)["http2_protocol_options"]["initial_stream_window_size"] = 65_536.into();
        bootstrap["static_resources"]["listeners"][0]["per_connection_buffer_limit_bytes"] =
            32_768.into();
    };
    if Host::tested() == Host::Wasm {
        let (_redis, envoy) = assert_too_large("", 4_000_000, shrink);
        return envoy.await_log("raise per_connection_buffer_limit_bytes");
    }
    let ((redis, envoy), body) = (start("", 9, shrink), body_of(4_000_000));
    assert!(WAYS.iter().all(|way| post(&envoy, "/login", &body, way).body == body));
    assert_eq!(usage([&redis])["bob"], WAYS.len() as u64);
    assert_too_large("body: { max_size: 3MB }", 4_000_000, shrink);
}

#[test]
fn an_upload_that_no_body_policy_matches_is_neither_limited_nor_held() {
    let (_redis, envoy) = start("body: { max_size: 1KB }", 9, |_| {});
    let body = body_of(3_000_000).replace('"', "");
    for way in WAYS {
        let reply =
            post(&envoy, "/files", &body, &[way, &["-H", "Content-Encoding: gzip"]].concat());
        assert!(reply.is_counted() && reply.body == body, "{way:?}");
    }
    let mut client = Client::new(envoy.port);
    client.send("POST /files", b"content-length: 99\r\n");
    eventually("the upstream has it before its body", || envoy.forwarded() == 6);
}

#[test]
fn a_websocket_opens_even_under_a_body_policy_and_an_upgrade_hides_no_body() {
    let upstream = OpenStreams::start();
    let (_redis, envoy) = start("body: { timeout: 1s }", 9, |bootstrap| upstream.behind(bootstrap));
    let upgrade =
        "connection: upgrade\r\nupgrade: websocket\r\nx-ending: WebSocket\r\nx-lasts: 0\r\n";
    for path in ["GET /chat", "GET /login"] {
        let mut client = Client::new(envoy.port);
        client.send(path, upgrade.as_bytes());
        assert_eq!(client.receive_head().status, 101);
    }
    let mut client = Client::new(envoy.port);
    client.post("/login", upgrade, "email=bob");
    assert!(client.receive_head().status >= 400);
    let mut client = Client::new(envoy.port);
    client.send("POST /login", format!("{upgrade}transfer-encoding: chunked\r\n").as_bytes());
    client.write("9\r\nemail=bob\r\n0\r\n\r\n");
    assert!(client.receive_head().status >= 400);
    assert_eq!(envoy.forwarded(), 2);
}

#[test]
fn a_reader_that_is_missing_or_in_another_vm_is_reported_and_on_error_decides() {
    let edits: [fn(&mut Value); 3] = [
        |bootstrap| _ = http_filters(bootstrap).remove(0),
        |bootstrap| http_filters(bootstrap).swap(0, 1),
        |bootstrap| plugin(bootstrap, 0)["vm_config"]["vm_id"] = "other".into(),
    ];
    for edit in edits {
        let (_redis, envoy) = start_on(Host::Wasm, "", 9, edit);
        assert_eq!(
            ["/login", "/files"].map(|path| post(&envoy, path, "email=bob", &[]).status),
            [503, 200]
        );
        envoy.await_log("the reader is missing");
        assert_eq!(envoy.metric(&["slidegate_missing_reader_total"]), 1);
    }
}

#[test]
fn a_paused_request_stays_paused_when_envoy_hands_the_limiter_its_body() {
    for path in ["/login", "/files"] {
        let (_redis, envoy) = start("", 9, |bootstrap| {
            manager(bootstrap)["http_protocol_options"] = json!({ "enable_trailers": true });
            if Host::tested() == Host::Wasm {
                plugin(bootstrap, 1)["allow_on_headers_stop_iteration"] = true.into();
            }
        });
        let body = body_of(200_000);
        assert_eq!(post(&envoy, path, &body, &[]).body, body);
        assert_eq!(flood(&[&envoy], 8, 1000, "any")[&429], 1);
        for rest in ["9\r\nemail=bob\r\n0\r\n\r\n", "0\r\nx-sum: 1\r\n\r\n"] {
            let mut client = Client::new(envoy.port);
            client.send(&format!("POST {path}"), b"transfer-encoding: chunked\r\n");
            client.write(rest);
            assert_eq!(client.receive().status, 429);
        }
        assert_eq!(envoy.forwarded(), 1000);
    }
}

#[test]
fn a_shadow_policy_holds_no_body_and_only_reports() {
    let (redis, port) = (Redis::start(), scripted_upstream(echo));
    let document = "attributes: { account: { body: email } }
policies: [{ id: trial, shadow: true, match: { path: /login }, rules: [{ segment: [account, ip], limit: 1, period: 1h }] }]";
    let envoy =
        EnvoyBuilder::new(&(redis.section(EXACT) + document)).edit(|it| send_to(it, port)).start();
    let mut client = Client::new(envoy.port);
    for (number, body) in (1..).zip(["email=bob", "email=bob", "{"]) {
        client.send("POST /login", format!("content-length: {}\r\n", body.len()).as_bytes());
        eventually("the upstream has it before its body", || envoy.forwarded() == number);
        client.write(body);
        assert_eq!(client.receive().body, body);
    }
    let outcomes = ["shadow_allowed", "shadow_refused", "shadow_bad_body"];
    eventually("each is reported", || outcomes.map(|it| envoy.decisions(it)) == [1; 3]);
    assert_eq!(redis.keys(), ["ratelimit:{bob,127.0.0.1}:v1:trial.account+ip:sw"]);
}
