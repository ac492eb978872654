//! From a request to the checks that it must pass.

mod amount;
mod application;
mod check;
mod demand;
mod evaluator;
#[cfg(test)]
mod growth_tests;
mod index;
mod inquiry;
mod key;
mod lookup;
mod matching;
mod price;
#[cfg(not(target_arch = "wasm32"))]
pub mod reasons;
mod rule;
#[cfg(not(target_arch = "wasm32"))]
mod stored_key;
#[cfg(test)]
mod tests;
mod trace;

pub use amount::resolve_final_cost;
pub use check::{Check, Rejection, RuleResult};
pub use demand::Demand;
pub use evaluator::{BodyNeed, Evaluator, Plan};
pub use inquiry::Inquiry;
pub use key::{CounterKey, logged_value, tenant_name};
pub use lookup::Lookup;
pub use price::final_price;
pub use rule::{quota_with_limit, resolve_quota, resolve_weight};
#[cfg(not(target_arch = "wasm32"))]
pub use stored_key::StoredKey;
pub use trace::{BadValue, Trace};
