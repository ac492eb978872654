//! Redis as a store: what is said to it and when, and what its replies mean. No I/O.

mod breakers;
mod client;
mod command;
mod debts;
mod failure;
mod lane;
mod listening;
mod nodes;
mod open_calls;
mod outbox;
mod pacer;
pub mod resp;
mod results;
mod script;
mod slot_reader;
mod slots;
mod wire;

pub use client::{Call, RedisClient};
pub use failure::{Cause, Failure};
pub use results::Fetched;
#[cfg(not(target_arch = "wasm32"))]
pub use {
    nodes::Nodes,
    script::Script,
    slots::SlotMap,
    wire::{Decided, Operation, ScriptCall, ScriptReply},
};
