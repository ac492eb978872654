//! One small bad document for each error, with the start of its message.

use crate::support::*;

#[track_caller]
fn assert_refused(document: &str, expected: &str) {
    let file = PolicyFile::new(document);
    let error = file.run("check").error();
    assert_contains(&error, &format!("error: {}: {expected}", file.path()));
    assert_eq!(error.lines().count(), 1, "{error}");
}

#[test]
fn bad_rules() {
    for (fields, expected) in [
        ("limt: 5, period: 1s", ".limt: unknown field `limt`, expected one of"),
        ("period: 1s", ": missing field `limit`"),
        ("limit: 5", ".period: is required, unless there is a `calendar`"),
        (
            "limit: -1, period: 1s",
            ".limit: expected a whole number from 0 to 10^12, or `unlimited`, found `-1`",
        ),
        ("limit: 1000000000001, period: 1s", ".limit: expected a whole number from 0 to 10^12"),
        (
            "limit: 2.5, period: 1s",
            ".limit: expected a whole number from 0 to 10^12, or `unlimited`, found `2.5`",
        ),
        (
            "limit: [5], period: 1s",
            ".limit: invalid type: sequence, expected a single value or a map",
        ),
        (
            "limit: \"5\\n6\", period: 1s",
            ".limit: expected a whole number from 0 to 10^12, or `unlimited`, found `5\\n6`",
        ),
        (
            "limit: 5, period: 0s",
            ".period: expected a duration such as `10s`, from 1ms to 366d, found `0s`",
        ),
        ("limit: 5, period: 367d", ".period: expected a duration"),
        ("limit: 5, period: 1500us", ".period: expected a duration"),
        ("limit: 5, period: 18446744073709551615s 1000ms", ".period: expected a duration"),
        ("limit: 5, period: 1M", ".period: months and years vary in length"),
        ("limit: 5, period: 1y", ".period: months and years vary in length"),
        ("limit: 5, period: ~", ".period: has no value"),
        ("limit: 5, period: 1s, calendar: day", ".calendar: takes the place of `period`"),
        ("limit: 5, calendar: daily", ".calendar: unknown variant `daily`, expected one of"),
        ("limit: 5, calendar: day, algorithm: token_bucket", ".calendar: is a fixed window"),
        ("limit: 5, period: 1s, burst: 9", ".burst: needs `algorithm: token_bucket`"),
        ("limit: 5, period: 1s, queue: 9", ".queue: needs `algorithm: leaky_bucket`"),
        (
            "limit: 5, period: 1s, algorithm: token_bucket, burst: 0",
            ".burst: expected a whole number from 1",
        ),
        (
            "limit: 5, period: { from: host, default: 1s }, algorithm: fixed_window",
            ".period: must be a constant",
        ),
        ("limit: { from: host }, period: 1s", ".limit.default: is required"),
        (
            "limit: { by: host, default: 1 }, period: 1s",
            ".limit: expected either `from`, or `by` with `cases`",
        ),
        (
            "limit: { from: tier, default: 1 }, period: 1s",
            ".limit.from: unknown attribute `tier`; declare it",
        ),
        (
            "limit: { by: host, cases: { a: x }, default: 1 }, period: 1s",
            ".limit.cases.a: expected a whole number",
        ),
        (
            "limit: { by: host, cases: { A: 1, a: 2 }, default: 1 }, period: 1s",
            ".limit.cases.a: is another spelling",
        ),
        ("limit: 5, period: 1s, refund_on: [2xx, 99]", ".refund_on[1]: expected a status such as"),
        (
            "limit: 5, algorithm: in_flight, period: 1s",
            ".period: does not go with `algorithm: in_flight`",
        ),
        ("limit: 5, algorithm: in_flight, calendar: day", ".calendar: does not go with"),
        ("limit: 5, algorithm: in_flight, refund_on: 5xx", ".refund_on: does not go with"),
        ("limit: 5, algorithm: in_flight, reset_on: 2xx", ".reset_on: does not go with"),
        ("limit: 5, algorithm: in_flight, burst: 9", ".burst: needs `algorithm: token_bucket`"),
        (
            "limit: 5, algorithm: in_flight, expire_after: 10ms",
            ".expire_after: expected a duration",
        ),
        ("limit: 5, period: 1s, expire_after: 1m", ".expire_after: needs `algorithm: in_flight`"),
        ("limit: 5, period: 1s, ban: []", ".ban: expected 1 to 16 durations"),
        ("limit: 5, period: 1s, ban: [1h, 1m]", ".ban[1]: is shorter than the ban before it"),
        ("limit: 5, period: 1s, ban: forever", ".ban: expected a duration"),
        ("limit: 5, period: 1s, reset_on: ok", ".reset_on: expected a status such as"),
        (
            "limit: 5, period: 1s, prefetch: true, algorithm: token_bucket",
            ".prefetch: needs a sliding",
        ),
        ("limit: 5, period: 1s, prefetch: true, settle: 1", ".prefetch: does not go with `settle`"),
        (
            "limit: 5, period: 1s, prefetch: true, reset_on: 200",
            ".prefetch: does not go with `reset_on`",
        ),
        ("limit: 5, period: 1s, share: []", ".share: needs an attribute"),
        ("limit: 5, period: 1s, share: [ip]", ".share[0]: repeats `ip`"),
        ("limit: 5, calendar: day, share: host", ".share: needs a sliding window"),
        ("limit: 5, period: 1s, share: host, ban: 1m", ".share: does not go with `ban`"),
        (
            "limit: 5, period: 1s, share: host, prefetch: true",
            ".share: does not go with `prefetch`",
        ),
        ("limit: 5, period: 1s, weight: 2", ".weight: needs `share`"),
        ("limit: 5, period: 1s, share: host, weight: 0", ".weight: expected a whole number from 1"),
        ("limit: 5, period: 1s, wait: 61s", ".wait: expected a duration"),
        ("limit: 5, period: 1s, header_suffix: -tokens", ".header_suffix: expected a word such as"),
        (
            "limit: { by: ip, cases: { '10.*': 1 }, default: 1 }, period: 1s",
            ".limit.cases.10.*: expected an IP",
        ),
        ("limit: 5, period: 1s, id: 'a b'", ".id: expected up to 64 letters"),
    ] {
        let document = format!("policies: [{{ id: api, rules: [{{ segment: [ip], {fields} }}] }}]");
        assert_refused(&document, &format!("policies[0].rules[0]{expected}"));
    }
}

