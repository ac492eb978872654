//! The hooks of one HTTP stream.

use std::cell::Cell;
use std::sync::Arc;

use super::abi::Filter;
use super::clock::now;
use super::envoy_request::{EnvoyResponse, EnvoyTrailers};
use super::hooks::{Body, LifeSpan, Status, Stream};
use super::limiter::{Answer, Blueprint, Limiter};
use super::streams::{OpenStream, Streams};
use super::worker::Worker;
use super::worker_state::WorkerState;
use crate::engine::{Arrival, BodyInterest, End, Flow, RequestBody};
use crate::host::exchange::Exchange;
use crate::id::StreamId;
use crate::reply::LocalReply;

pub struct HttpFilter {
    filter: Filter,
    worker: Arc<Worker>,
    blueprint: Arc<Blueprint>,
    /// Set once its headers have come.
    id: Cell<Option<StreamId>>,
    /// Set if the request has passed, and the engine keeps nothing of it.
    is_ignored: Cell<bool>,
    /// The size of the request's body so far.
    uploaded: Cell<u64>,
    wants_response_body: Cell<bool>,
    wants_trailers: Cell<bool>,
}

impl HttpFilter {
    pub fn new(filter: Filter, worker: Arc<Worker>, blueprint: Arc<Blueprint>) -> Self {
        let (id, is_ignored, uploaded, wants_response_body, wants_trailers) = Default::default();
        Self {
            filter,
            worker,
            blueprint,
            id,
            is_ignored,
            uploaded,
            wants_response_body,
            wants_trailers,
        }
    }

    fn followed_id(&self) -> Option<StreamId> {
        self.id.get().filter(|_| !self.is_ignored.get())
    }

    /// Tells the engine of an event. Nothing if the stream has none.
    fn tell<R: Send>(
        &self,
        event: impl FnOnce(&mut Limiter, &mut Streams, StreamId) -> Option<R> + Send,
    ) -> Option<R> {
        let (id, limiter) = (self.followed_id()?, self.blueprint.id);
        self.worker.with(|state| {
            let result = event(state.limiters.get_mut(&limiter)?, &mut state.streams, id);
            state.arrange_run();
            result
        })
    }

    fn turn_away(&self) {
        Answer::Unavailable(self.filter.clone()).give();
    }

    /// Tells the engine more of the request's body, with an event that returns how many bytes. A request
    /// that was paused stays so if its engine has panicked.
    fn upload(
        &self,
        event: impl FnOnce(&mut Limiter, &OpenStream, StreamId) -> usize + Send,
    ) -> Status {
        let limiter = self.blueprint.id;
        let tell = |id| {
            self.worker.with(|state| {
                let stream = state.streams.get_mut(id)?;
                let size = state.limiters.get_mut(&limiter).map_or(0, |it| event(it, stream, id));
                let is_paused = stream.is_paused;
                stream.held_bytes += if is_paused { size } else { 0 };
                state.arrange_run();
                Some((size as u64, is_paused))
            })
        };
        let (size, is_paused) = self.followed_id().and_then(tell).unwrap_or_default();
        self.uploaded.update(|uploaded| uploaded + size);
        if is_paused { Status::Hold } else { Status::Continue }
    }
}

/// The filter state by which a request that is redirected inside Envoy names its earlier stream. No client
/// can write it, and another limiter in the chain has streams of its own.
fn redirect_state(limiter: &Limiter) -> String {
    format!("slidegate.stream.{}", limiter.blueprint.id)
}

fn arrive(
    state: &mut WorkerState,
    blueprint: &Arc<Blueprint>,
    id: StreamId,
    is_end: bool,
) -> Option<Result<Status, LocalReply>> {
    state.prepare(blueprint).then_some(())?;
    let (limiter, stream) = (state.limiters.get_mut(&blueprint.id)?, state.streams.get_mut(id)?);
    let request = &stream.request;
    if let Err(reply) = request.refuse_misrouted(&limiter.policy.config()) {
        return Some(Err(reply));
    }
    if !request.has_copies(&blueprint.copies) {
        limiter.report_missing_copies();
    }
    let has_body = limiter.reads_bodies && !is_end;
    let body = if has_body { RequestBody::Follows } else { RequestBody::Absent };
    let earlier = std::mem::take(&mut limiter.expects_redirect).then(|| {
        str::from_utf8(&request.filter.state(&redirect_state(limiter))?).ok()?.parse().ok()
    });
    let redirected_from = earlier.flatten().map(StreamId);
    let flow =
        limiter.engine.on_request(Arrival { stream: id, request, body, redirected_from }, now);
    if let Flow::Pass(pass) = flow {
        let config = limiter.policy.config();
        request.annotate(pass.annotation, &config);
        request.prepare_for_upstream(&pass, &config);
        return Some(Ok(Status::Continue));
    }
    stream.is_paused = true;
    if has_body && limiter.engine.on_request_body(id, &[], false) == BodyInterest::Hold {
        // Envoy stops reading at the limit, and the engine must see that a body is too large.
        request.filter.raise_buffer_limit(limiter.policy.config().body.max_size + 1);
        return Some(Ok(Status::HoldAndRead));
    }
    Some(Ok(Status::Hold))
}

