//! What a live Envoy's metrics say: whether the module has loaded, and whether Redis answers.

use std::collections::HashMap;

use super::dump::Offer;
use super::finding::{Code, Finding};
use crate::config::Config;
use crate::store::redis::Cause;
use crate::telemetry::Outcome;

/// For `/stats`.
pub const QUERY: &str = "?filter=slidegate_%7Cextension_config_discovery.*update_time";
/// Every limiter defines it as it starts.
const DEGRADED: &str = "wasmcustom.slidegate_degraded";

/// From before the dump was taken, and after.
pub struct Stats {
    pub earlier: Sample,
    pub later: Sample,
}

pub struct Sample(HashMap<String, u64>);

impl Sample {
    /// From the text of `/stats`.
    pub fn parse(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.rsplit_once(": "));
        Self(pairs.filter_map(|(name, value)| Some((name.into(), value.parse().ok()?))).collect())
    }

    pub fn is_degraded(&self) -> bool {
        self.0.get(DEGRADED).is_some_and(|gauge| *gauge > 0)
    }

    fn errors(&self, cause: Cause) -> u64 {
        let name = format!("wasmcustom.slidegate_redis_errors_total.cause.{}", cause.label());
        self.0.get(&name).copied().unwrap_or(0)
    }
}

impl Stats {
    pub fn has_limiter(&self) -> bool {
        self.later.0.contains_key(DEGRADED)
    }

    /// A limiter defines a counter for each rule as it starts, which tells it from others in the Envoy.
    pub fn absence(&self, place: &str, config: &Config) -> Option<Finding> {
        if !self.has_limiter() {
            return Some(never_loaded(place));
        }
        let has_counter = |rule| {
            let name = format!("wasmcustom.{}", Outcome::Allowed.metric_for(rule, config));
            self.later.0.contains_key(&name)
        };
        let (_, rule) = config.rules().find(|(id, _)| !has_counter(*id))?;
        let message = format!(
            "Envoy could not load the policy that has {}, so an earlier one or the default_config runs \
             in its place. Its log says why: check that the module is there, and as new as the \
             command that rendered the policy.",
            rule.name
        );
        Some(Code::NoLimiter.at(place, message))
    }

    /// Envoy notes the time of each update that succeeds. Istio hides that metric.
    pub fn unloaded(&self, Offer { name, is_limiter, unix_millis }: &Offer) -> Option<Finding> {
        let metric = |kind| format!("extension_config_discovery.{kind}_filter.{name}.update_time");
        let loaded_at = ["http", "network"].iter().find_map(|it| self.later.0.get(&metric(it)))?;
        let message = "Envoy could not load the latest configuration of this filter, and keeps any \
                       earlier one. Its log says why: check that the module is there, and as new as \
                       the command that rendered this.";
        match loaded_at {
            0 if *is_limiter => Some(never_loaded(name)),
            _ => {
                (*loaded_at < unix_millis.unsigned_abs()).then(|| Code::Rejected.at(name, message))
            }
        }
    }

    pub fn degradation(&self) -> Option<Finding> {
        let Self { earlier, later } = self;
        if !earlier.is_degraded() && !later.is_degraded() {
            return None;
        }
        // The counters also hold earlier outages, so a cause that still grows comes first.
        let weight = |cause: &Cause| {
            let total = later.errors(*cause);
            (total.saturating_sub(earlier.errors(*cause)), total)
        };
        let cause = Cause::ALL.into_iter().filter(|it| later.errors(*it) > 0).max_by_key(weight);
        let why = cause.map_or("Envoy's log says why".to_owned(), |cause| {
            format!("The cause is `{}`: {}", cause.label(), cause.advice())
        });
        let message = format!("Envoy is degraded, so on_error decides in place of Redis. {why}.");
        Some(Code::Redis.at("Redis", message))
    }
}

fn never_loaded(place: &str) -> Finding {
    let message = "Envoy has never been able to load the limiter, so the default_config runs in its \
                   place. Its log says why: check that the module is mounted, and as new as the \
                   command that rendered the policy.";
    Code::NoLimiter.at(place, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_that_grows_is_named_before_that_of_an_earlier_outage() {
        let sample = |auth: u64| {
            let errors = "wasmcustom.slidegate_redis_errors_total.cause";
            Sample::parse(&format!(
                "{DEGRADED}: 1\n{errors}.auth: {auth}\n{errors}.unreachable: 90"
            ))
        };
        let message =
            |[earlier, later]: [Sample; 2]| Stats { earlier, later }.degradation().unwrap().message;
        assert!(message([sample(1), sample(2)]).contains("`auth`"));
        assert!(message([sample(2), sample(2)]).contains("`unreachable`"));
    }
}
