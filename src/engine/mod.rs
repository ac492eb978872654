//! The life of every request, from its arrival to its last byte. Start at [`Engine`].

mod admission;
mod admitter;
mod body_reader;
mod caps;
mod cell;
mod delay_queue;
mod driver;
mod effect;
mod event;
mod flood_guard;
mod gatherer;
mod lookup_cache;
mod metering;
mod planner;
mod prefetch;
mod renewals;
mod replies;
mod reporter;
mod rounds;
mod slots;
mod stream;
mod streams;
#[cfg(test)]
mod tests;
mod timer;
mod verdict_cache;

#[cfg(not(target_arch = "wasm32"))]
pub use caps::Caps;
pub use cell::EngineCell;
pub use driver::Engine;
pub use effect::{Effect, Flow};
pub use event::{Event, PausedRequests};
