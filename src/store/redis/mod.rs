//! Redis as a store: what is said to it and when, and what its replies mean. No I/O.

mod backlog;
mod breakers;
mod client;
mod command;
mod failure;
mod lane;
mod listening;
mod nodes;
mod open_calls;
mod outbox;
mod owed;
mod pacer;
pub mod resp;
mod results;
mod script;
mod topology;
mod topology_refresh;
mod wire;

pub use client::{Call, RedisClient};
pub use failure::{Cause, Failure};
pub use results::Fetched;
#[allow(unused_imports, reason = "only the command needs these")]
pub use {
    client::HEARTBEAT_KEY,
    nodes::Nodes,
    script::Script,
    topology::Topology,
    wire::{Decided, Operation, ScriptCall, ScriptReply, calendar_numbers},
};
