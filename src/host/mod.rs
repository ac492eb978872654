//! What runs the engine inside Envoy: `wasm/` as a proxy-wasm filter, and `native/` as a dynamic module.
//!
//! Those two have the callbacks and the calls into Envoy. The files beside them need neither.

#[cfg(feature = "native")]
mod native;
#[cfg(target_arch = "wasm32")]
mod wasm;

// For both.
#[cfg(in_envoy)]
mod counters;
#[cfg(in_envoy)]
mod exchange;
#[cfg(in_envoy)]
mod metrics;
#[cfg(in_envoy)]
mod policy;

// For the native host, and the command that renders its filters.
#[cfg(not(target_arch = "wasm32"))]
#[allow(dead_code, reason = "each of the two uses a part")]
pub mod properties;

// For wasm, and the tests that play its part.
#[cfg(not(feature = "native"))]
pub mod bridge;
#[cfg(not(feature = "native"))]
pub mod engine_cell;
#[cfg(not(feature = "native"))]
pub mod framing;
#[cfg(test)]
mod tests;
#[cfg(not(feature = "native"))]
pub mod timer;

/// For wasm, where Envoy nests each local reply, and each request that is resumed, inside the one
/// before. About 400 in one callback overflow the stack.
#[cfg(not(feature = "native"))]
pub fn caps() -> crate::engine::Caps {
    crate::engine::Caps { deferred: 50, answers: 100, ..Default::default() }
}

#[cfg(not(feature = "native"))]
use crate::store::redis::resp;
