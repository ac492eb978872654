//! Where the counters live.

use schemars::JsonSchema;
use serde::Deserialize;

use super::connection::Connection;
use super::endpoint::Endpoint;
use crate::config::error::{Result, ensure};
use crate::time::Millis;

pub const DEFAULT_PREFIX: &str = "ratelimit:";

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
