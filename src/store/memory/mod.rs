//! Counters kept in memory, by the algorithms' Rust twins.

mod bucket;
mod counters;
mod fleet;
mod shared;
mod store;
#[cfg(not(target_arch = "wasm32"))]
#[warn(dead_code)]
mod table;

pub use counters::Counters;
#[cfg(test)]
pub use counters::Update;
pub use shared::{SharedCounters, SharedData, Version};
pub use store::MemoryStore;
#[cfg(not(target_arch = "wasm32"))]
pub use table::Table;
