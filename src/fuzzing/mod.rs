//! Fuzzing of the parsers that are this project's own.
//!
//! No target may panic, and each has a property that must hold too. The tests give them mutated
//! samples from fixed seeds, and `make fuzz` hands them to `cargo fuzz`, which follows coverage.

pub(crate) mod bodies;
mod mutator;
mod replies;
mod requests;
#[cfg(test)]
mod script;
mod stored;
mod targets;

pub use targets::{run, sample};
