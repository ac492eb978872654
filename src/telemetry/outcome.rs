//! The `outcome` label of the decisions metric, which is also the verdict in filter state.

use strum::IntoStaticStr;

use crate::body::BodyProblem;
use crate::config::{Config, RuleId};
use crate::policy::Rejection;
use crate::verdict::{CheckResult, Decision, Verdict};

/// Of the outcomes that one request can have, the more degraded comes later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Allowed,
    Refused,
    /// By the memory store, while Redis failed.
    LocalAllowed,
    LocalRefused,
    /// Without a count, while Redis failed.
    ErrorAllowed,
    ErrorDenied,
    Unauthorized,
    BadCost,
    Ambiguous,
    BadBody,
}

impl Outcome {
    /// With the prefix that the outcomes of a shadow policy's rules have.
    pub fn label_for(self, rule: RuleId, config: &Config) -> String {
        [if config.is_shadow(rule) { "shadow_" } else { "" }, self.label()].concat()
    }

    /// The name of its counter in a rule.
    pub fn metric_for(self, rule: RuleId, config: &Config) -> String {
        let (outcome, rule) = (self.label_for(rule, config), config.rule_name(rule));
        format!("slidegate_decisions_total.outcome.{outcome}.rule.{rule}")
    }

    pub fn label(self) -> &'static str {
        self.into()
    }
}

/// A rule that had room for a request that did not pass has no outcome.
pub fn rule_outcomes(verdict: &Verdict) -> impl Iterator<Item = (RuleId, Outcome)> {
    let rejected = match verdict.decision {
        Decision::Reject(Rejection::Unauthorized(rule, _)) => Some((rule, Outcome::Unauthorized)),
        Decision::Reject(Rejection::BadCost(rule, _) | Rejection::Unpriced(rule)) => {
            Some((rule, Outcome::BadCost))
        }
        Decision::Reject(Rejection::Ambiguous(rule, _)) => Some((rule, Outcome::Ambiguous)),
        Decision::Reject(
            Rejection::Unavailable(rule) | Rejection::BadBody(rule, _, BodyProblem::Overloaded),
        ) => Some((rule, Outcome::ErrorDenied)),
        Decision::Reject(Rejection::BadBody(rule, ..)) => Some((rule, Outcome::BadBody)),
        _ => None,
    };
    let waived = verdict.waived.iter().filter(|_| verdict.decision == Decision::Admit);
    let checked = verdict.each().filter_map(|(check, result)| {
        let outcome = match (verdict.decision, result) {
            (Decision::Admit, CheckResult::Read(_)) => Outcome::Allowed,
            (Decision::Admit, CheckResult::Fallback(_)) => Outcome::LocalAllowed,
            (Decision::Admit, CheckResult::Unknown) => Outcome::ErrorAllowed,
            (Decision::Unavailable, _) => Outcome::ErrorDenied,
            _ if !result.refuses() => return None,
            (_, CheckResult::Fallback(_)) => Outcome::LocalRefused,
            _ => Outcome::Refused,
        };
        Some((check.rule, outcome))
    });
    checked.chain(rejected).chain(waived.map(|rule| (*rule, Outcome::ErrorAllowed)))
}

/// The one rule and outcome that stand for a request: the most degraded, then the tightest.
pub fn summary(verdict: &Verdict) -> Option<(RuleId, Outcome)> {
    let tightest = verdict.tightest().map(|(check, _)| check.rule);
    rule_outcomes(verdict).max_by_key(|(rule, outcome)| (*outcome, Some(*rule) == tightest))
}
