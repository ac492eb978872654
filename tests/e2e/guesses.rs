//! Keys cannot be guessed faster than a rule on `ip` allows.

use crate::support::*;

fn start() -> (Redis, Envoy) {
    let (redis, envoy) = crate::start(
        "quota_path: /quota
attributes:
  key: { header: authorization, strip_prefix: Bearer }
  team: { redis_hash: teams, field_from: key }
policies:
  - { id: keys, rules: [{ segment: [team], limit: 99, period: 1h, on_missing: unauthorized }] }
  - { id: guard, rules: [{ segment: [ip], limit: 3, period: 1h }] }",
    );
    redis.run("HSET teams right acme");
    (redis, envoy)
}

fn ask(envoy: &Envoy, path: &str, key: &str) -> Response {
    envoy.curl(path, &["-H", &format!("Authorization: Bearer {key}")])
}

/// Without what depends on the time.
fn shape(response: &Response) -> String {
    regex::Regex::new(r"\d\d+").unwrap().replace_all(&format!("{response:?}"), "").into()
}

#[test]
fn after_three_wrong_keys_a_right_one_and_a_wrong_one_get_the_same_answer() {
    for path in ["/", "/quota"] {
        let (_redis, envoy) = start();
        let guesses = Vec::from_iter((0..50).map(|it| ask(&envoy, path, &format!("wrong{it}"))));
        let refusals = guesses.iter().map(|it| it.status == 429);
        assert_eq!(
            Vec::from_iter(refusals),
            [[false; 3].as_slice(), &[true; 47]].concat(),
            "{path}"
        );
        assert_eq!(shape(&ask(&envoy, path, "right")), shape(&ask(&envoy, path, "wrong")));
        assert_eq!((ask(&envoy, "/", "right").status, envoy.forwarded()), (429, 0));
        let elsewhere = ["--interface", "127.0.0.2", "-H", "Authorization: Bearer right"];
        assert_eq!(envoy.curl("/", &elsewhere).status, 200);
    }
}

#[test]
fn a_known_caller_reads_its_quotas_for_nothing() {
    let (_redis, envoy) = start();
    assert_eq!([(); 9].map(|()| ask(&envoy, "/quota", "right").status), [200; 9]);
    assert_eq!(ask(&envoy, "/", "right").remaining(), 2);
}

#[test]
fn a_401_says_how_to_send_the_credential() {
    for (source, challenge) in [
        ("header: authorization, strip_prefix: Token", "Token"),
        ("header: authorization, basic_auth: user", r#"Basic realm="api", Bearer"#),
        ("header: x-api-key", "ApiKey"),
    ] {
        let envoy = Envoy::start(&format!(
            "attributes: {{ key: {{ {source} }} }}
policies: [{{ id: a, rules: [{{ segment: [key], limit: 1, period: 1h, on_missing: unauthorized }}] }}]"
        ));
        let reply = envoy.get("/");
        assert_eq!((reply.status, reply.header("www-authenticate")), (401, Some(challenge)));
    }
}
