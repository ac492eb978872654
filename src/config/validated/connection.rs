//! How to reach Redis.

use schemars::JsonSchema;
use serde::Deserialize;

use super::endpoint::Endpoint;
use crate::order::sort;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Password {
    /// The name of an environment variable.
    Env(String),
    /// The path of a file. The command and `run` leave out a final newline; an Envoy that you start
    /// yourself does not.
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

/// What only the command line uses. In Envoy, the clusters carry it.
#[derive(Clone, Debug)]
pub struct Connection {
    pub servers: Vec<Endpoint>,
    pub username: Option<String>,
    pub password: Option<Password>,
    pub tls: Option<Tls>,
}

impl Connection {
    pub const FIELDS: [&str; 4] = ["servers", "username", "password", "tls"];

    #[cfg(not(in_envoy))]
    pub fn has_credentials(&self) -> bool {
        self.username.is_some() || self.password.is_some()
    }

    #[cfg(in_envoy)]
    pub fn is_given(&self) -> bool {
        !self.servers.is_empty() || self.password.is_some() || self.tls.is_some()
    }
}

pub fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    sort(&mut items);
    items.dedup();
    items
}