#[test]
fn bad_policies() {
    const RULE: &str = "{ segment: [ip], limit: 1, period: 1s }";
    for (fields, expected) in [
        ("rules: []", "[0].rules: expected at least one rule"),
        (
            "rules: [RULE, RULE]",
            "[0].rules[1]: an earlier rule is also called `api.ip`; give an `id` only to the one that you are adding",
        ),
        (
            "rules: [RULE] }, { id: api, rules: [RULE]",
            "[1].id: an earlier policy is also called `api`",
        ),
        (
            "rules: [{ segment: [ip, user], limit: 0 }]",
            "[0].rules[0].segment[1]: unknown attribute `user`",
        ),
        ("rules: [{ segment: [ip, ip], limit: 0 }]", "[0].rules[0].segment[1]: repeats `ip`"),
        (
            "rules: [{ segment: [], on_missing: skip, limit: 0 }]",
            "[0].rules[0].on_missing: does nothing",
        ),
        (
            "rules: [RULE], match: { path: [api] }",
            "[0].match.path[0]: expected a path that starts with `/`",
        ),
        (
            "rules: [RULE], match: { path: '/a?b=1' }",
            "[0].match.path: expected a path without query",
        ),
        (
            "rules: [RULE], match: { host: 'a.com:80' }",
            "[0].match.host: expected a host without scheme or port",
        ),
        ("rules: [RULE], match: { method: [] }", "[0].match.method: lists no value"),
        ("rules: [RULE], match: []", "[0].match: is empty"),
        ("rules: [RULE], except: {}", "[0].except: names no attribute"),
        (
            "rules: [RULE], except: [{ ip: ['10.*'] }]",
            "[0].except[0].ip[0]: expected an IP address or a CIDR",
        ),
        (
            "rules: [RULE], shadow: yes",
            "[0].shadow: invalid type: string \"yes\", expected a boolean",
        ),
        (
            "rules: [RULE], response: { status: 42 }",
            "[0].response.status: expected a whole number from 200",
        ),
    ] {
        let document = format!("policies: [{{ id: api, {} }}]", fields.replace("RULE", RULE));
        assert_refused(&document, &format!("policies{expected}"));
    }
}

