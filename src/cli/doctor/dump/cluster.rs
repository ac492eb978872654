//! A cluster, as far as it shows where a connection leads.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Cluster {
    pub name: String,
    /// Set if it leads to a listener inside Envoy.
    pub internal_listener: Option<String>,
    /// Each as `host:port`.
    pub servers: BTreeSet<String>,
}

impl From<Value> for Cluster {
    fn from(entry: Value) -> Self {
        fn list<'a>(node: &'a Value, path: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
            node.pointer(path).and_then(Value::as_array).into_iter().flatten()
        }
        let text = |node: &Value, path: &str| Some(node.pointer(path)?.as_str()?.to_owned());
        let endpoints = || {
            let groups = list(&entry, "/cluster/load_assignment/endpoints");
            groups.flat_map(|group| list(group, "/lb_endpoints"))
        };
        let internal = "/endpoint/address/envoy_internal_address/server_listener_name";
        let server = |endpoint: &Value| {
            let socket = endpoint.pointer("/endpoint/address/socket_address")?;
            Some(format!("{}:{}", text(socket, "/address")?, socket.get("port_value")?))
        };
        Self {
            name: text(&entry, "/cluster/name").unwrap_or_default(),
            internal_listener: endpoints().find_map(|it| text(it, internal)),
            servers: endpoints().filter_map(server).collect(),
        }
    }
}
