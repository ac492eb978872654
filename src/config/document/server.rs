//! One entry of `redis.servers`. No message quotes it, because it may hold a password.
//!
//! The `url` crate is not used, since the module checks these too and would have to carry it.

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes::{PlainOr, Text};
use crate::config::validated::amounts::digits;
use crate::config::validated::endpoint::Endpoint;

const DEFAULT_PORT: &str = "6379";
const HAS_PASSWORD: &str = "holds a password; take it out of the URL, and set redis.password to \
                            { env: NAME } or { file: PATH }";
const HAS_DATABASE: &str = "names a database, but Envoy uses only database 0; take the number out of \
                            the URL, and keep the keys apart with redis.key_prefix";
const HAS_MORE: &str = "has more than a user, a host and a port; take the rest out of the URL, and \
                        use redis.password, redis.tls and redis.timeout";
const OTHER_SCHEME: &str = "expected redis:// or rediss://; for Sentinel, list the primary and its \
                            replicas, and set `mode: failover`";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Server")]
pub struct ServerSection {
    host: String,
    /// Default: 6379.
    port: Option<Text>,
}

pub struct Server {
    pub endpoint: Endpoint,
    /// Only a URL gives these two.
    pub username: Option<String>,
    pub has_tls: Option<bool>,
}

impl Server {
    pub fn new(section: PlainOr<String, ServerSection>) -> Result<Self, String> {
        let plain = |endpoint| Self { endpoint, username: None, has_tls: None };
        let server = match section {
            PlainOr::Plain(text) => match text.trim().split_once("://") {
                Some((scheme, rest)) => Self::of_url(scheme, rest)?,
                None => plain(with_default_port(text.trim())?),
            },
            PlainOr::Map(ServerSection { host, port }) => {
                plain(Endpoint::new(&host, port.as_ref().map_or(DEFAULT_PORT, |Text(it)| it))?)
            }
        };
        match server.endpoint.port {
            0 => Err("expected a port from 1 to 65535".to_owned()),
            _ => Ok(server),
        }
    }

    fn of_url(scheme: &str, rest: &str) -> Result<Self, String> {
        let has_tls = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(OTHER_SCHEME.to_owned()),
        };
        // The last, since people paste passwords without escaping them.
        let (user, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (address, path) = rest.split_once('/').unwrap_or((rest, ""));
        let username =
            percent_decode_str(user).decode_utf8().map_err(|_| "the user is not UTF-8")?;
        match path {
            _ if username.contains(':') => return Err(HAS_PASSWORD.to_owned()),
            _ if user.contains(['/', '?', '#']) || address.contains(['?', '#']) => {
                return Err(HAS_MORE.to_owned());
            }
            "" | "0" => {}
            _ if digits(path.as_bytes()).is_some() => return Err(HAS_DATABASE.to_owned()),
            _ => return Err(HAS_MORE.to_owned()),
        }
        let username = (!user.is_empty()).then(|| username.into_owned());
        Ok(Self { endpoint: with_default_port(address)?, username, has_tls: Some(has_tls) })
    }
}

fn with_default_port(address: &str) -> Result<Endpoint, String> {
    address.parse().or_else(|problem: String| match digits(address.as_bytes()) {
        // A port without a host.
        Some(_) => Err(problem),
        None => Endpoint::new(address, DEFAULT_PORT).map_err(|_| problem),
    })
}
