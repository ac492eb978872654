//! Several Envoys, Redis and the network between them, in one process and on one made-up clock.
//!
//! A seed picks a policy, clients and faults (`scenario.rs`). `world.rs` plays them out on real
//! engines (`host.rs`), against a model of Redis (`server.rs`) behind a network that fails
//! (`network.rs`). `checker.rs`, `books.rs`, `totals.rs`, `leases.rs` and `crossings.rs` see what a
//! client, the logs and Redis would, and hold that to the promises. They share no logic with the engine.
//!
//! A new feature joins by adding itself to the scenario, and its promise to the checker.

mod books;
mod checker;
mod crossings;
mod fairness;
mod host;
mod leases;
mod network;
mod observed;
mod request;
mod rule;
mod scenario;
mod script_input;
mod server;
mod tests;
mod totals;
mod worker;
mod world;
