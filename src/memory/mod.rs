//! Counters kept in memory, by the algorithms' Rust twins.

mod bucket;
mod shared;
mod store;
mod table;

pub use shared::{SharedData, SharedStore, Version};
pub use store::Store;
pub use table::Table;
