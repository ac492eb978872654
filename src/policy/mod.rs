//! From a request to the checks that it must pass.

mod amount;
mod check;
mod evaluator;
mod index;
mod inquiry;
mod key;
mod lookup;
mod matching;
mod rule;
#[cfg(test)]
mod tests;
mod trace;

pub use amount::resolve_final_cost;
pub use check::{Check, Demand, Rejection, RuleResult};
pub use evaluator::{Evaluator, Plan};
pub use inquiry::Inquiry;
pub use key::CounterKey;
pub use lookup::Lookup;
pub use rule::{quota_with_limit, resolve_quota};
pub use trace::{BadValue, Choice, Miss, Step, Trace};
