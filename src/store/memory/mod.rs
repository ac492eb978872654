//! Counters kept in memory, by the algorithms' Rust twins.

mod bucket;
mod counters;
mod fleet;
mod shared;
mod store;
#[allow(dead_code, reason = "only the command and the library need it")]
mod table;

pub use counters::Counters;
#[allow(unused_imports, reason = "only the command needs it")]
pub use counters::Update;
pub use shared::{SharedCounters, SharedData, Version};
pub use store::MemoryStore;
#[allow(unused_imports, reason = "only the command and the library need it")]
pub use table::Table;
