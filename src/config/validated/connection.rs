//! How to reach Redis.

use schemars::JsonSchema;
use serde::Deserialize;

use super::endpoint::Endpoint;
use crate::config::document::server::Server;
use crate::config::document::shapes::PlainOr;
use crate::config::error::{Result, ensure};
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

    /// A URL can give the user and ask for TLS. All servers share these, so they must agree.
    pub(in crate::config) fn new(
        listed: Vec<Server>,
        mut username: Option<String>,
        password: Option<Password>,
        tls: Option<PlainOr<bool, Tls>>,
    ) -> Result<Self> {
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
        Ok(Self { servers, username, password, tls })
    }

    #[cfg(not(target_arch = "wasm32"))]
    pub fn has_credentials(&self) -> bool {
        self.username.is_some() || self.password.is_some()
    }

    #[cfg(target_arch = "wasm32")]
    pub fn is_given(&self) -> bool {
        !self.servers.is_empty() || self.password.is_some() || self.tls.is_some()
    }
}

/// The first value that is stated becomes the known one.
fn agrees<T: PartialEq + Clone>(known: &mut Option<T>, stated: Option<T>) -> bool {
    stated.is_none_or(|stated| *known.get_or_insert(stated.clone()) == stated)
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    sort(&mut items);
    items.dedup();
    items
}
