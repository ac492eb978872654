//! Ambient mode: callers' connections arrive as HTTP/2 `CONNECT` streams, under mutual TLS.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    Certificates, Client, PolicyFile, Process, Response, add_resource, curl, eventually, free_port,
    program,
};

/// Each has an identity of this name, and this address.
const CALLERS: [(&str, &str); 2] = [("alice", "127.0.0.11"), ("bob", "127.0.0.12")];
const HTTP_SERVICE: u16 = 7070;
const TCP_SERVICE: u16 = 7007;
const MANAGER: &str = "envoy.filters.network.http_connection_manager";

fn typed(name: &str, kind: &str, mut fields: Value) -> Value {
    fields["@type"] = format!("type.googleapis.com/envoy.extensions.{kind}").into();
    json!({ "name": name, "typed_config": fields })
}

fn loopback(port: u16) -> Value {
    json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } })
}

fn cluster(name: &str, address: Value) -> Value {
    let endpoints = json!([{ "lb_endpoints": [{ "endpoint": { "address": address } }] }]);
    json!({ "name": name, "load_assignment": { "cluster_name": name, "endpoints": endpoints } })
}

fn tcp_proxy(cluster: &str) -> Value {
    let fields = json!({ "stat_prefix": cluster, "cluster": cluster });
    typed("envoy.filters.network.tcp_proxy", "filters.network.tcp_proxy.v3.TcpProxy", fields)
}

/// Returns its port.
fn start_echo_service() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            std::thread::spawn(move || std::io::copy(&mut &stream, &mut &stream));
        }
    });
    port
}

/// The end of the tunnels in one pod.
pub struct Tunnels {
    port: u16,
    certificates: Certificates,
}

impl Tunnels {
    pub fn new() -> Self {
        let certificates = Certificates::new();
        CALLERS.iter().for_each(|(name, _)| certificates.issue(name, &Self::identity(name)));
        Self { port: free_port(), certificates }
    }

    pub fn identity(caller: &str) -> String {
        format!("spiffe://cluster.local/ns/default/sa/{caller}")
    }

    fn tls(&self, side: &str, owner: &str) -> Value {
        let file = |name: String| json!({ "filename": self.certificates.path(&name) });
        let [cert, key] = ["pem", "key"].map(|it| file(format!("{owner}.{it}")));
        let fields = json!({ "common_tls_context": {
            "alpn_protocols": ["h2"],
            "tls_certificates": [{ "certificate_chain": cert, "private_key": key }],
            "validation_context": { "trusted_ca": file("ca.pem".into()) },
        }});
        typed("tls", &format!("transport_sockets.tls.v3.{side}TlsContext"), fields)
    }

    /// Adds `connect_terminate`, and `main_internal` with a copy of the first listener's filters and
    /// a TCP service.
    pub fn add_to(&self, bootstrap: &mut Value) {
        let chain = |port, filters: &Value| json!({ "filter_chain_match": { "destination_port": port }, "filters": filters });
        let http = &bootstrap["static_resources"]["listeners"][0]["filter_chains"][0]["filters"];
        let original = "filters.listener.original_dst.v3.OriginalDst";
        let inner = json!({
            "name": "main_internal",
            "internal_listener": {},
            "traffic_direction": "INBOUND",
            "listener_filters": [typed("original_dst", original, json!({}))],
            "filter_chains": [chain(HTTP_SERVICE, http), chain(TCP_SERVICE, &json!([tcp_proxy("echo")]))],
        });
        let address =
            json!({ "envoy_internal_address": { "server_listener_name": "main_internal" } });
        let mut way_in = cluster("main_internal", address);
        let raw = typed("raw_buffer", "transport_sockets.raw_buffer.v3.RawBuffer", json!({}));
        let kind = "transport_sockets.internal_upstream.v3.InternalUpstreamTransport";
        way_in["transport_socket"] = typed("internal", kind, json!({ "transport_socket": raw }));
        let echo = cluster("echo", loopback(start_echo_service()));
        [inner, self.terminator(), way_in, echo].iter().for_each(|it| add_resource(bootstrap, it));
    }

