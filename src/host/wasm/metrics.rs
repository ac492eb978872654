//! Envoy stats. They have no labels, so the names carry them for `stats_tags` to extract.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;
use rustc_hash::FxHashMap;
use strum::VariantArray;

use crate::config::{Config, Rule, RuleId};
use crate::invariant::Required;
use crate::store::redis::Cause;
use crate::telemetry::{Incident, Metric, Outcome, rule_outcomes};
use crate::verdict::Verdict;

#[derive(Clone, Copy)]
struct Stat(Option<u32>);

impl Stat {
    fn define(kind: MetricType, name: String) -> Self {
        thread_local! {
            /// Envoy keeps each definition for as long as the VM lives, which is across reloads.
            static DEFINED: RefCell<FxHashMap<String, Stat>> = RefCell::default();
        }
        let define = |name: &String| {
            Self(hostcalls::define_metric(kind, name).ok().required("a metric can be defined"))
        };
        DEFINED.with_borrow_mut(|defined| *defined.entry(name).or_insert_with_key(define))
    }

    fn add(self, count: i64) {
        let _ = self.0.map(|id| hostcalls::increment_metric(id, count));
    }

    fn record(self, value: u64) {
        let _ = self.0.map(|id| hostcalls::record_metric(id, value));
    }
}

/// Envoy leaves the filter out of a worker's chain if its VM traps while it loads a policy, and no stat of
/// Envoy's shows that. This gauge then stays up, until a fresh VM starts.
pub fn watch_load<T>(load: impl FnOnce() -> T) -> T {
    thread_local! {
        static IS_FRESH: Cell<bool> = const { Cell::new(true) };
    }
    let loading = Stat::define(MetricType::Gauge, "slidegate_loading".into());
    if IS_FRESH.replace(false) {
        loading.record(0);
        return load();
    }
    loading.add(1);
    let loaded = load();
    // Another thread's fresh VM may have cleared it.
    if loading.0.and_then(|id| hostcalls::get_metric(id).ok()) > Some(0) {
        loading.add(-1);
    }
    loaded
}

pub struct Metrics {
    config: Rc<Config>,
    decisions: RefCell<FxHashMap<(RuleId, Outcome), Stat>>,
    /// Summed up between flushes, which saves a host call for most requests.
    unflushed: RefCell<Vec<((RuleId, Outcome), i64)>>,
    /// Of the rules that have a ban, of those with `settle`, and of those in flight.
    bans: Vec<(RuleId, Stat)>,
    costs: Vec<(RuleId, Stat)>,
    slots: Vec<(RuleId, Stat)>,
    failures: Vec<(Cause, Stat)>,
    incidents: Vec<(Incident, Stat)>,
    latency: Stat,
    batch_size: Stat,
    degraded: Stat,
}

impl Metrics {
    pub fn new(config: Rc<Config>) -> Self {
        let failure = |cause: Cause| {
            let name = format!("slidegate_redis_errors_total.cause.{}", cause.label());
            (cause, Stat::define(MetricType::Counter, name))
        };
        let incident =
            |it: Incident| (it, Stat::define(MetricType::Counter, <&str>::from(it).into()));
        let by_rule = |kind, name: &str, has_it: fn(&Rule) -> bool| {
            let define = |rule: &Rule| Stat::define(kind, format!("{name}.rule.{}", rule.name));
            config.rules().filter(|(_, it)| has_it(it)).map(|(id, it)| (id, define(it))).collect()
        };
        let metrics = Self {
            bans: by_rule(MetricType::Counter, "slidegate_bans_total", |it| it.ban.is_some()),
            costs: by_rule(MetricType::Counter, "slidegate_settled_cost_total", |rule| {
                rule.settle.is_some()
            }),
            slots: by_rule(MetricType::Gauge, "slidegate_in_flight", Rule::is_in_flight),
            decisions: RefCell::default(),
            unflushed: RefCell::default(),
            failures: Cause::VARIANTS.iter().copied().map(failure).collect(),
            incidents: Incident::VARIANTS.iter().copied().map(incident).collect(),
            latency: Stat::define(
                MetricType::Histogram,
                "slidegate_redis_latency_microseconds".into(),
            ),
            batch_size: Stat::define(MetricType::Histogram, "slidegate_batch_size".into()),
            degraded: Stat::define(MetricType::Gauge, "slidegate_degraded".into()),
            config,
        };
        // Prometheus misses the first rise of a counter that it has not seen at zero.
        for (rule, _) in metrics.config.rules() {
            metrics.decision_counter(rule, Outcome::Allowed);
            metrics.decision_counter(rule, Outcome::Refused);
        }
        metrics
    }

    fn decision_counter(&self, rule: RuleId, outcome: Outcome) -> Stat {
        *self.decisions.borrow_mut().entry((rule, outcome)).or_insert_with(|| {
            Stat::define(MetricType::Counter, outcome.metric_for(rule, &self.config))
        })
    }

    pub fn record(&self, metric: Metric) {
        match metric {
            Metric::Verdict(verdict) => self.count_verdict(&verdict),
            Metric::Failure(cause) => add_to(&self.failures, cause, 1),
            Metric::Incident(incident, count) => add_to(&self.incidents, incident, count as i64),
            Metric::Slots(rule, change) => add_to(&self.slots, rule, change),
            Metric::Cost(rule, cost) => add_to(&self.costs, rule, cost as i64),
            Metric::Degraded(is_degraded) => self.degraded.record(is_degraded.into()),
        }
    }

    fn count_verdict(&self, verdict: &Verdict) {
        if !self.bans.is_empty() {
            verdict.new_bans().for_each(|rule| add_to(&self.bans, rule, 1));
        }
        let mut unflushed = self.unflushed.borrow_mut();
        for counted in rule_outcomes(verdict) {
            match unflushed.iter_mut().find(|(counter, _)| *counter == counted) {
                Some((_, count)) => *count += 1,
                None => unflushed.push((counted, 1)),
            }
        }
    }

    pub fn flush(&self) {
        for ((rule, outcome), count) in self.unflushed.take() {
            self.decision_counter(rule, outcome).add(count);
        }
    }

    pub fn record_call(&self, queries: usize, latency: Duration) {
        self.latency.record(latency.as_micros() as u64);
        if queries > 0 {
            self.batch_size.record(queries as u64);
        }
    }
}

fn add_to<T: PartialEq>(counters: &[(T, Stat)], wanted: T, count: i64) {
    let found = counters.iter().find(|(it, _)| *it == wanted);
    found.required("all that is counted has a counter").iter().for_each(|(_, it)| it.add(count));
}
