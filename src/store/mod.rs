//! Where counters live: in Redis or in memory, behind the contract of [`contract::Store`].

mod contract;
mod grant;
pub mod memory;
pub mod redis;
mod stores;
#[cfg(test)]
mod tests;

pub use contract::{Grouping, Query, QueryResult, Readings, StoreError};
#[cfg(test)]
pub use grant::Priority;
pub use grant::{Grant, Settlement};
pub use stores::Stores;
