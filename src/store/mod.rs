//! Where counters live: in Redis or in memory, behind the contract of [`contract::Store`].

mod contract;
mod grant;
mod heartbeat;
pub mod memory;
pub mod redis;
mod stores;
#[cfg(test)]
mod tests;

pub use contract::{
    Crossing, Grouping, Intent, Owner, Query, QueryResult, ROOM_PER_LEASE, Readings, StoreError,
};
#[cfg(test)]
pub use grant::Delta;
pub use grant::{Change, Grant, Issuer, Priority, Settlement};
pub use stores::Stores;
