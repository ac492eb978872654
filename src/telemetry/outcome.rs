//! The `outcome` label of the decisions metric, which is also the verdict in filter state.

use crate::config::{Config, RuleId};
use crate::limiter::{Decision, Finding, Verdict};
use crate::policy::Rejection;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Report {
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
}

impl Report {
    pub fn full_label(self, is_shadow: bool) -> String {
        [if is_shadow { "shadow_" } else { "" }, self.label()].concat()
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::LocalAllowed => "local_allowed",
            Self::LocalRefused => "local_refused",
            Self::ErrorAllowed => "error_allowed",
            Self::ErrorDenied => "error_denied",
            Self::Unauthorized => "unauthorized",
            Self::BadCost => "bad_cost",
        }
    }
}

impl From<Rejection> for Report {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Unauthorized(..) => Self::Unauthorized,
            Rejection::BadCost(..) => Self::BadCost,
        }
    }
}

/// A rule that had room for a request that did not pass has no outcome.
pub fn rule_outcomes(config: &Config, verdict: &Verdict) -> impl Iterator<Item = (RuleId, Report)> {
    verdict.each().filter_map(|(check, finding)| {
        let is_fallback = matches!(finding, Finding::Memory(_)) && config.redis.is_some();
        let report = match (verdict.decision, finding) {
            (Decision::Admit, Finding::Unknown) => Report::ErrorAllowed,
            (Decision::Admit, _) if is_fallback => Report::LocalAllowed,
            (Decision::Admit, _) => Report::Allowed,
            (Decision::Refuse, _) if !finding.refuses() => return None,
            (Decision::Refuse, _) if is_fallback => Report::LocalRefused,
            (Decision::Refuse, _) => Report::Refused,
            (Decision::Unavailable, _) => Report::ErrorDenied,
        };
        Some((check.rule, report))
    })
}

/// The one rule and outcome that stand for a request: the most degraded, then the tightest.
pub fn summary(config: &Config, verdict: &Verdict) -> Option<(RuleId, Report)> {
    let tightest = verdict.tightest(|_| true).map(|(check, _)| check.rule);
    rule_outcomes(config, verdict).max_by_key(|(rule, report)| (*report, Some(*rule) == tightest))
}
