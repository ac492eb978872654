//! Sorts routes by which filters they switch, so that each combination is examined once.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::dump::{HttpFilter, RouteConfig, Switches};

/// Whether each filter that a route mentions runs, by its name.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Switched<'a>(BTreeMap<&'a str, bool>);

impl<'a> Switched<'a> {
    pub fn runs(&self, filter: &HttpFilter) -> bool {
        self.0.get(filter.name.as_str()).copied().unwrap_or(!filter.disabled)
    }

    /// The more specific level wins.
    fn with(&self, level: &'a Switches, watched: &HashSet<&str>) -> Self {
        let relevant = level.iter().filter(|(name, _)| watched.contains(name.as_str()));
        let mut switched = self.clone();
        switched.0.extend(relevant.map(|(name, switch)| (name.as_str(), switch.is_on)));
        switched
    }
}

/// Each combination of the `watched` filters, with the routes that have it. There is at least one.
pub fn combinations<'a>(
    config: Option<&'a RouteConfig>,
    watched: &HashSet<&str>,
) -> IndexMap<Switched<'a>, Vec<String>> {
    let mut found = IndexMap::<_, Vec<_>>::new();
    let top = config.map(|it| Switched::default().with(&it.typed_per_filter_config, watched));
    let top = top.unwrap_or_default();
    for host in config.iter().flat_map(|it| &it.virtual_hosts) {
        let of_host = top.with(&host.typed_per_filter_config, watched);
        for (index, route) in host.routes.iter().enumerate() {
            let of_route = of_host.with(&route.typed_per_filter_config, watched);
            let mut all: Vec<_> =
                route.switches_of_clusters().map(|it| of_route.with(it, watched)).collect();
            all.extend(all.is_empty().then_some(of_route));
            // Not by its path, which can be a secret.
            let label = match route.name.as_str() {
                "" => format!("route {} of {}", index + 1, host.name),
                name => format!("route {name}"),
            };
            all.into_iter().for_each(|it| found.entry(it).or_default().push(label.clone()));
        }
    }
    if found.is_empty() {
        found.insert(top, Vec::new());
    }
    found
}
