//! Envoy stats. They have no labels, so the names carry them for `stats_tags` to extract.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MetricType;

use crate::config::{Config, RuleId};
use crate::redis::Cause;
use crate::telemetry::Report;

fn define(kind: MetricType, name: &str) -> u32 {
    hostcalls::define_metric(kind, name).unwrap_or_default()
}

pub struct Metrics {
    config: Rc<Config>,
    decisions: BTreeMap<(RuleId, Report), u32>,
    /// Summed up between flushes, which saves a host call for most requests.
    unflushed: Vec<((RuleId, Report), i64)>,
    errors: BTreeMap<Cause, u32>,
    latency: u32,
    batch_size: u32,
    degraded: u32,
    was_degraded: bool,
}

impl Metrics {
    pub fn new(config: Rc<Config>) -> Self {
        let error = |cause: Cause| {
            (
                cause,
                define(
                    MetricType::Counter,
                    &format!("slidegate_redis_errors_total.cause.{}", cause.label()),
                ),
            )
        };
        let mut metrics = Self {
            decisions: BTreeMap::new(),
            unflushed: Vec::new(),
            errors: Cause::ALL.map(error).into(),
            latency: define(MetricType::Histogram, "slidegate_redis_latency_microseconds"),
            batch_size: define(MetricType::Histogram, "slidegate_batch_size"),
            degraded: define(MetricType::Gauge, "slidegate_degraded"),
            was_degraded: true,
            config,
        };
        // Prometheus misses the first rise of a counter that it has not seen at zero.
        for rule in 0..metrics.config.rules.len() {
            metrics.decision_counter(rule, Report::Allowed);
            metrics.decision_counter(rule, Report::Refused);
        }
        metrics.set_degraded(false);
        metrics
    }

    fn decision_counter(&mut self, rule: RuleId, report: Report) -> u32 {
        *self.decisions.entry((rule, report)).or_insert_with(|| {
            let is_shadow = self.config.is_shadow(rule);
            let (outcome, rule) = (report.full_label(is_shadow), self.config.rule_name(rule));
            define(
                MetricType::Counter,
                &format!("slidegate_decisions_total.outcome.{outcome}.rule.{rule}"),
            )
        })
    }

    pub fn count_decision(&mut self, rule: RuleId, report: Report) {
        match self.unflushed.iter_mut().find(|(counter, _)| *counter == (rule, report)) {
            Some((_, count)) => *count += 1,
            None => self.unflushed.push(((rule, report), 1)),
        }
    }

    pub fn flush(&mut self) {
        while let Some(((rule, report), count)) = self.unflushed.pop() {
            let _ = hostcalls::increment_metric(self.decision_counter(rule, report), count);
        }
    }

    pub fn count_error(&self, cause: Cause) {
        if let Some(counter) = self.errors.get(&cause) {
            let _ = hostcalls::increment_metric(*counter, 1);
        }
    }

    pub fn record_call(&self, requests: usize, latency: Duration) {
        let _ = hostcalls::record_metric(self.latency, latency.as_micros() as u64);
        if requests > 0 {
            let _ = hostcalls::record_metric(self.batch_size, requests as u64);
        }
    }

    /// The workers share the gauge. One that recovers clears it, and one that has not sets it again.
    pub fn set_degraded(&mut self, is_degraded: bool) {
        if std::mem::replace(&mut self.was_degraded, is_degraded) || is_degraded {
            let _ = hostcalls::record_metric(self.degraded, is_degraded.into());
        }
    }
}
