//! The network filters that bear on slidegate, known by their types.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::filter::Typed;
use super::http::HttpFilter;
use super::plugin::Role;
use super::routes::RouteConfig;

/// Envoy's default for HTTP/2 and for HTTP/3.
const USUAL_STREAM_WINDOW: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(try_from = "Typed")]
pub enum NetworkKind {
    Manager(Box<Manager>),
    Slidegate(Role),
    /// With the cluster to which it sends commands.
    RedisProxy(Option<String>),
    Other,
}

impl TryFrom<Typed> for NetworkKind {
    type Error = serde_json::Error;

    fn try_from(Typed { kind, fields }: Typed) -> Result<Self, Self::Error> {
        Ok(match kind.strip_prefix("envoy.extensions.filters.network.").unwrap_or_default() {
            "http_connection_manager.v3.HttpConnectionManager" => {
                Self::Manager(serde_json::from_value(fields)?)
            }
            "wasm.v3.Wasm" => Role::of(fields).map_or(Self::Other, Self::Slidegate),
            "redis_proxy.v3.RedisProxy" => {
                let cluster = fields.pointer("/prefix_routes/catch_all_route/cluster");
                Self::RedisProxy(cluster.and_then(Value::as_str).map(String::from))
            }
            _ => Self::Other,
        })
    }
}

/// An HTTP connection manager.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manager {
    pub stat_prefix: String,
    pub codec_type: Codec,
    pub http_filters: Vec<HttpFilter>,
    pub upgrade_configs: Vec<Upgrade>,
    pub route_config: Option<RouteConfig>,
    pub rds: Option<Rds>,
    pub scoped_routes: Option<IgnoredAny>,
    use_remote_address: bool,
    xff_num_trusted_hops: u64,
    original_ip_detection_extensions: Vec<IgnoredAny>,
    http2_protocol_options: Value,
    http3_protocol_options: Value,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Codec {
    #[default]
    Auto,
    Http1,
    Http2,
    Http3,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Upgrade {
    pub upgrade_type: String,
    /// If there are any, they run in place of the manager's own.
    pub filters: Vec<HttpFilter>,
}

#[derive(Deserialize)]
pub struct Rds {
    pub route_config_name: String,
}

impl Manager {
    /// Whether somebody has told it how to find a client's address.
    pub fn knows_the_client(&self) -> bool {
        self.use_remote_address
            || self.xff_num_trusted_hops > 0
            || !self.original_ip_detection_extensions.is_empty()
    }

    /// What a stream can buffer, unless it speaks only HTTP/1.
    pub fn stream_window(&self) -> Option<u64> {
        let options = match self.codec_type {
            Codec::Http1 => return None,
            Codec::Auto | Codec::Http2 => Some(&self.http2_protocol_options),
            Codec::Http3 => self.http3_protocol_options.get("quic_protocol_options"),
        };
        let size = options.and_then(|it| it.get("initial_stream_window_size")?.as_u64());
        Some(size.unwrap_or(USUAL_STREAM_WINDOW))
    }
}
