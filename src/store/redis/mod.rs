//! Redis as a store: what is said to it and when, and what its replies mean. No I/O.

mod breakers;
mod client;
mod command;
mod failure;
mod outbox;
mod pacer;
pub mod resp;
mod script;
mod slots;
mod wire;

pub use client::{Call, RedisClient};
pub use failure::{Cause, Failure};
#[cfg(not(target_arch = "wasm32"))]
pub use {
    script::Script,
    wire::{Operation, ScriptCall, ScriptReply},
};
