//! The command's own way to Redis, which does not go through Envoy.

mod connection;
mod inspect;
mod primary;
pub mod probe;
mod ring;
mod scan;
mod servers;

pub use connection::{Connection, command};
pub use inspect::{Inspected, ban_check, counter_check, inspect};
pub use ring::Ring;
pub use scan::{Pace, scan};
pub use servers::{Answer, Request, Servers};
