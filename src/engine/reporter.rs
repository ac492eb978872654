//! What operators are told, as effects: counts, throttled log lines and the degraded gauge.

use std::hash::BuildHasher;
use std::rc::Rc;

use log::Level;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::contract::Effect;
use crate::algorithm::Fit;
use crate::body::{BodyProblem, UnknownUsage};
use crate::config::{Config, RuleId};
use crate::invariant;
use crate::policy::{BadValue, Rejection};
use crate::request::Attributes;
use crate::store::redis::{Cause, Failure, RedisClient};
use crate::store::{Crossing, StoreError};
use crate::telemetry::{
    Annotation, Incident, Metric, Outcome, Throttle, describe_key, describe_lookup, summary,
};
use crate::time::{Instant, Millis};
use crate::verdict::{Decision, Verdict};

/// A worker counts as degraded for this long after a failure, so that a scrape can see it.
const DEGRADED_FOR: Millis = Millis::seconds(2);

/// So that one busy client's bad value does not hide all others'.
const BAD_VALUE_TOPICS: u64 = 256;

/// Each topic has a throttle of its own, so that a flood on one does not hide the others.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Refusal(RuleId),
    Ban(RuleId),
    Failure(Cause),
    /// By a hash of the attribute and its client, below [`BAD_VALUE_TOPICS`].
    BadValue(u64),
    OverlongList,
    BadAddress,
    Body(BodyProblem),
    UnknownUsage(UnknownUsage),
    BrokenInvariant,
}

pub struct Reporter {
    pub config: Rc<Config>,
    throttles: FxHashMap<Topic, Throttle>,
    degraded_until: Option<Instant>,
    was_degraded: bool,
    /// These wait to be logged, since the end of a stream comes without a time.
    unknown_usages: Vec<(RuleId, UnknownUsage)>,
    effects: Vec<Effect>,
}

impl Reporter {
    pub fn new(config: Rc<Config>) -> Self {
        let (throttles, unknown_usages, effects) = Default::default();
        Self {
            config,
            throttles,
            degraded_until: None,
            was_degraded: false,
            unknown_usages,
            effects,
        }
    }

    /// `wait` is how long the client is told to wait, or its request was held. `client` describes who
    /// was turned away, and is called only for a line that is logged.
    pub fn verdict(
        &mut self,
        verdict: &Rc<Verdict>,
        wait: Option<Millis>,
        now: Instant,
        client: impl FnOnce() -> String,
    ) -> Option<Annotation> {
        if verdict.decision == Decision::Inform {
            self.count(Incident::QuotaRequest, 1);
            return None;
        }
        self.record(Metric::Verdict(verdict.clone()));
        let (rule, outcome) = summary(verdict)?;
        if verdict.decision != Decision::Admit && outcome != Outcome::ErrorDenied {
            // A ban's start must not drown in the refusals that it causes.
            let (topic, ban) = match verdict.tightest().map(|(_, reading)| reading.fit) {
                _ if verdict.new_bans().next().is_some() => (Topic::Ban(rule), " ban=started"),
                Some(Fit::Banned { .. }) => (Topic::Refusal(rule), " ban=running"),
                _ => (Topic::Refusal(rule), ""),
            };
            self.log(topic, now, |config| {
                let (outcome, name) = (outcome.label_for(rule, config), config.rule_name(rule));
                let mut line = format!("{outcome} rule={name} {}{ban}", client());
                if let Decision::Reject(Rejection::BadBody(_, id, problem)) = verdict.decision {
                    line.extend([
                        " problem=\"",
                        &problem.describe(config.attributes.name(id)).1,
                        "\"",
                    ]);
                }
                if let Decision::Reject(Rejection::Unpriced(_)) = verdict.decision {
                    line.push_str(" problem=\"The model has no price.\"");
                }
                line
            });
        }
        Some(Annotation::new(verdict, (rule, outcome), wait))
    }

    /// These lines are not throttled, since each comes only once in a window.
    pub fn crossing(&mut self, Crossing { rule: id, key, rise }: &Crossing) {
        let config = self.config.clone();
        let Some(rule) = config.rule(*id) else { return };
        for share in rule.notify().iter().filter(|share| rise.crosses(**share)) {
            let shadow = if config.is_shadow(*id) { "shadow_" } else { "" };
            let (name, client) = (&rule.name, describe_key(key, rule, &config));
            let line = format!("{shadow}crossed rule={name} share={share}% {client}");
            self.effects.extend([
                Effect::Log(Level::Warn, line),
                Effect::Record(Metric::Crossing(*id, *share)),
            ]);
        }
    }

    /// Takes what has gone wrong with Redis since the last time.
    pub fn redis(&mut self, redis: &mut RedisClient, now: Instant) {
        redis.take_failures().iter().for_each(|failure| self.failure(failure, now));
        self.count(Incident::UnsettledCharge, redis.take_unsettled());
        self.count(Incident::LostExtraCharge, redis.take_lost_usage());
    }

    /// For a request's query that has failed.
    pub fn store_error(&mut self, error: StoreError, now: Instant) {
        match error {
            StoreError::Unavailable | StoreError::Lost | StoreError::TimedOut => self.degrade(now),
            StoreError::Overloaded => self.overload(now),
            StoreError::TryAgain => {}
        }
    }

