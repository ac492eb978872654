//! Shared rate limits in Redis for stock Envoys.
//!
//! Built for `wasm32`, this crate is the Envoy filter. Built natively, it is the `slidegate`
//! command and [`RateLimiter`], a limiter for use inside one process. The other modules are public
//! for the project's own tests, and may change.

// A panic in the module takes every request of an Envoy worker with it.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]
#![deny(clippy::unreachable, clippy::string_slice, unsafe_code)]

#[doc(hidden)]
pub mod algorithm;
#[doc(hidden)]
pub mod bridge;
mod canonical;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod limiter;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod redis;
#[doc(hidden)]
pub mod reply;
#[doc(hidden)]
pub mod request;
#[doc(hidden)]
pub mod telemetry;

#[cfg(not(target_arch = "wasm32"))]
#[doc(hidden)]
pub mod cli;
#[cfg(target_arch = "wasm32")]
mod host;
#[cfg(not(target_arch = "wasm32"))]
mod rate_limiter;

#[cfg(not(target_arch = "wasm32"))]
pub use rate_limiter::RateLimiter;
