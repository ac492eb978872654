//! Why a policy does not apply, and which cases a rule takes. Only `explain` asks.

use super::amount::{Read, candidates, follow, read_amount, read_cost};
use super::check::{Rejection, RuleResult};
use super::matching::{exception, exemption, seek_match};
use super::rule::resolve_quota;
use crate::config::{Alternative, AttributeId, Cases, Formula, Policy, Rule};
use crate::request::Attributes;

/// Which condition keeps a policy from applying, and the attributes that make it so.
pub fn why_not(policy: &Policy, attributes: &Attributes) -> (&'static str, Vec<AttributeId>) {
    let seek = |id, from| seek_match(id, from, attributes);
    if let Some(named) = exemption(attributes) {
        return ("the top-level `except` holds", named.to_vec());
    }
    if let Some(named) =
        policy.matches.find(&seek).and_then(|_| exception(&policy.except, attributes))
    {
        return ("its `except` holds", named.to_vec());
    }
    let failure = |Alternative { id, attributes }| {
        attributes.iter().copied().find(|attribute| seek(*attribute, id) != Some(id))
    };
    (
        "`match` does not hold",
        policy.matches.alternatives().into_iter().filter_map(failure).collect(),
    )
}

/// How one `by` was resolved: the rule's field, its cases, and the one taken, unless the default was.
pub type Choice<'a> = (&'static str, &'a Cases, Option<usize>);

/// Those that have led to the rule's result.
pub fn choices<'a>(
    rule: &'a Rule,
    result: &RuleResult,
    attributes: &Attributes,
) -> Vec<Choice<'a>> {
    if !matches!(
        result,
        RuleResult::Check(_) | RuleResult::Uncounted | RuleResult::Reject(Rejection::BadCost(..))
    ) {
        return Vec::new();
    }
    if resolve_quota(rule, attributes, &mut ()).is_none() {
        return of_amount("limit", &rule.limit, attributes, read_amount);
    }
    let of_quota = rule.quota_amounts().into_iter();
    let of_quota = of_quota.flat_map(|(field, it)| of_amount(field, it, attributes, read_amount));
    of_quota.chain(of_amount("cost", &rule.cost, attributes, read_cost)).collect()
}

fn of_amount<'a>(
    field: &'static str,
    mut amount: &'a Formula,
    attributes: &Attributes,
    read: Read,
) -> Vec<Choice<'a>> {
    let mut choices = Vec::new();
    loop {
        amount = match amount {
            Formula::From { of, attribute, measure, default }
                if matches!(read(of, *attribute, *measure, attributes, &mut ()), Ok(None)) =>
            {
                default
            }
            Formula::By(by) => {
                let chosen =
                    |amount| follow(amount, attributes, &mut (), read).map(|(_, case)| case);
                // Of a list's cases, the first whose cost is no number has turned the request away.
                let failed = || {
                    candidates(&by.cases, attributes).find(|it| chosen(by.amount_of(*it)).is_err())
                };
                let case = chosen(amount).unwrap_or_else(|_| failed().flatten());
                choices.push((field, &by.cases, case));
                by.amount_of(case)
            }
            _ => return choices,
        };
    }
}