    fn failure(&mut self, failure: &Failure, now: Instant) {
        self.record(Metric::Failure(failure.cause));
        self.log(Topic::Failure(failure.cause), now, |_| failure.to_string());
    }

    pub fn overload(&mut self, now: Instant) {
        self.failure(&Failure::new(Cause::Overload, "a worker is full or stalled"), now);
    }

    pub fn count(&mut self, incident: Incident, times: u64) {
        if times > 0 {
            self.record(Metric::Incident(incident, times));
        }
    }

    pub fn record(&mut self, metric: Metric) {
        self.effects.push(Effect::Record(metric));
    }

    pub fn unknown_usage(&mut self, rule: RuleId, reason: UnknownUsage) {
        self.count(Incident::UnknownUsage, 1);
        self.unknown_usages.push((rule, reason));
    }

    pub fn unreadable_body(&mut self, reason: &str, now: Instant) {
        self.count(Incident::UnreadableBody, 1);
        self.log(Topic::Body(BodyProblem::Unreadable), now, |_| reason.to_owned());
    }

    /// Of the problems for which a client is turned away, logs those that an operator may have to mend.
    pub fn body_problem(&mut self, problem: BodyProblem, now: Instant) {
        let line = "a client waited for 100 Continue while a policy waited for its body, and gets 417; \
                    turn proxy_100_continue off, on Istio with ENABLE_100_CONTINUE_HEADERS=false";
        match problem {
            BodyProblem::Withheld => self.log(Topic::Body(problem), now, |_| line.to_owned()),
            BodyProblem::Overloaded => self.overload(now),
            _ => {}
        }
    }

    pub fn full_buffer(&mut self, now: Instant) {
        let line = "a request's body has outgrown Envoy's buffer, and gets 413; if that is smaller \
                    than body.max_size, raise per_connection_buffer_limit_bytes and \
                    initial_stream_window_size";
        self.log(Topic::Body(BodyProblem::TooLarge), now, |_| line.to_owned());
    }

    /// Logs what an operator has set up wrongly.
    pub fn mistakes(&mut self, bad_values: &[BadValue], attributes: &Attributes, now: Instant) {
        for BadValue { attribute, problem } in bad_values {
            let hash = FxBuildHasher.hash_one((attribute, attributes.field_of(*attribute)));
            self.log(Topic::BadValue(hash % BAD_VALUE_TOPICS), now, |config| {
                let name = config.attributes.name(*attribute);
                let place = describe_lookup(attributes, *attribute);
                format!(
                    "`{name}` has a bad value in Redis, so the default applies: {problem:?} {place}"
                )
            });
        }
        if let Some(problem) = attributes.overlong_list() {
            self.log(Topic::OverlongList, now, |_| problem);
        }
        if let Some(bad) = attributes.bad_address() {
            self.log(Topic::BadAddress, now, |_| bad.to_string());
        }
    }

    /// Notes that `on_error` had to decide.
    pub fn degrade(&mut self, now: Instant) {
        self.degraded_until = Some(now + DEGRADED_FOR);
    }

    pub fn is_degraded(&mut self, now: Instant) -> bool {
        self.degraded_until.take_if(|until| *until <= now);
        self.degraded_until.is_some()
    }

    /// All workers of an Envoy share the gauge. One that recovers clears it, so one that has not
    /// keeps setting it.
    pub fn set_gauge(&mut self, is_degraded: bool) {
        if std::mem::replace(&mut self.was_degraded, is_degraded) || is_degraded {
            self.record(Metric::Degraded(is_degraded));
        }
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty() || invariant::is_any_broken()
    }

    pub fn take_effects(&mut self, now: Instant) -> impl Iterator<Item = Effect> {
        if let Some(broken) = invariant::take_broken() {
            self.count(Incident::BrokenInvariant, broken.count);
            self.log(Topic::BrokenInvariant, now, |_| broken.to_string());
        }
        for (rule, reason) in std::mem::take(&mut self.unknown_usages) {
            self.log(Topic::UnknownUsage(reason), now, |config| {
                let (name, reason) = (config.rule_name(rule), reason.describe());
                format!(
                    "a call's usage is unknown, so its reservation stands, or the default of \
                     `settle`: the response {reason} rule={name}"
                )
            });
        }
        self.effects.drain(..)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.degraded_until
    }

    fn log(&mut self, topic: Topic, now: Instant, line: impl FnOnce(&Config) -> String) {
        let (level, lines) = match topic {
            Topic::Refusal(_) | Topic::Ban(_) => (Level::Info, 10),
            Topic::Failure(_)
            | Topic::BadValue(_)
            | Topic::OverlongList
            | Topic::BadAddress
            | Topic::Body(_)
            | Topic::UnknownUsage(_) => (Level::Warn, 1),
            Topic::BrokenInvariant => (Level::Error, 1),
        };
        let throttle = self.throttles.entry(topic).or_insert_with(|| Throttle::new(lines));
        let line = throttle.pass(now, || line(&self.config));
        self.effects.extend(line.map(|line| Effect::Log(level, line)));
    }
}
