//! How the module and its configuration get into Envoy.

use serde_json::json;

use crate::per_user;
use crate::support::*;

fn with_configuration(text: String) -> EnvoyBuilder {
    EnvoyBuilder::new(&per_user(1, "1m"))
        .edit(|it| *Host::tested().policy_in(&mut http_filters(it)[0]) = text.into())
}

#[test]
fn a_bad_policy_stops_envoy_with_the_message_of_check() {
    for rule in [
        json!({ "segment": [], "limt": 1 }),
        json!({ "segment": ["nobody"], "limit": 1, "period": 1 }),
    ] {
        let document = json!({ "policies": [{ "id": "api", "rules": [rule] }] }).to_string();
        let file = PolicyFile::new(&document);
        let error = file.run("check").error();
        let message = error.split_once(&format!("{}: ", file.path())).unwrap().1;
        assert!(
            message.starts_with("policies[0].rules[0].") && message.lines().count() == 1,
            "{message}"
        );

        let builder = with_configuration(document);
        let mut envoy = Process::start(&mut builder.command());
        eventually("Envoy stops", || !envoy.is_running());
        assert_eq!(
            envoy.log().matches(&format!("slidegate: {message}")).count(),
            1,
            "{}",
            envoy.log()
        );
    }
}

#[test]
fn the_filter_warns_of_settings_that_only_the_command_line_uses() {
    let envoy =
        with_configuration(json!({ "redis": { "servers": ["a:1"] }, "policies": [] }).to_string())
            .start();
    envoy.await_log("the filter ignores redis.servers");
}

#[test]
fn the_module_is_small_and_imports_only_what_envoy_has() {
    let module = std::fs::read(project("dist/slidegate.wasm")).unwrap();
    assert!(module.len() < 1_200_000, "{} bytes", module.len());
    let mut imports = Vec::new();
    for payload in wasmparser::Parser::new(0).parse_all(&module) {
        if let wasmparser::Payload::ImportSection(section) = payload.unwrap() {
            imports.extend(
                section.into_imports().map(|it| it.map(|it| (it.module, it.name)).unwrap()),
            );
        }
    }
    assert!(imports.contains(&("env", "proxy_http_call")));
    imports.retain(|(module, name)| !(*module == "env" && name.starts_with("proxy_")));
    imports.sort_unstable();
    assert_eq!(imports, ["clock_time_get", "random_get"].map(|it| ("wasi_snapshot_preview1", it)));
}

#[test]
fn snippets_work_in_another_bootstrap() {
    let redis = Redis::start();
    let file = PolicyFile::new(redis.section(EXACT) + &per_user(1, "1m"));
    let printed = Output::of(
        Host::tested().render(Build::Current, &mut file.command("render --for snippets")),
    )
    .ok();
    let builder = EnvoyBuilder::new("policies: []").edit(|bootstrap| {
        bootstrap.as_object_mut().unwrap().remove("stats_config");
        add_snippets(bootstrap, &yaml(&printed));
    });
    assert_eq!(builder.start().statuses("alice"), [200, 429]);
    assert_eq!(redis.keys().len(), 1);
}

#[test]
fn run_takes_host_names_and_another_module() {
    let (redis, upstream, port) = (Redis::start(), Upstream::start(), free_port());
    let file = PolicyFile::new(redis.section(EXACT) + &per_user(1, "1m"));
    let mut run = file.command(&format!(
        "run --listen localhost:{port} --upstream localhost:{} -- --concurrency 1",
        upstream.port
    ));
    run.env("SLIDEGATE_WASM", project("dist/slidegate.wasm")).env("PATH", search_path());
    let _envoy = Process::listening(&mut run, port);
    assert_eq!(
        [(); 2].map(|()| curl(&format!("http://127.0.0.1:{port}/"), &[]).status),
        [200, 429]
    );
}