#[test]
fn bad_sections() {
    for (section, expected) in [
        ("polices: []", "polices: unknown field `polices`"),
        ("redis:", "redis: has no value"),
        ("redis: { mode: sentinel }", "redis.mode: unknown variant `sentinel`"),
        ("redis: { key_prefix: '{a}' }", "redis.key_prefix: must not hold braces"),
        (
            "redis: { timeout: 100 }",
            "redis.timeout: expected a duration such as `10s`, from 2ms to 1m",
        ),
        ("redis: { servers: ['6379'] }", "redis.servers[0]: expected host:port"),
        ("redis: { servers: ['a:port'] }", "redis.servers[0]: expected host:port"),
        (
            "redis: { servers: ['redis://u:p@a'] }",
            "redis.servers[0]: holds a password; take it out",
        ),
        ("redis: { servers: ['redis://a/2'] }", "redis.servers[0]: names a database, but Envoy"),
        ("redis: { servers: ['redis://a?db=2'] }", "redis.servers[0]: has more than a user"),
        ("redis: { servers: ['redis+sentinel://a'] }", "redis.servers[0]: expected redis:// or"),
        ("redis: { servers: ['redis://a'], tls: true }", "redis.servers: rediss:// is with TLS"),
        (
            "redis: { servers: ['rediss://a', 'redis://b'], mode: ring }",
            "redis.servers: rediss:// is with TLS",
        ),
        (
            "redis: { servers: ['redis://u@a', 'redis://v@b'], mode: ring }",
            "redis.servers: all URLs, and",
        ),
        (
            "redis: { servers: [a, 'redis://a:6379'], mode: ring }",
            "redis.servers: lists a server twice",
        ),
        ("redis: { servers: ['a:1', 'b:1'] }", "redis.servers: has several entries"),
        (
            "redis: { servers: ['a:1', { host: a, port: 1 }], mode: ring }",
            "redis.servers: lists a server twice",
        ),
        ("redis: { username: a }", "redis.username: needs a `password`"),
        ("redis: { tls: { cert: a } }", "redis.tls: needs both `cert` and `key`"),
        ("memory: { size: 32 }", "memory.size: expected a size from 64KiB to 4GiB"),
        (
            "client_ip: { trusted_hops: 1, trusted_proxies: [10.0.0.0/8] }",
            "client_ip: has trusted_proxies or",
        ),
        (
            "client_ip: { ipv6_prefix: 129 }",
            "client_ip.ipv6_prefix: expected a whole number from 1 to 128",
        ),
        ("attributes: { ip: { header: a } }", "attributes.ip: is built in"),
        ("attributes: { a: {} }", "attributes.a: expected one of jwt_claim"),
        (
            "attributes: { a: x-a }",
            "attributes.a: invalid type: string \"x-a\", expected a map such as",
        ),
        ("attributes: { a: { header: 'x a' } }", "attributes.a.header: expected a header name"),
        (
            "attributes: { a: { header: a, cache: 1s } }",
            "attributes.a.cache: applies only to redis_key",
        ),
        (
            "attributes: { a: { header: a, redis_key: a } }",
            "attributes.a: reads either the request or Redis",
        ),
        (
            "attributes: { a: { redis_hash: a } }",
            "attributes.a.field_from: is required with redis_hash",
        ),
        (
            "attributes: { a: { redis_hash: a, field_from: b }, b: { redis_hash: b, field_from: a } }",
            "attributes.a.field_from: the lookups form a cycle: a -> b -> a",
        ),
        (
            "attributes: { a: { redis_key: a }, b: { redis_hash: b, field_from: a },
  c: { redis_hash: c, field_from: b }, d: { redis_hash: d, field_from: c } }",
            "attributes.d.field_from: lookups chain 3 deep at most: d -> c -> b -> a",
        ),
        (
            "attributes: { a: { path: '/f/{a}.json' } }",
            "attributes.a.path: expected `{name}` as a whole",
        ),
        (
            "attributes: { a: { path: ['/{a}/{a}'] } }",
            "attributes.a.path[0]: has `{a}` more than once",
        ),
        ("attributes: { a: { path: [] } }", "attributes.a.path: expected a list that is not empty"),
        (
            "attributes: { a: { basic_auth: name } }",
            "attributes.a.basic_auth: unknown variant `name`",
        ),
        (
            "attributes: { a: { header: a, split: '' } }",
            "attributes.a.split: expected text that is not",
        ),
        (
            "client_ip: { ipv4_prefix: 33 }",
            "client_ip.ipv4_prefix: expected a whole number from 1 to 32",
        ),
        ("quota_path: quota", "quota_path: expected a path that starts with `/`"),
        ("quota_path: '/quota/*'", "quota_path: expected one path"),
        (
            "response: { add_headers: { a: \"b\\r\\nc: d\" } }",
            "response.add_headers.a: expected one line",
        ),
        (
            "response: { add_headers: { a: '${user}' } }",
            "response.add_headers.a: `${user}` is none of",
        ),
        (
            "response: { add_headers: { Content-Length: 0 } }",
            "response.add_headers.Content-Length: cannot",
        ),
        (
            "response: { add_headers: { A: 0, a: 1 } }",
            "response.add_headers.a: is another spelling",
        ),
        (
            "response: { headers: [ietf-11, ietf-12] }",
            "response.headers: has ietf-11 or ietf-12, not both",
        ),
        (
            "response: { body: a, content_type: \"a/b\\r\\nx: y\" }",
            "response.content_type: expected a media type",
        ),
    ] {
        assert_refused(&format!("policies: []\n{section}\n"), expected);
    }
}

