//! An address that can be neither forged nor multiplied.

use serde_json::{Value, json};

use crate::rules;
use crate::support::*;

/// Each case is the peer, the lines of the header, and whose counter the request must go to.
fn assert_clients(settings: &str, header: &str, cases: &[(&str, &[&str], &str)]) {
    assert_clients_behind(json!({}), settings, header, cases);
}

/// `detection` has fields for Envoy's connection manager.
fn assert_clients_behind(
    detection: Value,
    settings: &str,
    header: &str,
    cases: &[(&str, &[&str], &str)],
) -> Envoy {
    let (redis, rules) = (Redis::start(), rules("{ segment: [ip], limit: 9, period: 1h }"));
    let policy = format!("{}client_ip: {{ {settings} }}\n{rules}", redis.section(EXACT));
    let fields = detection.as_object().unwrap().clone();
    let envoy =
        EnvoyBuilder::new(&policy).edit(|it| manager(it).as_object_mut().unwrap().extend(fields));
    let envoy = envoy.start();
    for (peer, lines, client) in cases {
        let lines: Vec<_> = lines.iter().map(|line| format!("{header}: {line}")).collect();
        let headers = lines.iter().flat_map(|line| ["-H", line]);
        envoy.curl("/", &headers.chain(["--interface", peer]).collect::<Vec<_>>());
        assert_eq!(
            redis.keys(),
            [format!("ratelimit:{{{client}}}:v1:api.ip:sw")],
            "{lines:?} from {peer}"
        );
        redis.run("FLUSHALL");
    }
    envoy
}

#[test]
fn by_default_the_header_is_ignored() {
    assert_clients(
        "",
        "X-Forwarded-For",
        &[("127.0.0.1", &["1.1.1.1"], "127.0.0.1"), ("127.0.0.9", &["1.1.1.1"], "127.0.0.9")],
    );
}

#[test]
fn trusted_proxies_are_walked_past() {
    assert_clients(
        "trusted_proxies: [127.0.0.0/30, 10.0.0.0/8]",
        "x-FORWARDED-for",
        &[
            ("127.0.0.1", &[], "127.0.0.1"),
            ("127.0.0.1", &["6.6.6.6, 1.1.1.1, 10.0.0.7"], "1.1.1.1"),
            ("127.0.0.2", &["6.6.6.6", "1.1.1.1:5000", "10.0.0.7"], "1.1.1.1"),
            ("127.0.0.9", &["1.1.1.1"], "127.0.0.9"),
            ("127.0.0.2", &["1.1.1.1, garbage, 10.0.0.7"], "10.0.0.7"),
            ("127.0.0.2", &["10.0.0.8, 10.0.0.7"], "10.0.0.8"),
            ("127.0.0.2", &["::ffff:1.1.1.1, [::FFFF:a00:7]:1"], "1.1.1.1"),
            ("127.0.0.2", &["[2001:DB8:0:1:a::7]:443"], "2001:db8:0:1::/64"),
            ("127.0.0.2", &["2001:0db8:0000:0001:ffff:0:0:1"], "2001:db8:0:1::/64"),
        ],
    );
}

#[test]
fn trusted_hops_are_counted_from_the_peer() {
    assert_clients(
        "trusted_hops: 2, ipv6_prefix: 48",
        "X-Forwarded-For",
        &[
            ("127.0.0.1", &["6.6.6.6, 1.1.1.1, 2.2.2.2"], "1.1.1.1"),
            ("127.0.0.2", &["6.6.6.6, 1.1.1.1, 127.0.0.2"], "1.1.1.1"),
            ("127.0.0.2", &["2.2.2.2"], "2.2.2.2"),
            ("127.0.0.2", &["2001:db8:5:6::1, 2.2.2.2"], "2001:db8:5::/48"),
        ],
    );
}

#[test]
fn another_header_is_read_from_its_last_line() {
    assert_clients(
        "trusted_hops: 1, header: X-Real-IP",
        "x-real-ip",
        &[("127.0.0.1", &["6.6.6.6", "1.1.1.1"], "1.1.1.1")],
    );
}

#[test]
fn an_envoy_that_appends_nothing_can_say_so() {
    for hops in [0, 1] {
        assert_clients_behind(
            json!({ "skip_xff_append": true, "xff_num_trusted_hops": hops }),
            "trusted_hops: 1, skip_xff_append: true",
            "X-Forwarded-For",
            &[("127.0.0.2", &["6.6.6.6, 1.1.1.1"], "1.1.1.1")],
        );
    }
}

#[test]
fn hops_that_envoy_has_walked_are_not_walked_again() {
    // As Istio and Envoy Gateway set it up for one trusted hop.
    let extension = json!({ "name": "xff", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.http.original_ip_detection.xff.v3.XffConfig",
        "xff_num_trusted_hops": 0,
        "skip_xff_append": false,
    }});
    for detection in [
        json!({ "xff_num_trusted_hops": 1 }),
        json!({ "use_remote_address": false, "original_ip_detection_extensions": [extension] }),
    ] {
        for (settings, client) in [
            ("trusted_hops: 1", "2.2.2.2"),
            ("trusted_hops: 2", "1.1.1.1"),
            ("trusted_proxies: [2.2.2.2]", "1.1.1.1"),
        ] {
            let lines = ["2.2.2.2, 6.6.6.6, 1.1.1.1, 2.2.2.2"];
            let cases = ["127.0.0.1", "127.0.0.2"].map(|peer| (peer, &lines[..], client));
            assert_clients_behind(detection.clone(), settings, "X-Forwarded-For", &cases);
        }
    }
}

#[test]
fn forwarded_is_understood_and_an_entry_without_an_address_is_logged() {
    let envoy = assert_clients_behind(
        json!({}),
        "trusted_hops: 1, header: Forwarded",
        "Forwarded",
        &[
            ("127.0.0.2", &["for=198.51.100.7;proto=https"], "198.51.100.7"),
            ("127.0.0.2", &["for=6.6.6.6", "For=\"[2001:db8::17]:4711\""], "2001:db8::/64"),
            ("127.0.0.2", &["for=6.6.6.6, for=unknown"], "127.0.0.2"),
        ],
    );
    envoy.await_log("forwarded holds no address in \"for=unknown\"");
}

#[test]
fn cloudfronts_address_is_understood() {
    assert_clients(
        "trusted_hops: 1, header: CloudFront-Viewer-Address, ipv6_prefix: 128",
        "CloudFront-Viewer-Address",
        &[
            ("127.0.0.2", &["2001:db8:1:2:a:b:c:d:46532"], "2001:db8:1:2:a:b:c:d/128"),
            ("127.0.0.2", &["198.51.100.7:46532"], "198.51.100.7"),
        ],
    );
}
