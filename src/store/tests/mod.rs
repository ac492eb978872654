//! The stores against their contract, and the script on real Redis against its twins in Rust.

mod bans;
mod calendars;
mod changes;
mod contract;
mod promises;
mod shared_data;
mod shares;
mod shortcut;
mod slots;
mod storage;
mod timelines;
mod twin_bench;
mod twins;
