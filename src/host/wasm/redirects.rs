//! Finds the stream that a request had before an internal redirect.
//!
//! Envoy ends the stream and at once starts another, with new filters. All that the two share is the
//! filter state that lasts as long as the request, which no client can write.

use std::cell::Cell;

use super::abi;
use crate::id::StreamId;
use crate::invariant::Required;

pub struct Redirects {
    /// Another limiter in the chain has streams of its own.
    property: String,
    /// Whether the next request can be a marked one. Otherwise, none is read.
    is_expected: Cell<bool>,
}

impl Redirects {
    pub fn new() -> Self {
        let property = format!("slidegate.stream.{}", hex::encode(abi::random::<8>()));
        abi::declare_for_whole_request(&property).required("filter state can be declared");
        Self { property, is_expected: Cell::new(false) }
    }

    /// In the callback of a stream that ends.
    pub fn mark(&self, stream: StreamId) {
        abi::set_filter_state(&self.property, itoa::Buffer::new().format(stream.0));
        self.is_expected.set(true);
    }

    /// In the callback of a request that arrives.
    pub fn earlier_stream(&self) -> Option<StreamId> {
        self.is_expected.take().then(|| abi::context_id_in(&self.property))?.map(StreamId)
    }
}
