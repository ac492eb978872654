//! `ip` in an Envoy whose connection manager is not slidegate's own.

use serde_json::{Value, json};

use crate::rules;
use crate::support::*;

const PEER: &str = "127.0.0.9";

fn policy(redis: &Redis, client_ip: &str) -> String {
    let rules = rules("{ segment: [ip], limit: 9, period: 1h }");
    format!("{}client_ip: {{ {client_ip} }}\n{rules}", redis.section(EXACT))
}

/// Whose counter a request from [`PEER`] goes to.
fn client_of(port: u16, redis: &Redis, arguments: &[&str]) -> String {
    curl(&format!("http://127.0.0.1:{port}/"), &[&["--interface", PEER], arguments].concat());
    let client = redis.keys().concat().split(['{', '}']).nth(1).unwrap().to_owned();
    redis.run("FLUSHALL");
    client
}

fn extension(kind: &str, mut fields: Value) -> Value {
    let family = "type.googleapis.com/envoy.extensions.http.original_ip_detection";
    fields["@type"] = format!("{family}.{kind}").into();
    json!({ "original_ip_detection_extensions": [{ "name": kind, "typed_config": fields }] })
}

#[test]
fn with_the_snippets_it_is_the_peer_unless_the_policy_or_envoy_trusts_a_proxy() {
    let redis = Redis::start();
    let xff = |fields| extension("xff.v3.XffConfig", fields);
    let custom =
        extension("custom_header.v3.CustomHeaderConfig", json!({ "header_name": "x-client" }));
    let cases = [
        (json!({}), "", PEER),
        (json!({}), "trusted_hops: 1", "1.1.1.1"),
        (json!({}), "trusted_hops: 2", "2.2.2.2"),
        (json!({}), "trusted_proxies: [127.0.0.9, 1.1.1.1]", "2.2.2.2"),
        (json!({}), "trusted_proxies: [1.1.1.1]", PEER),
        (json!({ "use_remote_address": true }), "", PEER),
        (json!({ "use_remote_address": true }), "trusted_hops: 1", "1.1.1.1"),
        (json!({ "use_remote_address": true, "xff_num_trusted_hops": 1 }), "", "1.1.1.1"),
        (json!({ "xff_num_trusted_hops": 1 }), "", "2.2.2.2"),
        (xff(json!({ "xff_num_trusted_hops": 1 })), "", "2.2.2.2"),
        (xff(json!({ "xff_num_trusted_hops": 0, "skip_xff_append": false })), "", "1.1.1.1"),
        (custom, "", "4.4.4.4"),
    ];
    let builders = cases.iter().map(|(fields, client_ip, _)| {
        let mut fields = fields.clone();
        fields["use_remote_address"] = (fields["use_remote_address"] == true).into();
        EnvoyBuilder::with_snippets(&policy(&redis, client_ip), fields)
    });
    let (_envoy, ports) = EnvoyBuilder::start_as_one(builders.collect());
    for ((fields, client_ip, client), port) in cases.into_iter().zip(ports) {
        let headers =
            ["-H", "X-Forwarded-For: 3.3.3.3, 2.2.2.2, 1.1.1.1", "-H", "X-Client: 4.4.4.4"];
        assert_eq!(client_of(port, &redis, &headers), client, "{fields} and {client_ip}");
        assert_eq!(client_of(port, &redis, &[]), PEER, "{fields} and {client_ip}");
    }
}

#[test]
fn under_the_proxy_protocol_the_peer_is_the_client_that_it_names() {
    let redis = Redis::start();
    let builder =
        EnvoyBuilder::with_snippets(&policy(&redis, ""), json!({ "use_remote_address": false }));
    let kind =
        "type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol";
    let filters = json!([{ "name": "proxy", "typed_config": { "@type": kind } }]);
    let envoy = builder
        .edit(|it| it["static_resources"]["listeners"][0]["listener_filters"] = filters)
        .start();
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", envoy.port)).unwrap();
    let request = "PROXY TCP4 192.0.2.7 192.0.2.1 4711 80\r\n\
                   GET / HTTP/1.1\r\nhost: test\r\nx-forwarded-for: 1.1.1.1\r\n\r\n";
    std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
    assert_eq!(Response::read(&mut std::io::BufReader::new(stream)).unwrap().status, 200);
    assert_eq!(redis.keys(), ["ratelimit:{192.0.2.7}:v1:api.ip:sw"]);
}

#[test]
fn no_mesh_lets_a_client_choose_it() {
    let redis = Redis::start();
    for mesh in [Mesh::IstioSidecar, Mesh::IstioGateway, Mesh::EnvoyGateway] {
        for (client_ip, client) in [("", PEER), ("trusted_hops: 1", "203.0.113.7")] {
            let pod = Pod::new(mesh);
            let envoy = pod.proxy(&mesh.render(&policy(&redis, client_ip), "")).start();
            let forged = ["-H", "X-Forwarded-For: 1.1.1.1, 203.0.113.7"];
            assert_eq!(client_of(envoy.port, &redis, &forged), client, "{mesh:?}");
            assert_findings(&envoy.doctor("--json").findings(), &[]);
        }
    }
}

#[test]
fn without_the_network_filter_trusted_hops_are_still_counted_from_the_peer() {
    let redis = Redis::start();
    let envoy = EnvoyBuilder::new(&policy(&redis, "trusted_hops: 1"))
        .edit(|it| manager(it)["use_remote_address"] = false.into())
        .start();
    for chosen in ["1.1.1.1", "203.0.113.7"] {
        let header = format!("X-Forwarded-For: {chosen}, 203.0.113.7");
        assert_eq!(client_of(envoy.port, &redis, &["-H", &header]), "203.0.113.7");
    }
    assert_findings(&envoy.doctor("--json").findings(), &[]);
}
