//! Changes the EnvoyFilters of a proxy that runs, by cluster and listener discovery.

use serde_json::{Value, json};

use super::istio;
use super::pod::Pod;
use crate::support::{Envoy, EnvoyBuilder, eventually, update_volume};

const KINDS: [(&str, &str, &str); 2] = [
    ("clusters", "cds_config", "cluster.v3.Cluster"),
    ("listeners", "lds_config", "listener.v3.Listener"),
];

pub struct Istiod<'a> {
    pod: &'a Pod,
    /// The listeners and clusters without any EnvoyFilter.
    unpatched: Value,
}

impl<'a> Istiod<'a> {
    /// `bare` is the pod's proxy without manifests.
    pub fn start(pod: &'a Pod, bare: EnvoyBuilder, manifests: &[Value]) -> (Self, Envoy) {
        let this = Self { pod, unpatched: bare.tree()["static_resources"].take() };
        this.write(manifests);
        let builder = bare.edit(|bootstrap| {
            bootstrap["static_resources"] = json!({});
            for (kind, field, _) in KINDS {
                let folder = pod.path(kind);
                bootstrap["dynamic_resources"][field]["path_config_source"] =
                    json!({ "path": folder.join("it.json"), "watched_directory": { "path": folder } });
            }
        });
        (this, builder.start())
    }

    /// Returns once Envoy has taken them all.
    pub fn push(&self, envoy: &Envoy, manifests: &[Value]) {
        let stat = |name: &str| envoy.stat(&format!("listener_manager.{name}"));
        let before = stat("lds.update_success");
        self.write(manifests);
        eventually("the listeners are updated", || {
            stat("lds.update_success") > before && stat("total_listeners_warming") == 0
        });
    }

    fn write(&self, manifests: &[Value]) {
        self.pod.publish(manifests);
        let mut resources = self.unpatched.clone();
        istio::apply(self.pod, manifests, &mut resources);
        for (kind, _, message) in KINDS {
            let (folder, all) = (self.pod.path(kind), resources[kind].as_array_mut().unwrap());
            let url = format!("type.googleapis.com/envoy.config.{message}");
            all.iter_mut().for_each(|resource| resource["@type"] = url.as_str().into());
            std::fs::create_dir_all(&folder).unwrap();
            update_volume(&folder, "it.json", &json!({ "resources": all }).to_string());
        }
    }
}
