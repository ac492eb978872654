//! What runs the engine inside Envoy.

pub mod bridge;
#[cfg(target_arch = "wasm32")]
#[cfg_attr(feature = "bridge-only", path = "wasm/bridge_module.rs")]
mod wasm;
