//! The names by which Envoy tells slidegate's parts from everything else, another install's too.
//!
//! Plugins are not among them. Their names are in Envoy's metrics, which the alerts read.

use crate::config::Redis;

/// The default is for an Envoy that has only one install.
#[derive(Default)]
pub struct Names {
    suffix: String,
}

impl Names {
    /// Neither part can hold `_`, so no two installs share a name.
    pub fn of_install(namespace: &str, name: &str) -> Self {
        Self { suffix: format!("_{namespace}_{name}") }
    }

    /// Of a filter or a VM.
    pub fn own(&self, usual: &str) -> String {
        [usual, &self.suffix].concat()
    }

    /// Of the bridge's listener, and of the cluster that leads there.
    pub fn bridge(&self, redis: &Redis) -> String {
        self.own(&redis.bridge_cluster)
    }

    pub fn redis_cluster(&self, redis: &Redis) -> String {
        self.own(&format!("{}_redis", redis.bridge_cluster.trim_end_matches("_bridge")))
    }
}
