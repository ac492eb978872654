//! The life of every request, from its arrival to its last byte. Start at [`Engine`].

mod admit;
mod caps;
mod cell;
mod delay_queue;
mod driver;
mod effect;
mod event;
mod gather;
mod reporter;
mod settle;
mod stream;
mod streams;
#[cfg(test)]
mod tests;
mod timer;

#[cfg(not(target_arch = "wasm32"))]
pub use caps::Caps;
pub use cell::EngineCell;
pub use driver::Engine;
pub use effect::{Effect, Flow};
pub use event::{Event, PausedRequests};
