//! What some policies ask of a request, taken together.

use super::check::{Check, Rejection, RuleResult};
use crate::config::{Config, RuleId};

/// Checks that are charged all together or not at all.
#[derive(Debug, Default, PartialEq)]
pub struct Demand {
    /// In the order of their rules. Beside a rejection, only the guards are left.
    pub checks: Vec<Check>,
    /// The first rule's that turns the request away. It stands unless a guard refuses.
    pub rejection: Option<Rejection>,
    /// Whether one of its rules answers 401 to some keys, so that its answer tells a right one.
    pub(super) tests_key: bool,
}

impl From<Rejection> for Demand {
    fn from(rejection: Rejection) -> Self {
        Self { rejection: Some(rejection), ..Self::default() }
    }
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.checks.is_empty() && self.rejection.is_none()
    }

    pub fn rules(&self) -> impl Iterator<Item = RuleId> {
        self.checks.iter().map(|check| check.rule).chain(self.rejection.map(Rejection::rule))
    }

    pub(super) fn add(&mut self, result: RuleResult) {
        match result {
            RuleResult::Check(check) => self.checks.push(check),
            RuleResult::Reject(rejection) => _ = self.rejection.get_or_insert(rejection),
            RuleResult::Skip(_) | RuleResult::Uncounted => {}
        }
    }

    /// Takes in that of a later policy, or of another reading. A counter is still checked only once.
    pub(super) fn merge(&mut self, other: Self) {
        self.rejection = self.rejection.or(other.rejection);
        self.tests_key |= other.tests_key;
        if self.checks.is_empty() {
            self.checks = other.checks;
            return;
        }
        for check in other.checks {
            let end = self.checks.partition_point(|known| known.rule <= check.rule);
            let earlier = self.checks.get_mut(..end).unwrap_or_default().iter_mut().rev();
            match earlier.take_while(|it| it.rule == check.rule).find(|it| it.key == check.key) {
                Some(known) => known.tighten(&check),
                None => self.checks.insert(end, check),
            }
        }
    }

    /// Must follow the last of its policies.
    pub(super) fn pick_guards(&mut self, config: &Config) {
        for check in self.checks.iter_mut().filter(|_| self.tests_key) {
            check.is_guard = config.rule(check.rule).is_some_and(|it| it.counts_by_ip_alone());
        }
        match self.rejection {
            Some(Rejection::Unavailable(_)) => self.checks.clear(),
            // A 400 too, or it would still tell a right key once the guesses have run out.
            Some(_) => self.checks.retain(|check| check.is_guard),
            None => {}
        }
    }
}
