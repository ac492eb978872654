//! What an access log can show of a request.

use super::outcome::Outcome;
use crate::config::{Config, RuleId};
use crate::money::Measure;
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
    pub const VERDICT: &str = "slidegate.verdict";

    pub fn new(
        verdict: &Verdict,
        (rule, outcome): (RuleId, Outcome),
        wait: Option<Millis>,
    ) -> Self {
        let limit = verdict.each().find(|(check, _)| check.rule == rule).map(|(check, result)| {
            result.reading().map_or(check.quota.limit, |it| it.limit(&check.quota))
        });
        Self { rule, outcome, limit, wait: wait.filter(|wait| *wait > Millis::ZERO) }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.outcome, Outcome::Refused | Outcome::LocalRefused)
    }

    /// Gives `set` each name and value of its filter state. Of several limiters in a chain, the
    /// first one's stands until a later one has more to say than `allowed`.
    pub fn write(&self, config: &Config, is_first: bool, set: impl Fn(&str, &str)) {
        if !is_first && self.outcome == Outcome::Allowed && self.wait.is_none() {
            return;
        }
        set(Self::VERDICT, self.outcome.label());
        set("slidegate.rule", config.rule_name(self.rule));
        let numbers = [
            ("slidegate.limit", self.limit, config.measure(self.rule)),
            ("slidegate.wait", self.wait.map(|it| it.0), Measure::Count),
        ];
        for (name, number, measure) in numbers {
            match number {
                Some(number) if measure == Measure::Money => {
                    set(name, &measure.of(number).number())
                }
                Some(number) => set(name, itoa::Buffer::new().format(number)),
                // Filter state cannot be deleted. This is how Envoy logs a missing value.
                None if !is_first => set(name, "-"),
                None => {}
            }
        }
    }
}
