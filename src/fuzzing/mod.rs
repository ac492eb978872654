//! Seeded fuzzing of the parsers that are this project's own. `make fuzz` runs it for longer.
//!
//! `cargo fuzz` needs a nightly toolchain and a public API, so inputs are valid samples, mutated at
//! random. No target may panic, and each has a property that must hold too.

mod mutator;
mod replies;
mod requests;
mod stored;
