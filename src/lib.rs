//! Shared rate limits in Redis for stock Envoys.
//!
//! Built for `wasm32`, or with the feature `native`, this crate is the Envoy filter. Otherwise it is the
//! `slidegate` command and [`RateLimiter`], a limiter for use inside one process.

// A panic in the module takes every request of an Envoy worker with it.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]
#![deny(clippy::unreachable, clippy::string_slice, unsafe_code)]

mod canonical;
mod id;
mod invariant;
#[cfg_attr(in_envoy, allow(dead_code))]
mod money;
mod order;
mod time;
mod verdict;

// The compiler finds dead code in the build that uses all of a module: for these, the command.
#[cfg_attr(in_envoy, allow(dead_code, unused_imports))]
mod body;
#[cfg_attr(in_envoy, allow(dead_code, unused_imports))]
mod config;
#[cfg_attr(in_envoy, allow(dead_code, unused_imports))]
mod policy;
#[cfg_attr(in_envoy, allow(dead_code, unused_imports))]
mod request;

// For these, the filter.
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
mod algorithm;
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
mod budget;
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code, unused_imports))]
mod engine;
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code, unused_imports))]
mod reply;
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code, unused_imports))]
mod store;
#[cfg_attr(not(target_arch = "wasm32"), allow(dead_code, unused_imports))]
mod telemetry;

#[cfg_attr(not(in_envoy), allow(dead_code))]
mod host;

#[cfg(all(feature = "command", not(in_envoy)))]
mod cli;
#[cfg(not(in_envoy))]
mod rate_limiter;

// Tests, which may panic.
#[cfg(any(test, feature = "fuzzing"))]
#[allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(test)]
mod simulation;
#[cfg(any(test, feature = "fuzzing"))]
#[allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]
mod testing;

#[cfg(all(feature = "command", not(in_envoy)))]
#[doc(hidden)]
pub use cli::{Module, main};
#[cfg(not(in_envoy))]
pub use rate_limiter::RateLimiter;

/// What the benchmark needs to time the script by itself.
#[cfg(feature = "benchmark")]
#[doc(hidden)]
pub mod benchmark {
    pub use crate::algorithm::{Algorithm, Quota};
    pub use crate::config::RuleId;
    pub use crate::policy::{Check, CounterKey};
    pub use crate::store::Intent;
    pub use crate::store::redis::resp::write_command;
    pub use crate::store::redis::{Operation, Script, ScriptCall};
    pub use crate::time::Millis;
}
