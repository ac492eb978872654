//! `slidegate run` in front of what real applications do. `grpc.rs` has gRPC.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::per_user;
use crate::support::*;

fn run(policy: &str, upstream: u16, flags: &str) -> Envoy {
    EnvoyBuilder::new(policy).run(&format!("--upstream 127.0.0.1:{upstream} {flags}"))
}

/// Upgrades a connection if asked to, and sends each line back. `/slow` and `/stream` pause for longer
/// than Envoy's default timeout.
fn application() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = |stream: TcpStream| {
        let mut input = BufReader::new(&stream);
        let request = Response::read(&mut input).unwrap();
        let send = |text: &str| (&stream).write_all(text.as_bytes()).unwrap();
        if request.header("upgrade").is_some() {
            send("HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
            return input.lines().map_while(Result::ok).for_each(|line| send(&(line + "\n")));
        }
        let pause = |path| sleep(if request.first_line.contains(path) { 16_000 } else { 0 });
        pause("/slow");
        send("HTTP/1.1 200 X\r\nconnection: close\r\n\r\nfirst ");
        pause("/stream");
        send("last");
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|it| _ = std::thread::spawn(move || serve(it)))
    });
    port
}

fn open_websocket(envoy: &Envoy) -> (Response, BufReader<TcpStream>) {
    let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", envoy.port)).unwrap());
    let request = "GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    socket.get_mut().write_all(request.as_bytes()).unwrap();
    (Response::read(&mut socket).unwrap(), socket)
}

fn assert_echoes(socket: &mut BufReader<TcpStream>) {
    let mut echo = [0; 6];
    socket.get_mut().write_all(b"hello\n").unwrap();
    socket.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"hello\n");
}

#[test]
fn websockets_slow_responses_and_long_streams_pass_and_are_counted() {
    let envoy = run(&per_user(4, "1h"), application(), "");
    let (handshake, mut socket) = open_websocket(&envoy);
    assert_eq!((handshake.status, handshake.remaining()), (101, 3));
    assert_echoes(&mut socket);
    assert_eq!(envoy.curl("/", &["--http1.0"]).body, "first last");
    std::thread::scope(|scope| {
        for path in ["/slow", "/stream"] {
            let url = format!("http://127.0.0.1:{}{path}", envoy.port);
            scope.spawn(move || assert_eq!(curl(&url, &[]).body, "first last"));
        }
    });
    assert_echoes(&mut socket);
    assert_eq!(open_websocket(&envoy).0.status, 429);
}

#[test]
fn an_upgrade_that_the_application_ignores_opens_no_way_past_the_limit() {
    let envoy = EnvoyBuilder::new(&per_user(2, "1h")).run("");
    let offer = ["-H", "Connection: upgrade", "-H", "Upgrade: TLS/1.2"];
    assert_eq!(envoy.curl("/", &offer).status, 200);

    let mut client = Client::new(envoy.port);
    let smuggled = "GET / HTTP/1.1\r\nhost: a\r\n\r\n".repeat(5);
    client.send(
        "GET /",
        format!("connection: upgrade\r\nupgrade: websocket\r\n\r\n{smuggled}").as_bytes(),
    );
    assert_eq!(client.receive_head().status, 200);
    sleep(300);
    assert_eq!((envoy.get("/").status, envoy.upstream.arrivals().len()), (429, 2));
}

#[test]
fn an_upstream_gets_http2_only_if_asked_and_websockets_still_get_http1() {
    let behind = Envoy::start("policies: []");
    let requests = |version: u8| {
        let stat =
            behind.admin(&format!("/stats?filter=ingress.downstream_rq_http{version}_total"));
        stat.trim().rsplit(' ').next().unwrap().to_owned()
    };
    assert_eq!(
        run(&per_user(1, "1h"), behind.port, "").curl("/", &["--http2-prior-knowledge"]).status,
        200
    );
    assert_eq!([1, 2].map(requests), ["1", "0"]);
    assert_eq!(
        run(&per_user(1, "1h"), behind.port, "--upstream-http2").statuses("alice"),
        [200, 429]
    );
    assert_eq!([1, 2].map(requests), ["1", "1"]);

    let envoy = run(&per_user(1, "1h"), application(), "--upstream-http2");
    assert_echoes(&mut open_websocket(&envoy).1);
}

#[test]
fn the_access_log_shows_verdicts_and_no_query_and_replays_to_the_same_refusals() {
    let policy = "policies: [{ id: api, match: { path: /api }, rules: [{ segment: [ip], limit: 2, period: 1h, refund_on: 2xx }] }]";
    let log = PolicyFile::new("");
    let envoy = EnvoyBuilder::new(policy).run(&format!("--access-log {}", log.path()));
    let agent = "User-Agent: \"}\\n%REQ(x)%";
    for status in [200, 200, 401, 401, 200] {
        envoy.curl("/api?key=s3cret", &["-H", &format!("X-Status: {status}"), "-H", agent]);
    }
    eventually("the log is written", || read(log.path()).lines().count() == 5);
    let last: Value = serde_json::from_str(read(log.path()).lines().last().unwrap()).unwrap();
    let fields = ["path", "response_code", "verdict", "rule", "user_agent"].map(|it| &last[it]);
    assert_eq!(json!(fields), json!(["/api", 429, "refused", "api.ip", &agent[12..]]));
    assert!(!read(log.path()).contains("s3cret"));
    let report = envoy.policy.run(&format!("replay {} --json", log.path())).json();
    assert_eq!([&report["requests"], &report["refused"]], [5, 1]);

    let with_secret = policy.replace("/api", "'/*'").replace("[ip]", "[token]")
        + "\nattributes: { token: { path: '/{token}', secret: true } }";
    let envoy = EnvoyBuilder::new(&with_secret).run("--access-log -");
    envoy.get("/s3cret");
    envoy.await_log("\"verdict\":\"allowed\"");
    assert!(!envoy.process.log().contains("s3cret"));
}
