//! Where the counters live.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::{duration, parse_or, whole_number};
use super::error::{ConfigError, Result, Within, ensure};
use super::shapes::{OneOrMany, PlainOr, Text};
use crate::order::sort;
use crate::time::Millis;

/// The Redis that holds the counters. Leave it out to count in one Envoy's memory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { servers: [\"127.0.0.1:6379\"] }")]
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
    /// Each is host:port, or { host, port }.
    servers: Option<OneOrMany<PlainOr<String, ServerSection>>>,
    /// An ACL user.
    username: Option<String>,
    /// Where the password is; never the password itself.
    #[schemars(with = "Option<Password>")]
    password: Option<PlainOr<serde::de::IgnoredAny, Password>>,
    /// true verifies the server against the system's roots.
    tls: Option<PlainOr<bool, Tls>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Server")]
struct ServerSection {
    host: String,
    /// Default: 6379.
    port: Option<Text>,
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Password {
    /// The name of an environment variable.
    Env(String),
    /// The path of a file. All of it is the password, a final newline too.
    File(String),
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The file of certificates that may sign the server's. Default: the system's roots.
    pub ca: Option<String>,
    /// The file of the client's certificate.
    pub cert: Option<String>,
    /// The file of the client's private key.
    pub key: Option<String>,
    /// The name that the server's certificate must have. Default: one of the servers' hosts.
    pub server_name: Option<String>,
}

impl Tls {
    /// A server's certificate must have one of these.
    pub fn names<'a>(&'a self, servers: &'a [Endpoint]) -> Vec<&'a str> {
        let hosts = servers.iter().map(|server| server.host.as_str());
        let hosts = || distinct(hosts.collect());
        self.server_name.as_deref().map_or_else(hosts, |name| vec![name])
    }
}

#[derive(Debug)]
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

/// What only the command line uses. In Envoy, the clusters carry it.
#[derive(Debug)]
pub struct Connection {
    pub servers: Vec<Endpoint>,
    pub username: Option<String>,
    pub password: Option<Password>,
    pub tls: Option<Tls>,
}

impl Connection {
    pub const FIELDS: [&str; 4] = ["servers", "username", "password", "tls"];

    #[cfg(target_arch = "wasm32")]
    pub fn is_given(&self) -> bool {
        !self.servers.is_empty() || self.password.is_some() || self.tls.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    fn new(host: &str, port: &str) -> std::result::Result<Self, String> {
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if host.is_empty() || !(host.bytes().all(in_name) || host.parse::<IpAddr>().is_ok()) {
            // Not quoted, because a URL may hold a password.
            return Err("expected host:port, with no scheme, credentials or path".to_owned());
        }
        let port = whole_number(port, 0, u16::MAX.into())
            .map_err(|_| "expected host:port, with a port up to 65535".to_owned())?;
        Ok(Self { host: host.to_owned(), port: port as u16 })
    }

    pub fn is_named(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (host, port) = text.rsplit_once(':').unwrap_or((text, ""));
        Self::new(host, port)
    }
}

impl Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}

fn server(section: PlainOr<String, ServerSection>) -> Result<Endpoint> {
    let server = match section {
        PlainOr::Plain(text) => text.parse(),
        PlainOr::Map(ServerSection { host, port }) => {
            Endpoint::new(&host, port.as_ref().map_or("6379", |Text(port)| port))
        }
    };
    let server = server.within("")?;
    ensure(server.port > 0, "", "expected a port from 1 to 65535")?;
    Ok(server)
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
        let servers = self.servers.take().unwrap_or_default().convert(server).within("servers")?;
        let several = "has several entries, which needs `mode: cluster` or `mode: ring`";
        ensure(mode != Mode::Standalone || servers.len() <= 1, "servers", several)?;
        let distinct = distinct(servers.iter().collect()).len();
        ensure(distinct == servers.len(), "servers", "lists a server twice")?;

        let password = match self.password.take() {
            None => None,
            Some(PlainOr::Map(password)) => Some(password),
            Some(PlainOr::Plain(_)) => {
                let expected =
                    "expected { env: NAME } or { file: PATH }, never the password itself";
                return Err(ConfigError::at("password", expected));
            }
        };
        ensure(self.username.is_none() || password.is_some(), "username", "needs a `password`")?;

        let tls = match self.tls.take() {
            None | Some(PlainOr::Plain(false)) => None,
            Some(PlainOr::Plain(true)) => Some(Tls::default()),
            Some(PlainOr::Map(tls)) => Some(tls),
        };
        let is_paired = tls.as_ref().is_none_or(|tls| tls.cert.is_some() == tls.key.is_some());
        ensure(is_paired, "tls", "needs both `cert` and `key`, or neither")?;
        Ok(Connection { servers, username: self.username.take(), password, tls })
    }
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    sort(&mut items);
    items.dedup();
    items
}
