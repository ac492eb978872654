//! The `redis` section.

use schemars::JsonSchema;
use serde::Deserialize;

use super::server::{Server, ServerSection};
use super::shapes::{OneOrMany, PlainOr, Text, parse_or};
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::config::validated::amounts::duration;
use crate::config::validated::connection::{Connection, Password, Tls, distinct};
use crate::config::validated::redis::{DEFAULT_PREFIX, Mode, OnError, Redis};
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

impl RedisSection {
    pub fn validate(mut self) -> Result<Redis> {
        let mode = self.mode.unwrap_or(Mode::Standalone);
        let connection = self.take_connection(mode)?;
        let key_prefix = self.key_prefix.unwrap_or_else(|| DEFAULT_PREFIX.to_owned());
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
        connection(servers, self.username.take(), password, self.tls.take())
    }
}

/// A URL can give the user and ask for TLS. All servers share these, so they must agree.
fn connection(
    listed: Vec<Server>,
    mut username: Option<String>,
    password: Option<Password>,
    tls: Option<PlainOr<bool, Tls>>,
) -> Result<Connection> {
    ensure(username.is_none() || password.is_some(), "username", "needs a `password`")?;
    let mut has_tls = tls.as_ref().map(|tls| !matches!(tls, PlainOr::Plain(false)));
    let mut servers = Vec::new();
    for server in listed {
        let one_user = "all URLs, and `username`, must name the same user";
        ensure(agrees(&mut username, server.username), "servers", one_user)?;
        let all_or_none =
            "rediss:// is with TLS and redis:// without; all URLs, and `tls`, must agree";
        ensure(agrees(&mut has_tls, server.has_tls), "servers", all_or_none)?;
        servers.push(server.endpoint);
    }
    let distinct = distinct(servers.iter().collect()).len();
    ensure(distinct == servers.len(), "servers", "lists a server twice")?;

    let tls = match tls {
        Some(PlainOr::Map(tls)) => Some(tls),
        _ => (has_tls == Some(true)).then(Tls::default),
    };
    let is_paired = tls.as_ref().is_none_or(|tls| tls.cert.is_some() == tls.key.is_some());
    ensure(is_paired, "tls", "needs both `cert` and `key`, or neither")?;
    Ok(Connection { servers, username, password, tls })
}

/// The first value that is stated becomes the known one.
fn agrees<T: PartialEq + Clone>(known: &mut Option<T>, stated: Option<T>) -> bool {
    stated.is_none_or(|stated| *known.get_or_insert(stated.clone()) == stated)
}
