//! The values that pass between a host and the engine.

use std::rc::Rc;

use crate::id::StreamId;
use crate::reply::LocalReply;
use crate::request::Request;
use crate::store::redis::Call;
use crate::telemetry::{Annotation, Metric};
use crate::verdict::Verdict;

/// A request whose headers have come.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub stream: StreamId,
    pub request: &'a dyn Request,
    pub body: RequestBody,
    /// The stream that the same request had before an internal redirect.
    pub redirected_from: Option<StreamId>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum RequestBody {
    /// A host may also say this of any request, if no policy reads bodies.
    #[default]
    Absent,
    Follows,
    /// The host cannot show it, so `on_error` decides the policies that need it. The text tells the
    /// operator what to mend.
    Unreadable(&'static str),
}

/// What to do with a request that has just arrived.
#[derive(Clone, Debug, PartialEq)]
pub enum Flow {
    Pass(Pass),
    /// Unless the stream ends first, exactly one [`Effect::Resume`] or [`Effect::Reply`] follows.
    Pause,
}

/// How a request goes on to the upstream.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    /// For access logs. Unset if no enforced rule applies.
    pub annotation: Option<Annotation>,
    /// Whether its response's body will be read, and so must not come compressed.
    pub is_metered: bool,
    /// The rules that have admitted it past their limits, as the header has them.
    pub overage: Option<Rc<str>>,
}

/// What the engine wants of the rest of a request's body.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyInterest {
    None,
    /// It wants to see the body pass, for a shadow policy.
    Watch,
    /// The request waits for its body, so the host must buffer that.
    Hold,
}

/// What to do with a response whose headers have come.
#[derive(Default)]
pub struct ResponseFlow {
    /// What the rate-limit headers should say. An [`Effect::Reply`] has its headers already.
    pub verdict: Option<Rc<Verdict>>,
    /// For access logs, if the response is the host's own 413 for a body that it could not hold.
    pub annotation: Option<Annotation>,
    pub wants_body: bool,
    /// Set if gRPC has left the status for its trailers. The host then reports those as a response too.
    pub wants_trailers: bool,
    /// Set if the response is to wait. Unless the stream ends first, an [`Effect::Release`] follows.
    pub is_held: bool,
}

/// What is known of a stream only when it is over.
#[derive(Clone, Copy, Default)]
pub struct End<'a> {
    /// The size of the request's body.
    pub uploaded: u64,
    /// Only its properties are read, which later filters can have set by now.
    pub request: Option<&'a dyn Request>,
}

/// What the engine asks a host to do.
#[derive(Debug)]
pub enum Effect {
    /// Let a paused request go to the upstream.
    Resume(StreamId, Pass),
    /// Answer a paused request in place of the upstream, with a note for access logs.
    Reply(StreamId, Rc<LocalReply>, Option<Annotation>),
    /// Let a response that was held go to the client.
    Release(StreamId),
    Call(Call),
    Record(Metric),
    Log(log::Level, String),
    /// The engine was retired, and dropping it now loses nothing.
    Retired,
}

/// Lets the engine read the requests that it has paused.
pub trait PausedRequests {
    /// The view is good until this is called again.
    fn get(&self, stream: StreamId) -> Option<&dyn Request>;
}

/// For a host that has only one request to be read.
impl PausedRequests for Arrival<'_> {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        (stream == self.stream).then_some(self.request)
    }
}

/// How many things one engine holds at most, which bounds its work. Their bytes have a budget of
/// their own. `docs/operations.md` says what happens past each cap.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// Requests that wait for Redis; the rest get 503. Shadow policies get a quarter of this.
    pub waiting: usize,
    /// Requests that wait for room, or for their turn in a leaky bucket.
    pub delayed: usize,
    /// Remembered refusals, and as many bans and answers on `quota_path`.
    pub refusals: usize,
    /// Counters whose request rate is followed, for `prefetch`.
    pub accounts: usize,
    /// Cached values from Redis.
    pub lookups: usize,
    /// Requests whose bodies are being read.
    pub bodies: usize,
    /// Requests that are paused unread, to be evaluated together in a run that is due anyway.
    pub deferred: usize,
    /// Requests that one run answers, besides the deferred ones. The rest wait for the next run.
    pub answers: usize,
}

impl Default for Caps {
    fn default() -> Self {
        Self {
            waiting: 20_000,
            delayed: 20_000,
            refusals: 10_000,
            accounts: 10_000,
            lookups: 50_000,
            bodies: 20_000,
            deferred: 0,
            answers: usize::MAX,
        }
    }
}
