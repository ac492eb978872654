//! The command's own way to Redis, which does not go through Envoy.

mod connection;
mod inspect;
mod primary;
pub mod probe;
mod ring;
mod scan;
mod servers;

pub use connection::command;
pub use inspect::{Inspected, ban_check, inspect, unbounded};
pub use ring::Ring;
pub use scan::{Pace, scan};
pub use servers::{Request, Servers};