    fn terminator(&self) -> Value {
        let passed_on = [
            ("envoy.filters.listener.original_dst.local_ip", "%REQ(:AUTHORITY)%", ""),
            ("envoy.filters.listener.original_dst.remote_ip", "%DOWNSTREAM_REMOTE_ADDRESS%", ""),
            ("io.istio.peer_principal", "%DOWNSTREAM_PEER_URI_SAN%", "envoy.string"),
            ("io.istio.local_principal", "%DOWNSTREAM_LOCAL_URI_SAN%", "envoy.string"),
        ];
        let passed_on = passed_on.map(|(key, format, factory)| {
            let format = json!({ "text_format_source": { "inline_string": format } });
            json!({ "object_key": key, "factory_key": factory, "format_string": format, "shared_with_upstream": "ONCE" })
        });
        let state = json!({ "on_request_headers": passed_on });
        let upgrades = json!([{ "upgrade_type": "CONNECT", "connect_config": {} }]);
        let route = json!({
            "match": { "connect_matcher": {} },
            "route": { "cluster": "main_internal", "upgrade_configs": upgrades },
        });
        let manager = json!({
            "stat_prefix": "connect_terminate",
            "http2_protocol_options": { "allow_connect": true },
            "upgrade_configs": [{ "upgrade_type": "CONNECT" }],
            "route_config": { "virtual_hosts": [{ "name": "default", "domains": ["*"], "routes": [route] }] },
            "http_filters": [
                typed("connect_authority", "filters.http.set_filter_state.v3.Config", state),
                typed("envoy.filters.http.router", "filters.http.router.v3.Router", json!({})),
            ],
        });
        let kind = "filters.network.http_connection_manager.v3.HttpConnectionManager";
        let mut tls = self.tls("Downstream", "server");
        tls["typed_config"]["require_client_certificate"] = true.into();
        json!({
            "name": "connect_terminate",
            "address": loopback(self.port),
            "filter_chains": [{ "filters": [typed(MANAGER, kind, manager)], "transport_socket": tls }],
        })
    }

    /// Stock Envoy in the place of ztunnel, with a port for each caller and service.
    pub fn open(&self) -> [Caller; 2] {
        let (admin, ports) = (free_port(), CALLERS.map(|_| [free_port(), free_port()]));
        let mut bootstrap = json!({
            "admin": { "address": loopback(admin) },
            "static_resources": { "listeners": [], "clusters": [] },
        });
        for ((name, address), ports) in CALLERS.into_iter().zip(ports) {
            let mut way_out = cluster(name, loopback(self.port));
            way_out["transport_socket"] = self.tls("Upstream", name);
            way_out["upstream_bind_config"]["source_address"] =
                json!({ "address": address, "port_value": 0 });
            let kind = "upstreams.http.v3.HttpProtocolOptions";
            let http2 = json!({ "explicit_http_config": { "http2_protocol_options": {} } });
            way_out["typed_extension_protocol_options"][format!("envoy.extensions.{kind}")] =
                typed("", kind, http2)["typed_config"].take();
            add_resource(&mut bootstrap, &way_out);
            for (port, service) in ports.into_iter().zip([HTTP_SERVICE, TCP_SERVICE]) {
                let mut proxy = tcp_proxy(name);
                proxy["typed_config"]["tunneling_config"]["hostname"] =
                    format!("127.0.0.1:{service}").into();
                let listener =
                    json!({ "address": loopback(port), "filter_chains": [{ "filters": [proxy] }] });
                add_resource(&mut bootstrap, &listener);
            }
        }
        let (file, mut command) =
            (PolicyFile::named(".json", bootstrap.to_string()), program("ENVOY", "envoy"));
        command.args(["--config-path", file.path(), "--disable-hot-restart", "--concurrency", "1"]);
        let process = std::rc::Rc::new(Process::listening(&mut command, admin));
        eventually("it is ready", || Client::new(admin).request("GET /ready", b"").status == 200);
        ports.map(|[http, tcp]| Caller { http, tcp, _ztunnel: process.clone() })
    }
}

/// A workload of the mesh. Each of its calls is a connection of its own, and so a new tunnel.
pub struct Caller {
    pub http: u16,
    tcp: u16,
    _ztunnel: std::rc::Rc<Process>,
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

impl Caller {
    pub fn curl(&self, path: &str, arguments: &[&str]) -> Response {
        curl(&format!("http://127.0.0.1:{}{path}", self.http), arguments)
    }

    /// Nothing if the connection is cut. `headers` are lines that each end in CRLF.
    pub fn status(&self, path: &str, headers: &str) -> Option<u16> {
        let mut stream = connect(self.http);
        write!(stream, "GET {path} HTTP/1.1\r\nhost: test\r\n{headers}\r\n").ok()?;
        Response::read(&mut std::io::BufReader::new(stream)).map(|it| it.status)
    }

    /// Whether bytes that are not HTTP come back from the TCP service.
    pub fn is_echoed(&self) -> bool {
        let (mut stream, mut echo) = (connect(self.tcp), [0; 4]);
        let passed = stream.write_all(b"\0tcp").and_then(|()| stream.read_exact(&mut echo));
        passed.is_ok() && echo == *b"\0tcp"
    }
}
