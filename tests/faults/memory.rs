//! What saves and uploads can make a worker hold. `docs/operations.md` states the bounds.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, RwLock};

use serde_json::json;

use crate::support::*;
use crate::used;

/// In MiB.
fn growth(envoy: &Envoy, before_kib: u64) -> u64 {
    let grown = envoy.process.peak_resident_kib().unwrap().saturating_sub(before_kib) >> 10;
    println!("Envoy has grown by {grown} MiB");
    grown
}

#[test]
fn two_hundred_saves_of_the_largest_policy_with_a_stream_open_across_each() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let digests = Vec::from_iter((0..13_900).map(|it| format!("sha256:{it:064x}")));
    let policy = json!({
        "redis": { "servers": [format!("127.0.0.1:{}", redis.port)] },
        "attributes": {
            "user": { "header": "x-user-id" },
            "key": { "header": "x-key", "secret": true },
            "spent": { "response_body": "spent" },
        },
        "except": { "key": digests },
        "policies": [
            { "id": "other", "match": { "user": "nobody" }, "rules": [{ "segment": [], "limit": 0 }] },
            { "id": "api", "rules": [
                { "segment": ["user"], "limit": 777_000, "period": "1d", "cost": 1000, "settle": { "from": "spent" } },
            ] },
        ],
    });
    assert!(policy.to_string().len() > 1_020_000);
    let (file, path) =
        (PolicyFile::named(".json", policy.to_string()), folder.path().join("ecds.yaml"));
    let mut render = file.command("render --for ecds");
    let rendered = Output::of(
        Host::tested().render(Build::Current, &mut render).arg("--ecds-path").arg(&path),
    )
    .ok();
    let (ecds, parts) = rendered.split_once("\n---\n").unwrap();
    let save = |limit: u64| {
        fs::write(folder.path().join("draft"), ecds.replace("777000", &limit.to_string())).unwrap();
        fs::rename(folder.path().join("draft"), &path).unwrap();
    };
    save(777_000);

    let gate = Arc::new(RwLock::new(()));
    let (closed, shared) = (gate.write().unwrap(), gate.clone());
    let upstream = scripted_upstream(move |request, reply| {
        reply.head(200, "");
        drop((request.header("x-user-id") == Some("alice")).then(|| shared.read()));
        reply.chunk(r#"{"spent":7}"#);
    });
    let builder = EnvoyBuilder { policy: file, ..EnvoyBuilder::new("policies: []") };
    let builder = builder.edit(|bootstrap| {
        add_snippets(bootstrap, &yaml(parts));
        send_to(bootstrap, upstream);
        usual_route(bootstrap)["route"]["timeout"] = "0s".into();
    });
    // Another listener's limiter is idle meanwhile, and so looks like one that was replaced.
    let mut idle = policy.clone();
    idle["except"]["key"] = digests[..300].into();
    idle["policies"] =
        json!([{ "id": "idle", "rules": [{ "segment": [], "limit": 2, "period": "1d" }] }]);
    let (envoy, ports) =
        EnvoyBuilder::start_as_one(vec![builder, EnvoyBuilder::new(&idle.to_string())]);
    let mut rare = Client::new(ports[1]);
    assert_eq!(rare.user("carol").remaining(), 1);
    let (before, mut prober) = (envoy.process.resident_kib(), Client::new(envoy.port));
    let mut streams = Vec::from_iter((777_001..=777_200).map(|limit| {
        let mut stream = Client::new(envoy.port);
        stream.send_as("alice");
        assert_eq!(stream.receive_head().limit(), limit - 1);
        save(limit);
        eventually("the save applies", || prober.user("bob").limit() == limit);
        stream
    }));
    // Envoy itself keeps two copies of each save.
    assert!(growth(&envoy, before) < 200 * 4);
    assert_eq!([(); 2].map(|()| rare.user("carol").status), [200, 429]);

    drop(closed);
    streams.iter_mut().for_each(|stream| while !stream.receive_chunk().is_empty() {});
    eventually("each stream is settled by its own policy", || used(&envoy, "alice") == 200 * 7);
    save(0);
    eventually("a limit of 0 refuses", || prober.user("bob").status == 429);
}

