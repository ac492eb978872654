//! Every request gets its answer, no two clients share a counter, and the VM lives.

use crate::support::*;
use crate::{per_user, rules, start};

fn send_many(envoy: &Envoy, count: usize) -> Vec<Client> {
    let mut clients: Vec<_> = (0..count).map(|_| Client::new(envoy.port)).collect();
    clients.iter_mut().for_each(|client| client.send_as("alice"));
    envoy.await_requests(count);
    clients
}

#[test]
fn thousands_are_refused_at_once_after_a_stall() {
    let (redis, envoy) = start(&per_user(10, "1h"));
    redis.process.signal("STOP");
    let mut clients = send_many(&envoy, 3000);
    redis.process.signal("CONT");
    let statuses: Vec<_> = clients.iter_mut().map(|client| client.receive().status).collect();
    assert_eq!(
        [200, 429].map(|status| statuses.iter().filter(|it| **it == status).count()),
        [10, 2990]
    );
}

#[test]
fn thousands_time_out_at_once() {
    let redis = Redis::start();
    let envoy = Envoy::start(&(redis.section("timeout: 3s, on_error: deny") + &per_user(10, "1h")));
    redis.process.signal("STOP");
    assert_eq!(flood(&[&envoy], 3000, 3000, "alice"), [(503, 3000)].into());
}

#[test]
fn clients_that_hang_up_while_paused_take_nobody_with_them() {
    let (redis, envoy) = start(&rules(
        "{ segment: [], algorithm: leaky_bucket, limit: 200, period: 1s, queue: 500 }",
    ));
    redis.process.signal("STOP");
    let mut stayed: Vec<_> = send_many(&envoy, 400).into_iter().skip(1).step_by(2).collect();
    sleep(200);
    redis.process.signal("CONT");
    // These hang up while they wait for their turn.
    sleep(200);
    stayed.truncate(100);
    assert!(stayed.iter_mut().all(|client| client.receive().status == 200));
    assert_eq!(envoy.user("bob").status, 200);
}

#[test]
fn large_uploads_pass_whole_or_are_refused_over_both_protocols() {
    let (_redis, envoy) = start(&per_user(2, "1h"));
    let file = PolicyFile::new(vec![b'x'; 20 << 20]);
    let body = format!("@{}", file.path());
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        let response = envoy.curl("/", &[protocol, "--data-binary", &body]);
        assert_eq!((response.status, response.body), (200, (20 << 20).to_string()));
    }
    assert_eq!(envoy.curl("/", &["--data-binary", &body]).status, 429);
    assert_eq!(envoy.upstream.arrivals().len(), 2);
}

#[test]
fn http2_is_limited_like_http1() {
    let (_redis, envoy) = start(&per_user(2, "1h"));
    let responses = [(); 3].map(|()| envoy.curl("/", &["--http2-prior-knowledge"]));
    assert_eq!(
        responses.map(|it| (it.first_line, it.status)),
        [200, 200, 429].map(|it| (format!("HTTP/2 {it}"), it))
    );
}

#[test]
fn odd_values_get_counters_of_their_own() {
    let (redis, envoy) = start(
        "attributes: { a: { header: x-a }, b: { cookie: b, header: x-b } }
client_ip: { trusted_hops: 1 }
policies: [{ id: api, match: { a: '*' }, rules: [{ segment: [a, b], limit: 1, period: 1h }] }]",
    );
    let long = |last: u8| [vec![b'x'; 20_000], vec![last]].concat();
    let clients: Vec<(Vec<u8>, &[u8])> = vec![
        (b"\xff\xfe".into(), b"b"),
        (b"\xff\xfd".into(), b"b"),
        ("\u{fffd}\u{fffd}".into(), b"b"),
        (b"%FF%FE".into(), b"b"),
        (long(b'1'), b"b"),
        (long(b'2'), b"b"),
        (vec![0x80; 60], &[0x81; 60]),
        (vec![0x80; 60], &[0x82; 60]),
        (b"x,y".into(), b"z"),
        (b"x".into(), b"y,z"),
        (b"x:y".into(), b"z"),
        (b"x".into(), b"y:z"),
        (b"{tag}".into(), b"}:v1:api.a+b:sw"),
        (b"}{".into(), b"*1 $4 PING"),
    ];
    let mut connection = Client::new(envoy.port);
    for expected in [200, 429] {
        for (a, b) in &clients {
            let headers = [
                b"x-a: ",
                &a[..],
                b"\r\nx-b: ",
                b,
                b"\r\nx-forwarded-for: \xff\r\ncookie: \xff=\xff\r\n",
            ];
            assert_eq!(
                connection.request("GET /%ff%", &headers.concat()).status,
                expected,
                "{}",
                b.escape_ascii()
            );
        }
    }
    assert_eq!(redis.keys().len(), clients.len());
    assert!(redis.keys().iter().all(|key| key.len() < 200 && key.matches(['{', '}']).count() == 2));
}
