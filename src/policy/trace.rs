//! What the evaluator notes down on its way through the policies.

use super::check::{Rejection, RuleResult};
use crate::config::{AttributeId, PolicyId, RuleId};

/// A value in Redis that is not what a rule needs. The default was used instead.
#[derive(Debug, PartialEq)]
pub struct BadValue {
    pub attribute: AttributeId,
    pub problem: String,
}

/// Why a policy does not apply, with the attributes that made it so.
#[derive(Debug, PartialEq)]
pub enum Miss {
    /// For each alternative of `match`, an attribute that has none of the listed values.
    Unmatched(Vec<AttributeId>),
    /// The policy's own `except` holds.
    Excepted(Vec<AttributeId>),
    /// The top-level `except` holds.
    Exempt(Vec<AttributeId>),
}

/// How one `by` was resolved.
#[derive(Debug, PartialEq)]
pub struct Choice {
    /// The rule's field, such as `limit`.
    pub field: &'static str,
    pub attribute: AttributeId,
    /// In the form that may be shown.
    pub value: Option<Vec<u8>>,
    /// The key of the case that was taken. Without one, the default was.
    pub case: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Skipped(PolicyId, Miss),
    /// The policy's rules follow.
    Applied(PolicyId),
    /// For the rule that follows.
    Chose(Choice),
    Resolved(RuleId, RuleResult),
}

/// The default keeps only what went wrong, so that the filter pays nothing for steps.
#[derive(Default)]
pub struct Trace {
    pub steps: Option<Vec<Step>>,
    pub bad_values: Vec<BadValue>,
    /// Set if `on_error` decided a policy for want of a value: what `deny` makes of the first.
    pub first_guess: Option<Rejection>,
}

impl Trace {
    pub(super) fn add(&mut self, step: impl FnOnce() -> Step) {
        if let Some(steps) = &mut self.steps {
            steps.push(step());
        }
    }
}
