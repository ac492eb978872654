//! What the manifests of both meshes share.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::flags::Flags;
use super::names;
use crate::cli::render::parts::Parts;
use crate::cli::render::resources::{merge, type_url};
use crate::cli::render::yaml::note;
use crate::config::{Config, OnError};

/// There is no default: a pipeline whose manifests had no name would silently get a second limiter.
const NO_NAME: &str = "manifests need --name, such as --name slidegate. If slidegate was installed here \
                       without one, follow the upgrade in CHANGELOG.md, or two limiters will run";

/// A step of an install, which `kubectl apply -l` selects. All that the limiter relies on is `Bridge`.
#[derive(Clone, Copy)]
pub enum Component {
    Bridge,
    Limiter,
}

pub struct Install<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
}

impl<'a> Install<'a> {
    pub fn new(flags: &'a Flags) -> Result<Self> {
        // Whoever gives no flags at all is new, and needs the examples rather than the upgrade.
        flags.target()?;
        let namespace = names::short("--namespace", flags.namespace())?;
        let name = flags.name.as_deref().context(NO_NAME)?;
        Ok(Self { name: names::short("--name", name)?, namespace })
    }

    pub fn metadata(&self, name: &str, namespace: &str, component: Component) -> Value {
        let component = match component {
            Component::Bridge => "bridge",
            Component::Limiter => "limiter",
        };
        json!({ "name": name, "namespace": namespace, "labels": {
            "app.kubernetes.io/name": "slidegate",
            "app.kubernetes.io/instance": self.name,
            "app.kubernetes.io/component": component,
        }})
    }
}

pub fn gateway(name: &str) -> Value {
    json!({ "group": "gateway.networking.k8s.io", "kind": "Gateway", "name": name })
}

/// The bridge's listener, under a `stat_prefix` by which both meshes take it for one of Envoy's own.
/// Otherwise a pod that shuts down waits for the bridge's connections to close.
pub fn bridge_listeners(parts: &Parts) -> Vec<Value> {
    let mut listeners = parts.listeners.clone();
    let prefix = json!({
        note("stat_prefix"): "With `worker_` in this, a shutdown does not wait for the bridge.",
        "stat_prefix": "slidegate_worker_bridge",
    });
    listeners.iter_mut().for_each(|listener| merge(listener, prefix.clone()));
    listeners
}

/// A filter that does nothing. Not an RBAC filter: once that type is allowed, so is the one with
/// which Istio's agent refuses everything after a failed pull.
pub fn idle_filter() -> Value {
    json!({ "@type": type_url("envoy.extensions.filters.http.fault.v3.HTTPFault") })
}

/// What runs in the limiter's place on a proxy that has never had a good configuration for it.
/// Without this, the proxy would be ready, and answer 500.
pub fn default_limiter(config: &Config) -> Value {
    let enforced = config.rules().map(|(id, _)| id).filter(|id| !config.is_shadow(*id));
    let why = "A proxy that rejects its first limiter, as after a failed pull,";
    let (mut filter, rest) = match config.strictest_on_error(enforced) {
        OnError::Deny => (
            json!({ note(""): format!("{why} answers 503, since on_error is deny.") }),
            json!({ "abort": { "http_status": 503, "percentage": { "numerator": 100 } } }),
        ),
        OnError::Local | OnError::Allow => {
            (json!({ note(""): format!("{why} admits requests without any limit.") }), Value::Null)
        }
    };
    [idle_filter(), rest].into_iter().for_each(|fields| merge(&mut filter, fields));
    filter
}
