//! The streams that are open on one worker, of all of its limiters.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::abi::Filter;
use super::envoy_request::EnvoyRequest;
use crate::engine::PausedRequests;
use crate::id::StreamId;
use crate::request::Request;

pub struct OpenStream {
    pub request: EnvoyRequest,
    pub is_paused: bool,
    pub holds_response: bool,
    /// How much of the request's body Envoy holds for this filter.
    pub held_bytes: usize,
}

#[derive(Default)]
pub struct Streams {
    open: IndexMap<StreamId, OpenStream, FxBuildHasher>,
    last_id: u32,
}

impl Streams {
    pub fn open(&mut self, filter: Filter) -> StreamId {
        // The ids come round again, and a WebSocket can outlast that.
        self.last_id = self.last_id.wrapping_add(1);
        while self.open.contains_key(&StreamId(self.last_id)) {
            self.last_id = self.last_id.wrapping_add(1);
        }
        let request = EnvoyRequest::new(filter);
        let stream = OpenStream { request, is_paused: false, holds_response: false, held_bytes: 0 };
        self.open.insert(StreamId(self.last_id), stream);
        StreamId(self.last_id)
    }

    pub fn close(&mut self, id: StreamId) {
        self.open.swap_remove(&id);
    }

    pub fn get_mut(&mut self, id: StreamId) -> Option<&mut OpenStream> {
        self.open.get_mut(&id)
    }

    /// One through which the worker can be woken.
    pub fn any(&self) -> Option<(StreamId, &Filter)> {
        self.open.last().map(|(id, stream)| (*id, &stream.request.filter))
    }

    /// Those whose responses wait, which from now on they do not.
    pub fn take_held(&mut self) -> impl Iterator<Item = Filter> {
        let held = |it: &mut OpenStream| {
            std::mem::take(&mut it.holds_response).then(|| it.request.filter.clone())
        };
        self.open.values_mut().filter_map(held)
    }

    pub fn paused(&self) -> impl Iterator<Item = &Filter> {
        self.open.values().filter(|it| it.is_paused).map(|it| &it.request.filter)
    }
}

impl PausedRequests for Streams {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        self.open.get(&stream).map(|it| &it.request as &dyn Request)
    }
}