impl Stream for HttpFilter {
    fn on_request_headers(&self, is_end: bool) -> Status {
        let (filter, blueprint) = (self.filter.clone(), &self.blueprint);
        // Apart from the rest, so that the stream is closed even if that panics.
        let id = self.worker.with(|state| state.streams.open(filter));
        self.id.set(Some(id));
        let (status, is_ignored) = self.worker.with(|state| {
            let status = arrive(state, blueprint, id, is_end);
            let is_ignored = matches!(status, Some(Ok(Status::Continue) | Err(_)))
                && state.limiters.get(&blueprint.id).is_some_and(|it| !it.engine.follows(id));
            state.arrange_run();
            (status, is_ignored)
        });
        self.is_ignored.set(is_ignored);
        match status {
            Some(Ok(status)) => return status,
            Some(Err(reply)) => Answer::Reply(self.filter.clone(), reply).give(),
            None => self.turn_away(),
        }
        Status::Hold
    }

    fn on_request_body(&self, is_end: bool) -> Status {
        let filter = &self.filter;
        self.upload(|limiter, stream, id| {
            let mut size = 0;
            // An earlier filter that has paused hands on the whole buffer, with what this one has held.
            let mut seen = if filter.is_given_buffer() { stream.held_bytes } else { 0 };
            filter.read_body(Body::Request, |chunk| {
                let new = chunk.get(seen..).unwrap_or_default();
                (seen, size) = (seen.saturating_sub(chunk.len()), size + new.len());
                limiter.reads_bodies.then(|| limiter.engine.on_request_body(id, new, false));
            });
            (is_end && limiter.reads_bodies).then(|| limiter.engine.on_request_body(id, &[], true));
            size
        })
    }

    fn on_request_trailers(&self) -> Status {
        self.upload(|limiter, _, id| {
            limiter.engine.on_request_body(id, &[], true);
            0
        })
    }

    fn on_response_headers(&self) -> Status {
        let response = EnvoyResponse(&self.filter);
        let wants = self.tell(|limiter, streams, id| {
            let flow = limiter.engine.on_response(id, &response, streams, now);
            let stream = streams.get_mut(id)?;
            stream.holds_response = flow.is_held;
            let (request, config) = (&stream.request, limiter.policy.config());
            request.annotate(flow.annotation, &config);
            flow.verdict
                .iter()
                .for_each(|verdict| request.add_rate_limit_headers(verdict, &config));
            Some((flow.wants_body, flow.wants_trailers, flow.is_held))
        });
        let (wants_body, wants_trailers, is_held) = wants.unwrap_or_default();
        self.wants_response_body.set(wants_body);
        self.wants_trailers.set(wants_trailers);
        if is_held { Status::Hold } else { Status::Continue }
    }

    fn on_response_body(&self) {
        if self.wants_response_body.get() {
            let (filter, mut wants_more) = (&self.filter, true);
            self.tell(|limiter, _, id| {
                filter.read_body(Body::Response, |chunk| {
                    wants_more = wants_more && limiter.engine.on_response_body(id, chunk)
                });
                Some(())
            });
            self.wants_response_body.set(wants_more);
        }
    }

    fn on_response_trailers(&self) {
        if self.wants_trailers.get() {
            let trailers = EnvoyTrailers(&self.filter);
            self.tell(|limiter, streams, id| {
                limiter.engine.on_response(id, &trailers, streams, now);
                Some(())
            });
        }
    }

    fn on_complete(&self) {
        let uploaded = self.uploaded.get();
        self.tell(|limiter, streams, id| {
            let request = &mut streams.get_mut(id)?.request;
            request.is_over = true;
            let (end, config) = (End { uploaded, request: Some(request) }, limiter.policy.config());
            let entry = config.access_log.then(|| limiter.engine.log_entry(id, end)).flatten();
            entry.iter().for_each(|entry| request.log(entry, &config));
            if limiter.engine.on_end(id, end) {
                let (name, id) = (redirect_state(limiter), id.0.to_string());
                request.filter.set_state(&name, &id, LifeSpan::Request);
                limiter.expects_redirect = true;
            }
            Some(())
        });
    }

    fn on_wake(&self) {
        self.worker.with(WorkerState::run).into_iter().for_each(Answer::give);
    }

    fn on_panic(&self, is_held: bool) {
        // This finds that the lock's last holder has panicked, and answers those who waited.
        self.worker.with(|_| {});
        if is_held {
            self.turn_away();
        }
    }
}

impl Drop for HttpFilter {
    fn drop(&mut self) {
        let answers = self.id.get().map(|id| self.worker.with(|state| state.close(id)));
        answers.into_iter().flatten().for_each(Answer::give);
    }
}