#[test]
fn a_password_in_the_file_is_refused_and_not_repeated() {
    for section in [
        "password: hunter2",
        "password: 12345",
        "password: { value: hunter2 }",
        "servers: ['redis://:hunter2@a:1']",
        "servers: ['rediss://u:hunter2/@?#@a']",
        "servers: ['redis://a?password=hunter2']",
        "servers: ['redis://u:hunter2']",
        "servers: ['u:hunter2@a']",
        "servers: ['redis://u%3Ahunter2@a']",
        "servers: ['redis://a/?password=hunter2@b']",
        "servers: ['a:1,password=hunter2']",
    ] {
        let error =
            PolicyFile::new(format!("policies: []\nredis: {{ {section} }}")).run("check").error();
        let message = error.split_once(": redis.").unwrap().1;
        assert!(!message.contains("hunter2") && !message.contains("12345"), "{error}");
    }
    for section in ["'redis://:hunter2@a'", "['redis://:hunter2@a']"] {
        let error = PolicyFile::new(format!("policies: []\nredis: {section}")).run("check").error();
        assert!(error.contains("redis: expected a map") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_error_beside_a_secret_does_not_show_it() {
    for amount in ["x", "1.5", "~", "[1]", "{ from: nobody, default: 1 }"] {
        let document = format!(
            "attributes: {{ key: {{ header: k, secret: true }} }}
policies: [{{ id: a, rules: [{{ segment: [], period: 1, limit: {{ by: key, cases: {{ s3cret: {amount} }}, default: 1 }} }}] }}]"
        );
        assert_refused(&document, "policies[0].rules[0].limit.cases.sha256:1ec1c26b");
    }
}

#[test]
fn files_that_are_no_policy() {
    assert_refused("# nothing\n", "the document is empty");
    assert_refused("- a\n", "expected a map with `policies`");
    assert_refused("policies: [\n", "not valid YAML");
    assert_refused("a:\u{a0}1\nb: 2\n", "not valid YAML");
    assert_refused("policies:\n\t- id: a\n", "not valid YAML");
    assert_refused("policies: []\npolicies: []\n", "not valid YAML");
    assert_contains(
        &PolicyFile::named(".json", r#"{"a":1,"a":2}"#).run("check").error(),
        "duplicate key `a`",
    );
    assert_contains(
        &PolicyFile::new(b"# caf\xe9\npolicies: []").run("check").error(),
        "save the file as UTF-8",
    );
}

#[test]
fn documents_past_a_limit() {
    assert_refused(&"#".repeat((1 << 20) + 1), "the document is larger than the limit of 1 MiB");
    let rules = |count| {
        (0..count).map(|id| format!("{{ id: r{id}, segment: [], limit: 0 }},")).collect::<String>()
    };
    let document = |count| format!("policies: [{{ id: api, rules: [{}] }}]", rules(count));
    assert_contains(&PolicyFile::new(document(2000)).run("check").ok(), "2000 rules");
    assert_refused(&document(2001), "policies: 2001 rules are more than the limit of 2000");
    let nested = format!("policies: {}{}", "[".repeat(40), "]".repeat(40));
    assert_contains(&PolicyFile::new(nested).run("check").error(), "nested more than 32 levels");
    let doubling: String =
        (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert_refused(
        &format!("a0: &a0 [x]\n{doubling}"),
        "the document is larger than the limit of 1 MiB once",
    );
    let deeper = format!("policies: {}{}", "[".repeat(100), "]".repeat(100));
    assert_refused(&deeper, "the document is nested more than 32 levels");
}
