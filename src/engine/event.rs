//! What a host tells the engine.

use crate::id::{CallId, StreamId};
use crate::request::Request;
use crate::store::redis::Failure;

/// Everything that happens, but for a request's arrival, which needs an answer on the spot.
#[derive(Debug)]
pub enum Event {
    /// The request of this stream, which arrives next, does not end with its headers.
    BodyFollows { stream: StreamId, has_reader: bool },
    /// A chunk of a request's body, from the reader. Needed only while `Engine::wants_request_body`.
    RequestBody(StreamId, Vec<u8>),
    /// The reader has seen the end of that body.
    RequestEnd(StreamId),
    /// This many more bytes of a request's body have gone to the upstream. Needed only if
    /// `Engine::wants_response_body` says so.
    Uploaded(StreamId, u64),
    /// A chunk of a response's body. Needed only while `Engine::wants_response_body`.
    ResponseBody(StreamId, Vec<u8>),
    /// The status of a stream's response; for gRPC, the HTTP equivalent of `grpc-status`. Needed only
    /// if `Engine::wants_status` says so.
    Status(StreamId, u16),
    /// The stream is over, whether its response was sent, or cut off, or never began. Every stream
    /// gets exactly one of these, or else an `Interrupted`.
    End(StreamId),
    /// The stream is over, after it was let through and before any response. Envoy may be following
    /// an internal redirect, in which case `Redirect` comes before the next run.
    Interrupted(StreamId),
    /// The request that arrives next is that of this stream, which was the last to be interrupted.
    Redirect(StreamId),
    /// The body of a call's response. Every call gets exactly one of these.
    Reply(CallId, Result<Vec<u8>, Failure>),
    /// The time that `Effect::SetTimer` asked for has passed.
    Timer,
}

/// Lets the engine read the requests that it has paused.
pub trait PausedRequests {
    /// The view is good until this is called again.
    fn get(&self, stream: StreamId) -> Option<&dyn Request>;
}

/// For a host that has only one request to be read.
impl PausedRequests for (StreamId, &dyn Request) {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        (stream == self.0).then_some(self.1)
    }
}
