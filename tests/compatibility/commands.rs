//! The release's example policies, flags and `--json` fields.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

/// Later releases may add fields, and nothing else.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, old) in fields {
                assert_extends(&new[name], old, &format!("{path}.{name}"));
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_extends(new, old, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(new, old, "today's, then the release's, at {path}"),
    }
}

/// Runs the command in both builds, and returns the release's result.
#[track_caller]
fn assert_same_json(file: &PolicyFile, words: &str, prepare: impl Fn()) -> Value {
    let [old, new] = [Build::Release, Build::Current].map(|build| {
        prepare();
        Output::of(file.command_of(build, words).arg("--json")).json()
    });
    assert_extends(&new, &old, &format!("`{words}`"));
    old
}

fn examples() -> Vec<PolicyFile> {
    let folder = Build::Release.path("envoy/policies");
    let paths = files(folder.to_str().unwrap(), "yaml");
    paths.iter().map(|path| PolicyFile::new(std::fs::read(path).unwrap())).collect()
}

const PATHS: [&str; 5] = ["/", "/api/x", "/login", "/export?count=900", "/healthz"];

#[test]
fn example_policies_check_and_explain_as_they_did() {
    let schema = jsonschema::validator_for(&yaml(&read("envoy/policy.schema.json"))).unwrap();
    for file in examples() {
        schema.validate(&yaml(&read(file.path()))).unwrap();
        assert_same_json(&file, "check", || {});
        for path in PATHS {
            let flags = "-X POST -H X-User-Id:alice --header Authorization:k --ip 192.0.2.7";
            assert_same_json(&file, &format!("explain {path} {flags} --attr route=r"), || {});
            assert_same_json(&file, &format!("explain {path}"), || {});
        }
    }
}

#[test]
fn example_policies_render_for_every_target_and_load_in_envoy() {
    for file in examples() {
        let named = [
            "render --for snippets --wasm /m.wasm".to_owned(),
            Mesh::IstioSidecar.arguments(),
            Mesh::EnvoyGateway.arguments(),
        ];
        for words in named {
            let [old, new] = [Build::Release, Build::Current].map(|build| {
                let printed = Output::of(&mut file.command_of(build, &words)).ok();
                let kind = |document: &str| yaml(document)["kind"].take();
                printed.split("---\n").map(kind).collect::<Vec<_>>()
            });
            assert_eq!(new, old, "{words}");
        }
        let (redis, text) = (Redis::start(), read(file.path()));
        let section = text.lines().find(|line| line.starts_with("redis:")).unwrap();
        let policy = text.replace(section, &redis.section(EXACT));
        let envoy = EnvoyBuilder::mixed(Build::Release, Build::Current, &policy).start();
        let digest = hex::encode(Sha256::digest("k"));
        redis.run(&format!("HSET key:org {digest} acme"));
        for path in PATHS.iter().chain(&["/reports/x", "/v1/messages"]) {
            let headers =
                ["-X", "POST", "-H", "Authorization: k", "-H", &format!("X-User-Id: {path}")];
            let request = [&headers[..], &["-d", "model=m"]].concat();
            assert_eq!(envoy.curl(path, &request).status, 200, "{path} under {text}");
        }
        assert!(envoy.decisions("allowed") > 0, "{text}");
    }
}

#[test]
fn a_log_replays_as_it_did() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut line = |number: u64| {
        let line = json!({
            "time": 1_772_366_400_000 + 8 * number + rng.u64(..500),
            "method": "POST",
            "path": rng.choice(PATHS.iter().chain(&["/reports/x"; 8]).chain(&["/v1/messages"]).collect::<Vec<_>>()),
            "remote_addr": format!("192.0.2.{}", rng.u8(..2)),
            "x-user-id": rng.choice(["alice", "bob", ""]),
            "authorization": rng.choice(["k", ""]),
            "tier": rng.choice(["pro", "", "", ""]),
            "org": "acme",
            "model": "m",
            "status": rng.choice([200, 401]),
        });
        format!("{line}\n")
    };
    let log = PolicyFile::new((0..8000).map(&mut line).collect::<String>() + "garbage\n");
    for file in examples() {
        let report = assert_same_json(&file, &format!("replay {} --reorder 2s", log.path()), || {});
        assert!(report["refused"].as_u64() > Some(0), "{}", read(file.path()));
    }
}

#[test]
fn status_and_reset_answer_as_they_did() {
    let redis = Redis::start();
    let policy = redis.section(EXACT) + &crate::policies(crate::RULES);
    let envoy = crate::envoy_of(Build::Release, &policy.replace("[user]", "[user, method]"));
    let file = &envoy.policy;
    assert_same_json(file, "status user=alice method=GET", || {});
    let spend = || _ = envoy.curl("/", &["-H", "X-User-Id: alice", "-H", "X-Rule: sliding"]);
    let reset = assert_same_json(file, "reset user=alice method=GET", spend);
    assert_eq!(reset["counters"][0]["existed"], true);
    assert_same_json(file, "reset user=alice method=GET --rule fixed.user+method", || {});
}

#[test]
fn every_command_and_flag_is_still_there() {
    let help = |build: Build, command: &str| {
        Output::of(build.command().args(command.split_terminator(' ')).arg("--help")).ok()
    };
    let listed = |pattern: &str, help: &str| -> BTreeSet<String> {
        Regex::new(pattern).unwrap().captures_iter(help).map(|it| it[1].to_owned()).collect()
    };
    let mut commands = listed(r"(?m)^  ([a-z]+)  ", &help(Build::Release, ""));
    assert!(commands.remove("help") && commands.len() == 13, "{commands:?}");
    for command in commands.iter().map(String::as_str).chain([""]) {
        let [old, new] = [Build::Release, Build::Current]
            .map(|build| listed(r"\s(--?[A-Za-z][a-z-]*)", &help(build, command)));
        assert!(old.contains("--help") && old.is_subset(&new), "{command}: {old:?}, now {new:?}");
    }
}
