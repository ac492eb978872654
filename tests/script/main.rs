//! The Lua script on real Redis, with a clock that the tests set.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod promises;
mod storage;
mod timelines;
mod twins;
