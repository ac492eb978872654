//! Routes, as far as they switch filters on and off, or end tunnels.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::filter::Typed;

/// By the filter's name.
pub type Switches = BTreeMap<String, Switch>;

/// Any configuration for a filter switches it on, but for the one that is there to switch it off.
#[derive(Deserialize)]
#[serde(from = "Typed")]
pub struct Switch {
    pub is_on: bool,
}

impl From<Typed> for Switch {
    fn from(Typed { kind, fields }: Typed) -> Self {
        let is_disabled = fields.get("disabled") == Some(&Value::Bool(true));
        Self { is_on: !(kind == "envoy.config.route.v3.FilterConfig" && is_disabled) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RouteConfig {
    pub name: String,
    pub virtual_hosts: Vec<VirtualHost>,
    pub typed_per_filter_config: Switches,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VirtualHost {
    pub name: String,
    pub routes: Vec<Route>,
    pub typed_per_filter_config: Switches,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Route {
    pub name: String,
    r#match: Match,
    route: Action,
    pub typed_per_filter_config: Switches,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Match {
    connect_matcher: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Action {
    cluster: String,
    weighted_clusters: WeightedClusters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WeightedClusters {
    clusters: Vec<WeightedCluster>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WeightedCluster {
    typed_per_filter_config: Switches,
}

impl Route {
    /// Where it leads, if it takes nothing but `CONNECT`.
    pub fn tunnel_cluster(&self) -> Option<&str> {
        self.r#match.connect_matcher.map(|_| self.route.cluster.as_str())
    }

    /// Those of each cluster, if it splits its traffic.
    pub fn switches_of_clusters(&self) -> impl Iterator<Item = &Switches> {
        self.route.weighted_clusters.clusters.iter().map(|it| &it.typed_per_filter_config)
    }
}
