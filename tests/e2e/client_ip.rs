//! An address that can be neither forged nor multiplied.

use crate::support::*;
use crate::{rules, start};

/// Each case is the peer, the lines of the header, and whose counter the request must go to.
fn assert_clients(settings: &str, header: &str, cases: &[(&str, &[&str], &str)]) {
    let rules = rules("{ segment: [ip], limit: 9, period: 1h }");
    let (redis, envoy) = start(&format!("client_ip: {{ {settings} }}\n{rules}"));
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
    let redis = Redis::start();
    let settings = "client_ip: { trusted_hops: 1, skip_xff_append: true }\n";
    let policy =
        redis.section(EXACT) + settings + &rules("{ segment: [ip], limit: 9, period: 1h }");
    let envoy =
        EnvoyBuilder::new(&policy).edit(|it| manager(it)["skip_xff_append"] = true.into()).start();
    envoy.with_header("X-Forwarded-For: 6.6.6.6, 1.1.1.1");
    assert_eq!(redis.keys(), ["ratelimit:{1.1.1.1}:v1:api.ip:sw"]);
}
