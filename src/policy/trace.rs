//! What the evaluator tells its caller on the way, besides the plan.

use super::check::RuleResult;
use crate::config::{AttributeId, RuleId};

/// A value in Redis that is not what a rule needs. The default was used instead.
#[derive(Debug, PartialEq)]
pub struct BadValue {
    pub attribute: AttributeId,
    pub problem: String,
}

/// `()` ignores all of it, and a list keeps the bad values.
pub trait Trace {
    fn on_bad_value(&mut self, _: BadValue) {}

    /// For each rule of a policy that applies, while the attributes are those of one reading.
    fn on_rule(&mut self, _: RuleId, _: &RuleResult) {}
}

impl Trace for () {}

impl Trace for Vec<BadValue> {
    fn on_bad_value(&mut self, value: BadValue) {
        self.push(value);
    }
}
