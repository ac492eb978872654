//! From a request to the checks that it must pass.

mod amount;
mod check;
mod evaluator;
mod index;
mod key;
mod lookup;
mod matching;

pub use amount::BadValue;
pub use check::{Check, Rejection, RuleResult, apply_rule, resolve_quota};
pub use evaluator::{Evaluator, Plan};
pub use key::CounterKey;
pub use lookup::Lookup;
pub use matching::{Miss, miss};
