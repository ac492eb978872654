//! What operators are told, as effects: counts, throttled log lines and the degraded gauge.

use std::rc::Rc;

use log::Level;
use rustc_hash::FxHashMap;

use super::effect::Effect;
use crate::algorithm::Fit;
use crate::body::{BodyProblem, UnknownUsage};
use crate::config::{Config, RuleId};
use crate::invariant;
use crate::policy::{BadValue, Rejection, Trace};
use crate::request::Attributes;
use crate::store::redis::{Cause, Failure};
use crate::telemetry::{Incident, Outcome, Throttle, describe_lookup, summary};
use crate::time::{Instant, Millis};
use crate::verdict::{Decision, Verdict};

/// A worker counts as degraded for this long after a failure, so that a scrape can see it.
const DEGRADED_FOR: Millis = Millis::seconds(2);

/// Each topic has a throttle of its own, so that a flood on one does not hide the others.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Refusal(RuleId),
    Ban(RuleId),
    Failure(Cause),
    BadValue,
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

    /// Returns the rule and outcome that stand for the verdict. `client` describes who was turned
    /// away, and is called only for a line that is logged.
    pub fn verdict(
        &mut self,
        verdict: &Rc<Verdict>,
        now: Instant,
        client: impl FnOnce() -> String,
    ) -> Option<(RuleId, Outcome)> {
        if verdict.decision == Decision::Inform {
            self.effects.push(Effect::Count(Incident::QuotaRequest, 1));
            return None;
        }
        self.effects.push(Effect::CountVerdict(verdict.clone()));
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
                line
            });
        }
        Some((rule, outcome))
    }

    pub fn failure(&mut self, failure: &Failure, now: Instant) {
        self.effects.push(Effect::CountFailure(failure.cause));
        self.log(Topic::Failure(failure.cause), now, |_| failure.to_string());
    }

    pub fn overload(&mut self, now: Instant) {
        self.failure(&Failure::new(Cause::Overload, "a worker is full or stalled"), now);
    }

    pub fn count(&mut self, incident: Incident, times: u64) {
        if times > 0 {
            self.effects.push(Effect::Count(incident, times));
        }
    }

    pub fn cost(&mut self, rule: RuleId, cost: u64) {
        self.effects.extend((cost > 0).then_some(Effect::CountCost(rule, cost)));
    }

    pub fn unknown_usage(&mut self, rule: RuleId, reason: UnknownUsage) {
        self.count(Incident::UnknownUsage, 1);
        self.unknown_usages.push((rule, reason));
    }

    /// Tells of those that an operator may have to mend.
    pub fn body_problem(&mut self, problem: BodyProblem, now: Instant) {
        let line = match problem {
            BodyProblem::NoReader => {
                self.count(Incident::MissingReader, 1);
                "a policy needs the request's body, but the reader is missing, so on_error decides; \
                 put the reader from `slidegate render --for snippets` directly before this filter, \
                 with the same vm_config"
            }
            BodyProblem::Withheld => {
                "a client waited for 100 Continue while a policy waited for its body, and gets 417; \
                 turn proxy_100_continue off, on Istio with ENABLE_100_CONTINUE_HEADERS=false"
            }
            BodyProblem::Overloaded => return self.overload(now),
            _ => return,
        };
        self.log(Topic::Body(problem), now, |_| line.to_owned());
    }

    pub fn full_buffer(&mut self, now: Instant) {
        let line = "a request's body has outgrown Envoy's buffer, and gets 413; if that is smaller \
                    than body.max_size, raise per_connection_buffer_limit_bytes and \
                    initial_stream_window_size";
        self.log(Topic::Body(BodyProblem::TooLarge), now, |_| line.to_owned());
    }

    pub fn slots(&mut self, changes: &mut Vec<(RuleId, i64)>) {
        if !changes.is_empty() {
            self.effects
                .extend(changes.drain(..).map(|(rule, change)| Effect::CountSlots(rule, change)));
        }
    }

    /// Logs what an operator has set up wrongly.
    pub fn evaluation(&mut self, trace: &Trace, attributes: &Attributes, now: Instant) {
        for BadValue { attribute, problem } in &trace.bad_values {
            self.log(Topic::BadValue, now, |config| {
                let name = config.attributes.name(*attribute);
                let place = describe_lookup(attributes, *attribute);
                format!(
                    "`{name}` has a bad value in Redis, so the default applies: {problem:?} {place}"
                )
            });
        }
        if let Some(problem) = attributes.overlong_list() {
            self.log(Topic::BadValue, now, |_| problem);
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
            self.effects.push(Effect::SetDegraded(is_degraded));
        }
    }

    pub fn has_effects(&self) -> bool {
        !self.effects.is_empty() || invariant::is_any_broken()
    }

    pub fn take_effects(&mut self, now: Instant) -> impl Iterator<Item = Effect> {
        if let Some(broken) = invariant::take_broken() {
            self.effects.push(Effect::Count(Incident::BrokenInvariant, broken.count));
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
            | Topic::BadValue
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
