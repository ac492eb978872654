//! What an access log can show of a request.

use super::outcome::Outcome;
use crate::config::{Config, RuleId};
use crate::time::Millis;
use crate::verdict::Verdict;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Annotation {
    pub rule: RuleId,
    pub outcome: Outcome,
    /// That rule's, if it had a counter.
    limit: Option<u64>,
    /// How long the client was told to wait, or its request was held.
    wait: Option<Millis>,
}

impl Annotation {
    pub fn new(
        verdict: &Verdict,
        (rule, outcome): (RuleId, Outcome),
        wait: Option<Millis>,
    ) -> Self {
        let limit = verdict.checks.iter().find(|it| it.rule == rule).map(|it| it.quota.limit);
        Self { rule, outcome, limit, wait: wait.filter(|wait| *wait > Millis::ZERO) }
    }

    /// Gives `set` each name and value of its filter state.
    pub fn write(&self, config: &Config, set: fn(&str, &str)) {
        set("slidegate.verdict", self.outcome.label());
        set("slidegate.rule", config.rule_name(self.rule));
        let numbers =
            [("slidegate.limit", self.limit), ("slidegate.wait", self.wait.map(|it| it.0))];
        for (name, number) in numbers {
            number.into_iter().for_each(|it| set(name, itoa::Buffer::new().format(it)));
        }
    }
}
