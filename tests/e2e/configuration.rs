//! How the module and its configuration get into Envoy.

use serde_json::{Value, json};

use crate::per_user;
use crate::support::*;

fn with_configuration(text: String) -> EnvoyBuilder {
    EnvoyBuilder::new(&per_user(1, "1m")).edit(|it| {
        http_filters(it)[0]["typed_config"]["config"]["configuration"]["value"] = text.into()
    })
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
    assert!(module.len() < 1_000_000, "{} bytes", module.len());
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

/// An Envoy without slidegate, to which `add` adds it. It must then limit in Redis.
fn assert_works_when_added(render: &str, add: impl FnOnce(&mut Value, Vec<Value>)) {
    let redis = Redis::start();
    let file = PolicyFile::new(redis.section(EXACT) + &per_user(1, "1m"));
    let mount = tempfile::tempdir().unwrap();
    let module = mount.path().join("plugin.wasm");
    std::fs::copy(project("dist/slidegate.wasm"), &module).unwrap();
    let printed = Output::of(file.command(render).arg("--wasm").arg(module)).ok();
    let builder = EnvoyBuilder::new("policies: []").edit(|bootstrap| {
        bootstrap.as_object_mut().unwrap().remove("stats_config");
        add(bootstrap, documents(&printed));
    });
    assert_eq!(builder.start().statuses("alice"), [200, 429]);
    assert_eq!(redis.keys().len(), 1);
}

fn set_policy(bootstrap: &mut Value, policy: &Value) {
    http_filters(bootstrap)[0]["typed_config"]["config"]["configuration"]["value"] =
        policy.to_string().into();
}

#[test]
fn snippets_work_in_another_bootstrap() {
    assert_works_when_added("render --for snippets", |bootstrap, documents| {
        add_snippets(bootstrap, &documents[0])
    });
}

#[test]
fn what_istio_would_send_to_envoy_without_a_name_works() {
    assert_works_when_added(
        "render --for istio --target app=shop --image example.com/slidegate:1",
        |bootstrap, documents| {
            // Istio does this for every proxy, and leaves the limiter's vm_id empty.
            bootstrap["bootstrap_extensions"] =
                yaml(&read("envoy/bootstrap.yaml"))["bootstrap_extensions"].take();
            http_filters(bootstrap)[0]["typed_config"]["config"]["vm_config"]["vm_id"] = "".into();
            set_policy(bootstrap, &documents[0]["spec"]["pluginConfig"]);
            let patches = documents[1]["spec"]["configPatches"].as_array().unwrap();
            for patch in patches {
                let value = &patch["patch"]["value"];
                match patch["applyTo"] == "NETWORK_FILTER" {
                    true => network_filters(bootstrap).insert(0, value.clone()),
                    false => add_resource(bootstrap, value),
                }
            }
        },
    );
}

#[test]
fn what_envoy_gateway_would_send_to_envoy_without_a_name_works() {
    assert_works_when_added(
        "render --for envoy-gateway --target edge --image example.com/slidegate:1",
        |bootstrap, documents| {
            let merged = yaml(documents[0]["spec"]["bootstrap"]["value"].as_str().unwrap());
            bootstrap.as_object_mut().unwrap().extend(merged.as_object().unwrap().clone());
            set_policy(bootstrap, &documents[1]["spec"]["wasm"][0]["config"]);
            let patches = documents[2]["spec"]["jsonPatches"].as_array().unwrap();
            patches.iter().for_each(|patch| add_resource(bootstrap, &patch["operation"]["value"]));
        },
    );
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
