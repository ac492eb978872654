//! What runs the engine inside Envoy, as a proxy-wasm filter.
//!
//! `wasm/` has the callbacks and the host calls. The files beside it need neither, and so can be tested natively.

pub mod bridge;
pub mod engine_cell;
pub mod framing;
#[cfg(test)]
mod tests;
pub mod timer;
#[cfg(target_arch = "wasm32")]
mod wasm;

use crate::engine::Caps;
use crate::store::redis::resp;

/// Envoy nests each local reply, and each request that is resumed, inside the one before. About 400
/// in one callback overflow the stack.
pub fn caps() -> Caps {
    Caps { deferred: 50, answers: 100, ..Caps::default() }
}
