//! Where counters live: in Redis or in memory, behind the contract of [`contract::Store`].

mod contract;
mod grant;
pub mod memory;
pub mod redis;
mod stores;
#[cfg(test)]
mod tests;

pub use contract::{Grouping, Query, QueryResult, Readings, StoreError};
pub use grant::{Grant, Priority, Settlement};
pub use stores::Stores;
