//! No credential is ever shown, under a policy that says nothing of secrets.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::json;

use crate::support::*;

const MARKER: &str = "m4rk3r";

/// Each attribute's name, its source, and the curl arguments that send `VALUE` there.
const KINDS: [(&str, &str, &[&str]); 13] = [
    (
        "bearer",
        "header: authorization, strip_prefix: Bearer",
        &["-H", "Authorization: Bearer VALUE"],
    ),
    ("whole", "header: Authorization", &["-H", "Authorization: Token VALUE"]),
    ("listed", "header: [x-tenant, x-api-key]", &["-H", "X-Api-Key: VALUE"]),
    ("signed", "header: x-hub-signature", &["-H", "X-Hub-Signature: VALUE"]),
    ("jar", "header: cookie", &["-H", "Cookie: sid=VALUE"]),
    ("crumb", "cookie: sid", &["-H", "Cookie: theme=dark; sid=VALUE"]),
    ("asked", "query: api_key", &["--get", "-d", "api_key=VALUE"]),
    ("camel", "query: accessToken", &["--get", "-d", "accessToken=VALUE"]),
    ("login", "basic_auth: user", &["-u", "VALUE:"]),
    ("phrase", "basic_auth: password", &["-u", "bob:VALUE"]),
    ("form", "body: password", &["-d", "password=VALUE"]),
    ("nested", "body: [auth, client_secret]", &["-d", r#"{"auth":{"client_secret":"VALUE"}}"#]),
    ("raw", "property: [request, headers, x-session-id]", &["-H", "X-Session-Id: VALUE"]),
];

/// Every kind has a rule that bans, a shadow rule, and a listed value.
fn document() -> String {
    let attributes = KINDS.map(|(name, source, _)| format!("  {name}: {{ {source} }}\n"));
    let policies = KINDS.map(|(name, ..)| {
        let scope = format!("match: {{ path: /{name} }}, except: {{ {name}: {MARKER}-exempt }}");
        let limit = format!("{{ by: {name}, cases: {{ {MARKER}-pro: 9 }}, default: 1 }}");
        let rule = format!("segment: [{name}], limit: {limit}, period: 1h");
        format!(
            "  - {{ id: {name}, {scope}, rules: [{{ {rule}, ban: 1h }}] }}
  - {{ id: try-{name}, shadow: true, {scope}, rules: [{{ {rule} }}] }}\n"
        )
    });
    format!(
        "quota_path: /quota\nattributes:\n{}policies:\n{}",
        attributes.concat(),
        policies.concat()
    )
}

#[track_caller]
fn assert_hidden(place: &str, text: &str) {
    let encoded = [format!("{MARKER}:"), format!("bob:{MARKER}")].map(|it| BASE64.encode(it));
    for spelling in encoded.iter().map(|it| &it[..8]).chain([MARKER]) {
        let line = text.lines().find(|line| line.to_lowercase().contains(&spelling.to_lowercase()));
        assert_eq!(line, None, "in {place}");
    }
}

#[test]
fn a_marker_sent_as_each_kind_of_credential_is_nowhere_to_be_read() {
    let (redis, access_log) = (Redis::start(), PolicyFile::new(""));
    let envoy = EnvoyBuilder::new(&(redis.section(EXACT) + &document()))
        .run(&format!("--access-log {}", access_log.path()));
    let run = |words: &str, more: &[&str]| {
        let output = Output::of(envoy.policy.command(words).args(more));
        assert_hidden(words, &(output.stdout.clone() + &output.stderr));
        output.ok()
    };

    for (name, _, arguments) in KINDS {
        let arguments = Vec::from_iter(arguments.iter().map(|it| it.replace("VALUE", MARKER)));
        let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
        let replies = [name, name, "quota"].map(|path| envoy.curl(&format!("/{path}"), &arguments));
        assert_eq!(replies.each_ref().map(|it| it.status), [200, 429, 200], "{name}");
        assert_hidden("a reply", &format!("{replies:?}"));
        envoy.await_log(&format!("rule={name}.{name} "));
    }
    eventually("every request is logged", || {
        read(access_log.path()).lines().count() == 3 * KINDS.len()
    });
    let keys = redis.keys();
    assert_eq!(keys.iter().filter(|key| key.ends_with(":ban")).count(), KINDS.len());
    assert_hidden("Redis", &keys.join("\n"));
    assert_hidden("the log", &envoy.process.log());
    assert_hidden("the access log", &read(access_log.path()));
    assert_hidden("the metrics", &envoy.admin("/stats/prometheus"));
    assert_hidden("the dump", &Client::new(envoy.admin_port).request("GET /config_dump", b"").body);

    let mut line = json!({ "time": 1, "path": format!("/asked?api_key={MARKER}") });
    KINDS.iter().for_each(|(name, ..)| line[name] = MARKER.into());
    let log = PolicyFile::new(format!("{line}\n{line}\n{MARKER}\n"));
    let request =
        json!({ "url": format!("/asked?api_key={MARKER}"), "headers": { "x-api-key": MARKER } });
    let step = json!({ "times": 2, "request": request, "expect": "admitted" });
    let cases = PolicyFile::new(json!({ "cases": [{ "name": "a", "steps": [step] }] }).to_string());
    for format in [&[][..], &["--json"]] {
        assert_contains(&run("top -n 99", format), "sha256:");
        assert_contains(&run(&format!("replay {}", log.path()), format), "asked.asked");
        run("check", format);
        run("migrate", format);
        let doctor = envoy.doctor(&format.concat());
        let failed = Output::of(envoy.policy.command("test").arg(cases.path()).args(format));
        assert_eq!((doctor.status, failed.status), (Some(0), Some(1)));
        assert_hidden("doctor and test", &(doctor.stdout + &failed.stdout + &failed.stderr));
        for (name, _, arguments) in KINDS {
            let value = match name {
                "whole" => format!("{name}=Token {MARKER}"),
                "jar" => format!("{name}=sid={MARKER}"),
                _ => format!("{name}={MARKER}"),
            };
            let given = match arguments {
                [flag @ ("-H" | "-d"), text] if name != "raw" => {
                    [*flag, &text.replace("VALUE", MARKER)].map(String::from)
                }
                _ => ["--attr".to_owned(), value.clone()],
            };
            let explain = format!("explain /{name}?api_key={MARKER}");
            assert_contains(&run(&explain, &[&[&*given[0], &given[1]], format].concat()), "{#");
            assert_contains(&run("status", &[&[&*value], format].concat()), "ban");
        }
    }
    run("top --csv", &[]);
    for target in ["--upstream a:1", "--for snippets", "--for ecds"] {
        run(&format!("render {target}"), &[]);
    }
    Mesh::BOTH.iter().for_each(|mesh| _ = run(&mesh.arguments(), &[]));
    assert_contains(&run(&format!("reset asked={MARKER}"), &[]), "cleared asked.asked");
}

#[test]
fn a_mistake_beside_a_listed_credential_does_not_show_it() {
    for listed in [
        format!("limit: {{ by: key, cases: {{ {MARKER}: 1, {MARKER}: 2 }} }}"),
        format!("limit: {{ by: key, cases: {{ {MARKER}: many }} }}"),
        format!("limit: {{ by: key, cases: {{ {MARKER}: 1, ] }}"),
    ] {
        let file = PolicyFile::new(format!(
            "attributes: {{ key: {{ header: x-api-key }} }}
policies: [{{ id: a, rules: [{{ segment: [key], period: 1s, {listed} }}] }}]"
        ));
        assert_hidden("check", &file.run("check").error());
    }
    let twice = format!(r#"{{ "limit": {{ "cases": {{ "{MARKER}": 1, "{MARKER}": 2 }} }} }}"#);
    assert_hidden("check", &PolicyFile::named(".json", twice).run("check").error());
}

#[test]
fn a_path_or_a_query_that_holds_a_credential_is_hidden_whole() {
    for (source, segment) in
        [("path: '/hooks/{a}/{token}'", "a, path"), ("header: ':path'", "a"), ("query: sig", "a")]
    {
        let file = PolicyFile::new(format!(
            "attributes: {{ a: {{ {source} }} }}
policies: [{{ id: api, rules: [{{ segment: [{segment}], limit: 1, period: 1h }}] }}]"
        ));
        let explained = file.run(&format!("explain /hooks/7/{MARKER}?sig={MARKER}")).ok();
        assert_contains(&explained, "#");
        assert_hidden(source, &explained);
    }
}

#[test]
fn a_lookup_asks_by_the_digest_only_where_the_policy_says_secret() {
    let digest = "1ec1c26b50d5d3c58d9583181af8076655fe00756bf7285940ba3670f99fcba0";
    let hidden = format!("#{}", &digest[..32]);
    for (setting, field, tag) in [
        ("", "s3cret", &*hidden),
        ("secret: true", digest, &hidden),
        ("secret: false", "s3cret", "s3cret"),
    ] {
        let (redis, envoy) = crate::start(&format!(
            "attributes: {{ key: {{ header: x-api-key, {setting} }}, own: {{ redis_hash: own, field_from: key }} }}
policies: [{{ id: api, rules: [{{ segment: [key], limit: {{ from: own, default: 1 }}, period: 1h }}] }}]"
        ));
        redis.run(&format!("HSET own {field} 7"));
        assert_eq!(envoy.with_header("X-Api-Key: s3cret").limit(), 7, "{setting}");
        assert_eq!(redis.keys(), ["own".to_owned(), format!("ratelimit:{{{tag}}}:v1:api.key:sw")]);
    }
}
