//! Metrics, log lines and filter state for what happens to requests and to Redis.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::abi;
use super::metrics::Metrics;
use crate::algorithm::Millis;
use crate::config::{Config, RuleId};
use crate::limiter::{Decision, Verdict};
use crate::policy::{BadValue, Rejection};
use crate::redis::{Cause, Failure};
use crate::telemetry::{Report, Throttle, rule_outcomes, summary};

const REFUSAL_LINES: u32 = 10;

pub struct Reporter {
    config: Rc<Config>,
    pub metrics: Metrics,
    /// One for each rule, so that a flood on one does not hide the others.
    refusals: BTreeMap<RuleId, Throttle>,
    failures: BTreeMap<Cause, Throttle>,
    bad_values: Throttle,
}

impl Reporter {
    pub fn new(config: Rc<Config>) -> Self {
        let (refusals, failures) = Default::default();
        Self {
            metrics: Metrics::new(config.clone()),
            config,
            refusals,
            failures,
            bad_values: Throttle::new(1),
        }
    }

    /// `client` describes who was turned away. It is called only for a line that is logged.
    pub fn verdict(&mut self, verdict: &Verdict, now: Millis, client: impl FnOnce() -> String) {
        for (rule, report) in rule_outcomes(&self.config, verdict) {
            self.metrics.count_decision(rule, report);
        }
        if let Some((rule, report)) = summary(&self.config, verdict) {
            self.set_filter_state(rule, report);
            if verdict.decision == Decision::Refuse {
                self.log_refusal(rule, report, now, client);
            }
        }
    }

    pub fn rejection(
        &mut self,
        rejection: Rejection,
        now: Millis,
        client: impl FnOnce() -> String,
    ) {
        let (rule, report) = (rejection.rule(), rejection.into());
        self.metrics.count_decision(rule, report);
        self.set_filter_state(rule, report);
        self.log_refusal(rule, report, now, client);
    }

    /// A shadow's verdict may come after its stream has ended, so it has no filter state.
    fn set_filter_state(&self, rule: RuleId, report: Report) {
        if !self.config.is_shadow(rule) {
            abi::set_filter_state("slidegate.verdict", report.label());
            abi::set_filter_state("slidegate.rule", self.config.rule_name(rule));
        }
    }

    fn log_refusal(
        &mut self,
        rule: RuleId,
        report: Report,
        now: Millis,
        client: impl FnOnce() -> String,
    ) {
        let (is_shadow, name) = (self.config.is_shadow(rule), self.config.rule_name(rule));
        let throttle = self.refusals.entry(rule).or_insert_with(|| Throttle::new(REFUSAL_LINES));
        let line = || format!("{} rule={name} {}", report.full_label(is_shadow), client());
        if let Some(line) = throttle.pass(now, line) {
            log::info!("slidegate: {line}");
        }
    }

    pub fn failure(&mut self, failure: &Failure, now: Millis) {
        self.metrics.count_error(failure.cause);
        let throttle = self.failures.entry(failure.cause).or_insert_with(|| Throttle::new(1));
        if let Some(line) = throttle.pass(now, || failure.to_string()) {
            log::warn!("slidegate: {line}");
        }
    }

    pub fn bad_value(&mut self, BadValue { attribute, problem }: &BadValue, now: Millis) {
        let name = self.config.attributes.name(*attribute);
        let line =
            || format!("`{name}` has a bad value in Redis, so the default applies: {problem:?}");
        if let Some(line) = self.bad_values.pass(now, line) {
            log::warn!("slidegate: {line}");
        }
    }
}