/// HPACK's numbers for `/` and `/index.html`.
const ROOT: u8 = 0x84;
const INDEX: u8 = 0x85;

/// An HTTP/2 connection with 100 uploads that have a header of 59 KB, and whose bodies never begin.
fn unfinished_uploads(port: u16, path: u8) -> TcpStream {
    let (streams, header_bytes) = (100, 59_000);
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    // HPACK: POST, http, the path, an authority, and then a literal header whose length takes four bytes.
    let rest = header_bytes - 127;
    let length = [127, rest as u8 | 128, (rest >> 7) as u8 | 128, (rest >> 14) as u8];
    let head = [&[0x83, 0x86, path][..], b"\x01\x04test\x00\x09x-user-id"].concat();
    let block = [&head[..], &length, &vec![b'a'; header_bytes]].concat();
    let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let mut bytes = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &frame(4, 0, 0, &[])[..]].concat();
    for stream in (1..2 * streams).step_by(2) {
        let last = (block.len() - 1) / 16_384;
        for (index, piece) in block.chunks(16_384).enumerate() {
            let (kind, flags) = (if index == 0 { 1 } else { 9 }, if index == last { 4 } else { 0 });
            bytes.extend(frame(kind, flags, stream, piece));
        }
    }
    connection.write_all(&bytes).unwrap();
    connection
}

#[test]
fn unfinished_uploads_with_long_headers_cost_only_the_shadow_policy_its_checks() {
    let redis = Redis::start();
    let policy = redis.section("")
        + "attributes: { user: { header: x-user-id }, account: { body: account } }
policies:
  - { id: trial, shadow: true, match: { method: POST, path: / }, rules: [{ segment: [user, account], limit: 5, period: 1m }] }
  - { id: api, match: { method: GET }, rules: [{ segment: [user], limit: 2, period: 1m }] }";
    // It stands for an upstream that waits for the bodies.
    let waiting = json!({ "name": "buffer", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer",
        "max_request_bytes": 1024,
    }});
    let envoy = EnvoyBuilder::new(&policy)
        .edit(|it| http_filters(it).insert(Host::tested().pick(2, 1), waiting))
        .start();
    let (mut uploads, mut before) = (Vec::new(), envoy.process.resident_kib());
    let mut upload = |connections: usize, path: u8| {
        uploads.extend((0..connections).map(|_| unfinished_uploads(envoy.port, path)));
        envoy.await_requests(100 * uploads.len());
        growth(&envoy, std::mem::replace(&mut before, envoy.process.resident_kib()))
    };
    // No policy matches the first ones, which show what Envoy itself holds.
    let (unmatched, matched) = (upload(97, INDEX), upload(194, ROOT));
    // The shadow policy's share of the budget, and half as much again for the streams and the heap's holes.
    assert!(matched < 2 * unmatched + 128 + 64);
    assert_eq!(envoy.stat("http.ingress.downstream_rq_active"), 29_100);
    assert_eq!(envoy.statuses("alice"), [200, 200, 429]);
    assert!(envoy.decisions("shadow_error_denied") > 15_000);
}

#[test]
fn bodies_that_wait_in_a_leaky_bucket_stay_within_the_budget() {
    let redis = Redis::start();
    let policy = redis.section("")
        + "attributes: { account: { body: account } }
policies: [{ id: api, rules: [{ segment: [], algorithm: leaky_bucket, limit: 2, period: 1s, queue: 600 }, { segment: [account], limit: 999, period: 1m }] }]";
    let envoy = EnvoyBuilder::new(&policy).edit(answer_in_envoy).start();
    let (before, body) =
        (envoy.process.resident_kib(), r#"{"account":"a"}"#.to_owned() + &" ".repeat(7_000_000));
    let request =
        format!("POST / HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let _uploads = Vec::from_iter((0..600).map(|_| {
        let mut upload = TcpStream::connect(("127.0.0.1", envoy.port)).unwrap();
        // Envoy may hang up on one that it has refused.
        let _ = upload.write_all(request.as_bytes());
        upload
    }));
    assert!(envoy.errors("overload") > 100);
    assert!((300..512).contains(&growth(&envoy, before)));
}
