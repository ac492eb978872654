//! The streams whose reader is holding back a body.
//!
//! Envoy has one buffer for all of a stream's filters. If the limiter went on while its reader was
//! paused, a router that keeps the body for retries would be sent the same bytes twice. So a request
//! that turns out not to need its body goes on only once the reader has let go, at its next chunk.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::id::StreamId;

#[derive(Default)]
pub struct Holds {
    /// With whether the limiter is ready to go on.
    held: RefCell<FxHashMap<StreamId, bool>>,
    /// Those that were ready, and are held no longer.
    released: RefCell<Vec<StreamId>>,
}

impl Holds {
    pub fn has(&self, stream: StreamId) -> bool {
        self.held.borrow().contains_key(&stream)
    }

    pub fn hold(&self, stream: StreamId) {
        self.held.borrow_mut().entry(stream).or_default();
    }

    pub fn release(&self, stream: StreamId) {
        if self.held.borrow_mut().remove(&stream) == Some(true) {
            self.released.borrow_mut().push(stream);
        }
    }

    /// For a stream that has ended.
    pub fn forget(&self, stream: StreamId) {
        self.held.borrow_mut().remove(&stream);
        self.released.borrow_mut().retain(|released| *released != stream);
    }

    /// Whether a request that is ready to go on must wait for [`Holds::take_released`].
    pub fn defers(&self, stream: StreamId) -> bool {
        self.held.borrow_mut().get_mut(&stream).map(|is_ready| *is_ready = true).is_some()
    }

    pub fn has_released(&self) -> bool {
        !self.released.borrow().is_empty()
    }

    pub fn take_released(&self) -> Option<StreamId> {
        self.released.borrow_mut().pop()
    }
}
