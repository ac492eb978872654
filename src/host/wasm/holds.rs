//! The paused requests that have a body, and those whose reader is holding that back.
//!
//! Envoy has one buffer for all of a stream's filters. If the limiter went on while its reader was
//! paused, a router that keeps the body for retries would be sent the same bytes twice. So a request
//! that turns out not to need its body goes on only once the reader has let go, at its next chunk.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::engine::Pass;
use crate::id::StreamId;

#[derive(Default)]
pub struct Holds {
    /// With Envoy's `allow_on_headers_stop_iteration`, the limiter sees their bodies and trailers all
    /// the same, and letting those continue would send the request to the upstream.
    pub paused: RefCell<FxHashSet<StreamId>>,
    /// With how the request goes on, once the limiter is ready for that.
    held: RefCell<FxHashMap<StreamId, Option<Pass>>>,
    /// Those that were ready, and are held no longer.
    released: RefCell<Vec<(StreamId, Pass)>>,
}

impl Holds {
    pub fn hold(&self, stream: StreamId) {
        self.held.borrow_mut().entry(stream).or_default();
    }

    pub fn release(&self, stream: StreamId) {
        let pass = self.held.borrow_mut().remove(&stream).flatten();
        self.released.borrow_mut().extend(pass.map(|pass| (stream, pass)));
    }

    /// For a stream that has ended.
    pub fn forget(&self, stream: StreamId) {
        self.paused.borrow_mut().remove(&stream);
        self.held.borrow_mut().remove(&stream);
        self.released.borrow_mut().retain(|(released, _)| *released != stream);
    }

    /// Whether a request that is ready to go on must wait for [`Holds::take_released`].
    pub fn defers(&self, stream: StreamId, pass: &Pass) -> bool {
        self.held.borrow_mut().get_mut(&stream).map(|ready| *ready = Some(pass.clone())).is_some()
    }

    pub fn has_released(&self) -> bool {
        !self.released.borrow().is_empty()
    }

    pub fn take_released(&self) -> Option<(StreamId, Pass)> {
        self.released.borrow_mut().pop()
    }
}
