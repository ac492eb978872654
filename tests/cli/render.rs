//! `slidegate render`. `tests/e2e` loads its output into Envoy.

use serde_json::json;

use crate::support::*;

const ADDRESSES: &str = "render --listen 127.0.0.1:1 --upstream app:2";

fn filter_configuration(bootstrap: &str) -> serde_json::Value {
    let text =
        http_filters(&mut yaml(bootstrap))[0]["typed_config"]["config"]["configuration"]["value"]
            .take();
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

#[test]
fn the_committed_bootstrap_is_current() {
    let arguments = "render envoy/policies/compose.yaml --listen 0.0.0.0:8080 --upstream upstream:8080 --wasm /etc/envoy/slidegate.wasm";
    let rendered = Output::of(slidegate().args(arguments.split(' '))).ok();
    let lines = rendered.lines().filter(|line| !line.contains("# A small module"));
    let lines = lines.map(|line| match line.split_once("inline_bytes: ") {
        Some((indent, _)) => format!("{indent}filename: /etc/envoy/slidegate.wasm\n"),
        None => format!("{line}\n"),
    });
    assert!(lines.collect::<String>() == read("envoy/bootstrap.yaml"), "run `make generated`");
}

#[test]
fn the_bridge_is_small() {
    let rendered = PolicyFile::new("redis: { servers: ['a:1'] }\npolicies: []").run(ADDRESSES).ok();
    let (_, encoded) = rendered.lines().find_map(|line| line.split_once("inline_bytes: ")).unwrap();
    assert!(encoded.len() / 4 * 3 < 40_000);
}

#[test]
fn envoy_needs_one_file_and_compiles_it_once() {
    let file = PolicyFile::new("redis: { servers: ['a:1'] }\npolicies: []");
    for words in [ADDRESSES, "render --for snippets"] {
        let rendered = file.run(&format!("{words} --wasm /the.wasm")).ok();
        let counts = ["/the.wasm", "inline_bytes: "].map(|it| rendered.matches(it).count());
        assert_eq!(counts, [1, 1], "{words}");
    }
}

#[test]
fn the_users_text_stays_text() {
    for text in [
        "no",
        "1e3",
        "a: b # c",
        "- x\n- y\n",
        " \"'\\\n\n",
        "\u{7f}\u{85}\u{2028}\u{feff}é😀",
        "*a",
        "{}",
    ] {
        let cases = json!({ "by": "route", "cases": { text: 1 }, "default": 1 });
        let policy = json!({ "response": { "body": text }, "policies": [{ "id": "a", "rules": [{ "segment": [], "limit": cases, "period": 1 }] }] });
        let file = PolicyFile::named(".json", policy.to_string());
        assert_eq!(filter_configuration(&file.run(ADDRESSES).ok()), policy, "{text:?}");
        let manifest = yaml(&file.run(&Mesh::IstioSidecar.arguments()).ok());
        let plugin =
            &manifest["spec"]["configPatches"][0]["patch"]["value"]["typed_config"]["config"];
        let rendered = plugin["configuration"]["value"].as_str().unwrap();
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(rendered).unwrap(),
            policy,
            "{text:?}"
        );
    }
}

#[test]
fn the_filter_gets_no_connection_settings_and_no_secret_values() {
    let file = PolicyFile::new(
        "redis: { servers: ['a:1'], timeout: 1s, username: u, password: { env: P }, tls: true }
attributes: { key: { header: k, secret: true } }
except: [{ key: [s3cret-one, 'test_*'] }]
policies: [{ id: a, rules: [{ segment: [], period: 1s, limit: { by: key, cases: { s3cret-two: 7 }, default: 1 } }] }]",
    );
    let rendered = file.run(ADDRESSES).ok();
    assert!(!rendered.contains("s3cret"));
    let configuration = filter_configuration(&rendered);
    assert_eq!(configuration["redis"], json!({ "timeout": "1s" }));
    let rendered = PolicyFile::new(configuration.to_string());
    for key in ["s3cret-one", "s3cret-two", "test_1", "other"] {
        let words = format!("explain / -H k:{key}");
        assert_eq!(rendered.run(&words).ok(), file.run(&words).ok());
    }
    assert_contains(&rendered.run("explain / -H k:s3cret-two").ok(), "7 per 1s");
}

