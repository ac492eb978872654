//! All policies against one request, in two steps: the values wanted from Redis, then the checks.

use std::rc::Rc;

use super::amount::BadValue;
use super::check::{Check, Rejection, RuleResult, apply_rule};
use super::index::Index;
use super::lookup::Lookup;
use super::matching::{applies, exception};
use crate::config::{Config, Policy};
use crate::request::Attributes;

/// What the policies ask of a request.
#[derive(Debug)]
pub struct Plan {
    /// The checks of all enforced policies, to be decided together.
    pub enforced: Result<Vec<Check>, Rejection>,
    /// The same for each shadow policy by itself.
    pub shadows: Vec<Result<Vec<Check>, Rejection>>,
    pub bad_values: Vec<BadValue>,
}

pub struct Evaluator {
    config: Rc<Config>,
    index: Index,
    has_lookups: bool,
}

impl Evaluator {
    pub fn new(config: Rc<Config>) -> Self {
        let has_lookups = config.policies.iter().any(|policy| !policy.lookups.is_empty());
        Self { index: Index::new(&config), has_lookups, config }
    }

    fn candidates(&self, attributes: &Attributes) -> impl Iterator<Item = &Policy> + use<'_> {
        let is_exempt = exception(&self.config.except, attributes).is_some();
        let numbers = if is_exempt { Vec::new() } else { self.index.candidates(attributes) };
        numbers.into_iter().filter_map(|number| self.config.policies.get(number))
    }

    /// The values that [`Evaluator::checks`] may read, and whether an enforced policy reads each.
    pub fn lookups(&self, attributes: &Attributes) -> Vec<(Lookup, bool)> {
        if !self.has_lookups {
            return Vec::new();
        }
        let is_unknown = |id| self.config.attributes.redis_value(id).is_some();
        let mut wanted: Vec<_> = (self.candidates(attributes))
            .filter(|policy| !policy.lookups.is_empty() && applies(policy, attributes, is_unknown))
            .flat_map(|policy| policy.lookups.iter().map(|id| (*id, policy.shadow)))
            .collect();
        wanted.sort_unstable();
        wanted.dedup_by_key(|(id, _)| *id);
        let lookup = |(id, shadow): (_, bool)| Some((Lookup::new(id, attributes)?, !shadow));
        wanted.into_iter().filter_map(lookup).collect()
    }

    /// The values of the lookups must have been given to `attributes`.
    pub fn checks(&self, attributes: &Attributes) -> Plan {
        let (mut enforced, mut shadows, mut bad_values) = (Vec::new(), Vec::new(), Vec::new());
        let mut add_checks = |policy: &Policy, checks: &mut Vec<Check>| {
            self.config.rules_of(policy).try_for_each(|(id, rule)| {
                match apply_rule(id, rule, attributes, &mut bad_values) {
                    RuleResult::Check(check) => checks.push(check),
                    RuleResult::Reject(rejection) => return Err(rejection),
                    RuleResult::Skip(_) | RuleResult::Uncounted => {}
                }
                Ok(())
            })
        };
        let outcome = (self.candidates(attributes))
            .filter(|policy| applies(policy, attributes, |_| false))
            .try_for_each(|policy| {
                if !policy.shadow {
                    return add_checks(policy, &mut enforced);
                }
                let mut checks = Vec::new();
                shadows.push(add_checks(policy, &mut checks).map(|()| checks));
                Ok(())
            });
        Plan { enforced: outcome.map(|()| enforced), shadows, bad_values }
    }
}
