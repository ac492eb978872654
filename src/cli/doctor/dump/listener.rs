//! A listener and its filter chains.

use serde::Deserialize;
use serde_json::Value;

use super::filter::Filter;
use super::network::NetworkKind;

const USUAL_BUFFER_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listener {
    name: String,
    address: Value,
    traffic_direction: String,
    per_connection_buffer_limit_bytes: Option<u64>,
    filter_chains: Vec<FilterChain>,
    default_filter_chain: Option<FilterChain>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FilterChain {
    pub name: String,
    pub filters: Vec<Filter<NetworkKind>>,
}

impl Listener {
    /// Its address, if it has no name.
    pub fn name(&self) -> String {
        if !self.name.is_empty() {
            return self.name.clone();
        }
        let part = |field: &str| self.address.get("socket_address")?.get(field);
        match (part("address").and_then(Value::as_str), part("port_value")) {
            (Some(host), Some(port)) => format!("{host}:{port}"),
            _ => "a listener without a name".to_owned(),
        }
    }

    /// The path of its Unix socket, and the permissions that Envoy gives that.
    pub fn socket(&self) -> Option<(&str, Option<u64>)> {
        let pipe = self.address.get("pipe")?;
        Some((pipe.get("path")?.as_str()?, pipe.get("mode").and_then(Value::as_u64)))
    }

    pub fn is_outbound(&self) -> bool {
        self.traffic_direction == "OUTBOUND"
    }

    pub fn buffer_bytes(&self) -> u64 {
        self.per_connection_buffer_limit_bytes.unwrap_or(USUAL_BUFFER_BYTES)
    }

    pub fn chains(&self) -> impl Iterator<Item = &FilterChain> {
        self.filter_chains.iter().chain(&self.default_filter_chain)
    }

    pub fn filters(&self) -> impl Iterator<Item = &Filter<NetworkKind>> {
        self.chains().flat_map(|chain| &chain.filters)
    }
}
