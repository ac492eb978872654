//! An Envoy whose configuration a test can replace.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// Gives Envoy one resource through file-based discovery.
pub struct Discovery(TempDir, Value);

impl Discovery {
    /// `extract` takes a resource out of the bootstrap, and makes it come from the given source.
    pub fn start_on(
        host: Host,
        policy: &str,
        kind: &str,
        extract: impl FnOnce(&mut Value, Value) -> Value,
    ) -> (Self, Envoy) {
        let mut discovery = Self(TempDir::new().unwrap(), Value::Null);
        let source =
            json!({ "path_config_source": { "path": discovery.0.path().join("resources.json") } });
        let builder =
            EnvoyBuilder::on(host, &(policy.to_owned() + VERSION)).workers(2).edit(|bootstrap| {
                bootstrap["node"] = json!({ "id": "test", "cluster": "test" });
                discovery.1 = extract(bootstrap, source);
                discovery.1["@type"] = format!("type.googleapis.com/envoy.config.{kind}").into();
            });
        discovery.publish(0, |it| it);
        (discovery, builder.start())
    }

    pub fn of_filter(policy: &str) -> (Self, Envoy) {
        Self::of_filter_on(Host::tested(), policy, |_| {})
    }

    pub fn of_filter_on(host: Host, policy: &str, edit: impl FnOnce(&mut Value)) -> (Self, Envoy) {
        Self::start_on(host, policy, "core.v3.TypedExtensionConfig", |bootstrap, source| {
            edit(bootstrap);
            let filter = &mut http_filters(bootstrap)[0];
            let discovery =
                json!({ "config_source": source, "type_urls": [filter["typed_config"]["@type"]] });
            std::mem::replace(filter, json!({ "name": "slidegate", "config_discovery": discovery }))
        })
    }

    pub fn publish(&self, version: u64, edit: impl FnOnce(String) -> String) {
        let resources = json!({ "version_info": version.to_string(), "resources": [self.1] });
        let text = resources.to_string().replace("7654321", &(1 + version).to_string());
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, edit(text)).unwrap();
        std::fs::rename(draft, self.0.path().join("resources.json")).unwrap();
    }
}

/// A policy whose limit tells which version is in force.
const VERSION: &str = "  - { id: version, match: { path: /version }, rules: [{ segment: [], limit: 7654321, cost: 99999, period: 1s }] }\n";

pub fn await_version(envoy: &Envoy, version: u64) {
    eventually("the new version applies", || envoy.get("/version").limit() == 1 + version);
}
