//! All that slidegate adds to an Envoy, for each kind of output to arrange.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::bridge::{bridge_cluster, bridge_listener};
use super::ecds;
use super::filter::{Code, filter_policy, limiter_filter, reader_filter};
use super::names::Names;
use super::redis_cluster::redis_cluster;
use super::resources::{BUFFER_BYTES, merge, type_url};
use super::yaml::note;
use crate::cli::load::PolicyFile;
use crate::config::AttributeId;

pub struct Parts {
    module: Code,
    pub names: Names,
    pub policy: Value,
    /// Set if Envoy takes the limiter from this file, which holds [`Parts::ecds_file`].
    pub ecds_path: Option<PathBuf>,
    /// The same for the reader, so that it can follow the limiter into a new VM.
    pub reader_path: Option<PathBuf>,
    /// Set if the policy needs the reader: the largest body that it reads.
    pub max_body: Option<u64>,
    /// Whether a part of the path is a secret, which no log may show.
    pub has_secret_paths: bool,
    /// Both are empty without Redis.
    pub listeners: Vec<Value>,
    pub clusters: Vec<Value>,
}

impl Parts {
    pub fn new(file: &PolicyFile, module: Code, bridge: &Code) -> Result<Self> {
        Self::named(file, module, bridge, Names::default())
    }

    pub fn named(file: &PolicyFile, module: Code, bridge: &Code, names: Names) -> Result<Self> {
        let (listeners, clusters) = match &file.config.redis {
            Some(redis) => (
                vec![bridge_listener(redis, bridge, &names)],
                vec![bridge_cluster(redis, &names), redis_cluster(redis, &names)?],
            ),
            None => Default::default(),
        };
        let max_body = file.config.reads_bodies().then_some(file.config.body.max_size);
        Ok(Self {
            module,
            policy: filter_policy(file, &names),
            names,
            ecds_path: None,
            reader_path: None,
            max_body,
            has_secret_paths: file.config.attributes.is_secret(AttributeId::PATH),
            listeners,
            clusters,
        })
    }

    pub fn limiter(&self) -> Value {
        limiter_filter(&self.policy, &self.module, &self.names)
    }

    pub fn reader(&self) -> Option<Value> {
        self.max_body.map(|_| reader_filter(&self.module, &self.names))
    }

    pub fn http_filters(&self) -> Vec<Value> {
        let placed = |filter, path: &Option<PathBuf>| match path {
            Some(path) => ecds::subscription(&filter, ecds::from_file(path), None),
            None => filter,
        };
        let reader = self.reader().map(|reader| placed(reader, &self.reader_path));
        reader.into_iter().chain([placed(self.limiter(), &self.ecds_path)]).collect()
    }

    pub fn ecds_file(&self) -> Value {
        ecds::discovery_response(self.limiter())
    }

    /// What Envoy should buffer of a request that waits.
    pub fn buffer_bytes(&self) -> u64 {
        self.max_body.unwrap_or(0).max(BUFFER_BYTES.into())
    }

    pub fn has_bridge(&self) -> bool {
        !self.listeners.is_empty()
    }

    /// The fields that only a bootstrap can have.
    pub fn bootstrap_fields(&self) -> Value {
        let mut fields = json!({});
        if self.ecds_path.is_some() {
            merge(&mut fields, ecds::node());
        }
        if self.has_bridge() {
            merge(&mut fields, bridge_support());
        }
        merge(&mut fields, stats_config());
        fields
    }
}

fn bridge_support() -> Value {
    json!({
        note("bootstrap_extensions"): "Allows internal listeners, which the bridge is.",
        "bootstrap_extensions": [{
            "name": "envoy.bootstrap.internal_listener",
            "typed_config": { "@type": type_url("envoy.extensions.bootstrap.internal_listener.v3.InternalListener") },
        }],
        note("layered_runtime"): "Keeps the bridge's connections open while Envoy drains.",
        "layered_runtime": { "layers": [
            { "name": "slidegate", "static_layer": { "redis.drain_close_enabled": 0 } },
        ]},
    })
}

fn stats_config() -> Value {
    let tag = |name: &str, rest: &str| json!({ "tag_name": name, "regex": format!("^wasmcustom[.]slidegate_{rest}") });
    let buckets = |name: &str, bounds: &[u32]| json!({ "match": { "prefix": format!("wasmcustom.slidegate_{name}") }, "buckets": bounds });
    json!({
        note("stats_config"): "Turns the ends of the metrics' names into Prometheus labels.",
        "stats_config": {
            "stats_tags": [
                tag("outcome", "decisions_total([.]outcome[.]([^.]+))"),
                tag("rule", "(?:decisions_total[.]outcome[.][^.]+|bans_total|settled_cost_total|in_flight)([.]rule[.](.+))$"),
                tag("cause", "redis_errors_total([.]cause[.](.+))$"),
            ],
            "histogram_bucket_settings": [
                buckets("redis_latency", &[250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 1_000_000]),
                buckets("batch_size", &[2, 4, 8, 16, 32, 64, 128]),
            ],
        },
    })
}
