//! The callbacks of one HTTP stream.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType};

use super::body_chunks::pieces;
use super::envoy_request::{EffectiveContext, EnvoyRequest, EnvoyResponse, EnvoyTrailers};
use super::worker::Worker;
use super::{abi, reader};
use crate::config::Format;
use crate::engine::{Arrival, End, Flow, Pass, RequestBody, ResponseFlow};
use crate::host::exchange::Exchange;
use crate::id::StreamId;
use crate::reply::LocalReply;
use crate::request::Response;

pub struct HttpFilter {
    worker: Rc<Worker>,
    stream: StreamId,
    /// Set if the request has passed, and the engine keeps nothing of it.
    is_ignored: bool,
    uploaded: u64,
    /// The request's body that has been seen while it was paused.
    held_bytes: usize,
    wants_response_body: bool,
    wants_trailers: bool,
}

impl HttpFilter {
    pub fn new(worker: Rc<Worker>, context_id: u32) -> Self {
        Self {
            worker,
            stream: StreamId(context_id),
            is_ignored: false,
            uploaded: 0,
            held_bytes: 0,
            wants_response_body: false,
            wants_trailers: false,
        }
    }

    fn report(&self, response: &dyn Response) -> ResponseFlow {
        let Self { ref worker, stream, .. } = *self;
        let (requests, now) = (EffectiveContext::new(stream.0), || worker.clock.read());
        let flow =
            worker.engine.with(|engine| engine.on_response(stream, response, &requests, now));
        if worker.settles_responses || flow.as_ref().is_some_and(|it| it.is_held) {
            worker.wake_if_needed();
        }
        flow.unwrap_or_default()
    }

    fn is_paused(&self) -> bool {
        self.worker.holds.paused.borrow().contains(&self.stream)
    }
}

impl Context for HttpFilter {
    fn on_done(&mut self) -> bool {
        let Self { ref worker, stream, is_ignored, uploaded, .. } = *self;
        if is_ignored {
            return true;
        }
        worker.holds.forget(stream);
        let may_return = worker.engine.tell(move |engine| {
            engine.on_end(stream, End { uploaded, request: Some(&EnvoyRequest::default()) })
        });
        if may_return == Some(true) {
            worker.redirects.mark(stream);
        }
        worker.wake_if_needed();
        true
    }
}

impl HttpContext for HttpFilter {
    fn on_http_request_headers(&mut self, _: usize, is_end: bool) -> Action {
        let Self { ref worker, stream, .. } = *self;
        if !worker.prepare() {
            abi::send_local_reply(&LocalReply::unavailable(Format::Problem));
            return Action::Pause;
        }
        if let Err(reply) = EnvoyRequest::default().refuse_misrouted(&worker.config()) {
            self.is_ignored = true;
            worker.begin();
            abi::send_local_reply(&reply);
            return Action::Pause;
        }
        let body = match worker.reads_bodies && !is_end {
            true => reader::listen(worker, stream),
            false => RequestBody::Absent,
        };
        let redirected_from = worker.redirects.earlier_stream();
        let request = EnvoyRequest::default();
        let arrival = Arrival { stream, request: &request, body, redirected_from };
        let flow = worker.engine.on_request(arrival, || worker.clock.read());
        self.is_ignored = matches!(flow, Flow::Pass(Pass { annotation: None, .. }))
            && worker.engine.with(|engine| engine.follows(stream)) == Some(false);
        match self.is_ignored {
            true => worker.begin(),
            false => worker.wake_if_needed(),
        }
        let Flow::Pass(pass) = flow else {
            worker.holds.paused.borrow_mut().extend((!is_end).then_some(stream));
            return Action::Pause;
        };
        worker.annotate(pass.annotation);
        request.prepare_for_upstream(&pass, &worker.config());
        Action::Continue
    }

    fn on_http_request_body(&mut self, size: usize, _: bool) -> Action {
        if !self.is_paused() {
            self.uploaded += size as u64;
            return Action::Continue;
        }
        // `size` is then that of all that Envoy has buffered.
        self.uploaded += size.saturating_sub(std::mem::replace(&mut self.held_bytes, size)) as u64;
        Action::Pause
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        // Envoy can pass these by the reader of a shadow policy, which holds nothing back.
        let Self { ref worker, stream, .. } = *self;
        if worker.reads_bodies {
            worker.engine.tell(move |engine| engine.on_request_body(stream, &[], true));
            worker.wake_if_needed();
        }
        if self.is_paused() { Action::Pause } else { Action::Continue }
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        if self.is_ignored {
            return Action::Continue;
        }
        let (worker, flow) = (&self.worker, self.report(&EnvoyResponse));
        (self.wants_response_body, self.wants_trailers) = (flow.wants_body, flow.wants_trailers);
        worker.annotate(flow.annotation);
        if let Some(verdict) = flow.verdict {
            EnvoyRequest::default().add_rate_limit_headers(&verdict, &worker.config());
        }
        if flow.is_held { Action::Pause } else { Action::Continue }
    }

    fn on_http_response_body(&mut self, size: usize, _: bool) -> Action {
        let (stream, mut pieces) = (self.stream, pieces(BufferType::HttpResponseBody, 0..size));
        while self.wants_response_body
            && let Some(piece) = pieces.next()
        {
            let wants_more =
                self.worker.engine.tell(move |engine| engine.on_response_body(stream, &piece));
            self.wants_response_body = wants_more != Some(false);
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        if self.wants_trailers {
            self.report(&EnvoyTrailers);
        }
        Action::Continue
    }

    /// Envoy calls this before it writes its access logs, and `on_done` only after them.
    fn on_log(&mut self) {
        let (config, request) = (self.worker.config(), EnvoyRequest::default());
        if config.access_log {
            let end = End { uploaded: self.uploaded, request: Some(&request) };
            let entry = self.worker.engine.with(|engine| engine.log_entry(self.stream, end));
            entry.flatten().iter().for_each(|entry| request.log(entry, &config));
        }
    }
}