#[test]
fn missing_and_stray_flags_say_what_to_do() {
    let file = PolicyFile::new("redis: { servers: ['a:1'] }\npolicies: []");
    for (words, expected) in [
        ("render", "needs --upstream"),
        ("render --listen example.com:1 --upstream a:1", "Envoy listens on IP addresses"),
        ("render --listen 8080 --upstream a:1", "expected host:port"),
        ("render --for istio", "need --target and --image"),
        ("render --for snippets --listen 127.0.0.1:1", "apply only to a whole bootstrap"),
        (
            "render --for envoy-gateway --name a --listener a --target a --image b --wasm /a.wasm",
            "must end in /plugin.wasm",
        ),
        ("render --for ecds --access-log -", "apply only to a whole bootstrap"),
        ("render --for ecds --ecds-path limiter.yaml", "must be absolute"),
        ("render --for snippets --ecds-path /a.yaml", "needs --for ecds"),
        ("render --for snippets --image a", "need --for istio"),
    ] {
        assert_contains(&file.run(words).error(), expected);
    }
    assert_contains(
        &PolicyFile::new("redis: {}\npolicies: []").run(ADDRESSES).error(),
        "redis.servers: is required",
    );
}

#[test]
fn urls_and_default_ports_render_as_the_fields_do() {
    let render = |redis: &str| {
        let policy =
            format!("redis: {{ mode: failover, password: {{ env: P }}, {redis} }}\npolicies: []");
        PolicyFile::new(policy).run(ADDRESSES).ok()
    };
    let expected = render("servers: ['a:6379', '[::1]:6379', 'c:7'], username: 'u@x', tls: true");
    for same in [
        "servers: ['rediss://u%40x@a', 'rediss://u@x@[::1]/', 'REDISS://c:7/0']",
        "servers: [a, '::1', ' rediss://c:7 '], username: 'u@x'",
        "servers: [{ host: a }, '[::1]', 'valkeys://u%40x@c:7'], username: 'u@x', tls: {}",
    ] {
        assert!(render(same) == expected, "{same}");
    }
}

#[test]
fn a_bootstrap_listens_on_loopback_by_default_and_says_how_to_get_the_module() {
    let output = PolicyFile::new("policies: []").run("render --upstream a:1");
    assert_contains(&output.stderr, "`slidegate module /etc/envoy/slidegate.wasm`");
    let address = &yaml(&output.ok())["static_resources"]["listeners"][0]["address"];
    assert_eq!(address["socket_address"], json!({ "address": "127.0.0.1", "port_value": 8080 }));
}

#[test]
fn an_installed_module_of_another_version_gets_a_warning() {
    let stderr = |module: &str| {
        let policy = PolicyFile::new("policies: []");
        Output::of(policy.command("render --for snippets").env("SLIDEGATE_WASM", module)).stderr
    };
    assert_contains(&stderr("Cargo.toml"), "Cargo.toml is not this command's module");
    assert!(!stderr("dist/slidegate.wasm").contains("module"));
}

#[test]
fn each_form_for_a_manager_that_may_believe_the_client_notes_the_peer() {
    let file = PolicyFile::new("policies: [{ id: a, rules: [{ segment: [ip], limit: 0 }] }]");
    for form in ["snippets", "ecds", "istio --name a --target app=web --image a"] {
        let rendered = file.run(&format!("render --for {form}")).ok();
        assert_contains(&rendered, "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%");
    }
}

#[test]
fn what_does_not_go_with_a_host_is_refused() {
    let late =
        "attributes: { units: { property: [metadata, filter_metadata, billing, usage, units] } }
policies: [{ id: api, rules: [{ segment: [], limit: 9, period: 1h, settle: { from: units } }] }]";
    for (flags, expected) in [
        ("--for snippets --host native", "attributes.units: the native host cannot read this"),
        ("--for istio --host native", "need --host wasm"),
        ("--for snippets --host native --wasm /a.wasm", "--wasm does not go"),
        ("--for snippets --socket /a.sock", "--socket needs --host native"),
        ("--for snippets --host native --socket @abstract", "must be an absolute path"),
    ] {
        assert_contains(&PolicyFile::new(late).run(&format!("render {flags}")).error(), expected);
    }
}

#[test]
fn the_native_hosts_socket_differs_between_envoys_and_stays_through_a_reload() {
    let socket = |timeout: &str, words: &str| {
        let file = PolicyFile::new(format!(
            "redis: {{ servers: ['a:1'], timeout: {timeout} }}\npolicies: []"
        ));
        let rendered = file.run(&format!("{words} --host native")).ok();
        assert!(!rendered.contains("wasm.v3") && !rendered.contains("internal_listener"));
        rendered
            .lines()
            .find_map(|line| Some(line.split_once("filter_name: ")?.1.to_owned()))
            .unwrap()
    };
    assert_eq!(socket("1s", "render --for ecds"), socket("2s", "render --for ecds"));
    assert_ne!(socket("1s", ADDRESSES), socket("1s", &ADDRESSES.replace(".1:1", ".1:3")));
    let snippets = "render --for snippets";
    assert_eq!(socket("1s", snippets), socket("1s, on_error: deny", snippets));
    assert_eq!(socket("1s", "render --for snippets --socket /run/a.sock"), "/run/a.sock");
}
