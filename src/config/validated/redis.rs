//! Where the counters live.

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::{duration, parse_or};
use super::connection::{Connection, Password, Tls};
use super::endpoint::Endpoint;
use crate::config::document::server::{Server, ServerSection};
use crate::config::document::shapes::{OneOrMany, PlainOr, Text};
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::time::Millis;

/// The Redis that holds the counters. Leave it out to count in one Envoy's memory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Redis")]
pub struct RedisSection {
    /// Default: standalone.
    mode: Option<Mode>,
    /// Starts every counter's key. Changing it starts every counter afresh. Default: ratelimit:
    key_prefix: Option<String>,
    /// How long Redis has to answer a call. Time in Envoy's own queues does not count. Default: 100ms.
    timeout: Option<Text>,
    /// What decides when Redis does not. Default: local.
    on_error: Option<OnError>,
    /// The Envoy cluster that leads to the bridge. Default: slidegate_bridge.
    bridge_cluster: Option<String>,
    /// Each is host, host:port, a redis:// or rediss:// URL, or { host, port }. The default port is 6379.
    servers: Option<OneOrMany<PlainOr<String, ServerSection>>>,
    /// An ACL user.
    username: Option<String>,
    /// Where the password is; never the password itself.
    #[schemars(with = "Option<Password>")]
    password: Option<PlainOr<serde::de::IgnoredAny, Password>>,
    /// true verifies the server against the system's roots.
    tls: Option<PlainOr<bool, Tls>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// One server.
    Standalone,
    /// Redis Cluster.
    Cluster,
    /// Independent servers that share out the keys.
    Ring,
    /// A primary and its replicas, under Sentinel or switched by hand. Follows whichever is primary.
    Failover,
}

// In order of strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// Admit the request.
    Allow,
    /// Count in this Envoy's memory.
    Local,
    /// Answer 503.
    Deny,
}

#[derive(Clone, Debug)]
pub struct Redis {
    pub mode: Mode,
    pub key_prefix: String,
    pub timeout: Millis,
    pub on_error: OnError,
    pub bridge_cluster: String,
    pub connection: Connection,
}

impl Redis {
    /// For Envoy's own timers on the way to Redis. They also run while a worker is only busy, and
    /// one that fires loses a reply, so they are there just to get rid of a dead connection.
    pub fn transport_timeout(&self) -> Millis {
        self.timeout * 2 + Millis::seconds(3)
    }

    /// The filter does without them, and the command line cannot.
    pub fn required_servers(&self) -> Result<&[Endpoint]> {
        let servers = &self.connection.servers;
        ensure(
            !servers.is_empty(),
            "redis.servers",
            "is required here, as in [\"127.0.0.1:6379\"]",
        )?;
        Ok(servers)
    }
}

impl RedisSection {
    pub const DEFAULT_PREFIX: &str = "ratelimit:";

    pub fn validate(mut self) -> Result<Redis> {
        let mode = self.mode.unwrap_or(Mode::Standalone);
        let connection = self.take_connection(mode)?;
        let key_prefix = self.key_prefix.unwrap_or_else(|| Self::DEFAULT_PREFIX.to_owned());
        let braces = "must not hold braces, which would replace each counter's hash tag";
        ensure(!key_prefix.contains(['{', '}']), "key_prefix", braces)?;
        ensure(key_prefix.len() <= 128, "key_prefix", "is longer than the limit of 128 bytes")?;
        let bridge_cluster = self.bridge_cluster.unwrap_or_else(|| "slidegate_bridge".to_owned());
        ensure(!bridge_cluster.is_empty(), "bridge_cluster", "expected an Envoy cluster's name")?;
        let timeout = parse_or(self.timeout, Millis(100), |text| {
            duration(text, Millis(2), Millis::seconds(60))
        })
        .within("timeout")?;
        let on_error = self.on_error.unwrap_or(OnError::Local);
        Ok(Redis { mode, key_prefix, timeout, on_error, bridge_cluster, connection })
    }

    fn take_connection(&mut self, mode: Mode) -> Result<Connection> {
        let servers = self.servers.take().unwrap_or_default();
        let servers = servers.convert(|it| Server::new(it).within("")).within("servers")?;
        let several = "has several entries, which needs a `mode` of cluster, ring or failover";
        ensure(mode != Mode::Standalone || servers.len() <= 1, "servers", several)?;
        let password = match self.password.take() {
            None => None,
            Some(PlainOr::Map(password)) => Some(password),
            Some(PlainOr::Plain(_)) => {
                let expected =
                    "expected { env: NAME } or { file: PATH }, never the password itself";
                return Err(ConfigError::at("password", expected));
            }
        };
        Connection::new(servers, self.username.take(), password, self.tls.take())
    }
}
