//! What is said to Redis, and what its replies mean. No I/O.

mod failure;
pub mod resp;
mod script;
mod slots;
mod wire;

pub use failure::{Cause, Failure};
pub use script::Script;
pub use slots::SlotMap;
pub use wire::{Operation, Readings, ScriptCall};
