//! Mutual TLS to a Redis inside Istio's mesh, with the proxy's own certificate.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::names;
use crate::cli::render::parts::Parts;
use crate::cli::render::redis_cluster::upstream_tls;
use crate::cli::render::resources::merge;
use crate::cli::render::yaml::note;
use crate::config::Config;

pub fn apply(parts: &mut Parts, config: &Config, identity: &str) -> Result<()> {
    let redis = config.redis.as_ref().context("--redis-identity needs a `redis` section")?;
    ensure!(
        redis.connection.tls.is_none(),
        "--redis-identity takes the place of redis.tls and of rediss://; use only one"
    );
    let matcher = json!({ "san_type": "URI", "matcher": { "exact": names::spiffe_id(identity)? } });
    let settings = json!({ "common_tls_context": {
        note("alpn_protocols"): "Tells Redis's sidecar to end the TLS.",
        "alpn_protocols": ["istio"],
        "tls_certificate_sds_secret_configs": [from_agent("default")],
        "combined_validation_context": {
            "default_validation_context": { "match_typed_subject_alt_names": [matcher] },
            "validation_context_sds_secret_config": from_agent("ROOTCA"),
        },
    }});
    let name = Value::from(parts.names.redis_cluster(redis));
    let cluster = parts.clusters.iter_mut().find(|it| it.get("name") == Some(&name));
    cluster.into_iter().for_each(|cluster| merge(cluster, upstream_tls(settings.clone())));
    Ok(())
}

/// As Istio's own clusters ask for it, so that all share one subscription.
fn from_agent(secret: &str) -> Value {
    json!({ "name": secret, "sds_config": {
        "api_config_source": {
            "api_type": "GRPC",
            "grpc_services": [{ "envoy_grpc": { "cluster_name": "sds-grpc" } }],
            "set_node_on_first_message_only": true,
            "transport_api_version": "V3",
        },
        "initial_fetch_timeout": "0s",
        "resource_api_version": "V3",
    }})
}
