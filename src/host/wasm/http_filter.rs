//! The callbacks of one HTTP stream.

use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};

use super::body_chunks::pieces;
use super::envoy_request::EnvoyRequest;
use super::worker::Worker;
use super::{abi, chain, reader};
use crate::config::Format;
use crate::engine::{Event, Flow};
use crate::id::StreamId;
use crate::reply::LocalReply;
use crate::request::{Request, grpc_status, response_status};

pub struct HttpFilter {
    worker: Rc<Worker>,
    stream: StreamId,
    may_be_paused: bool,
    /// The request's body that has been seen while it was paused.
    held_bytes: usize,
    has_response: bool,
    /// Whether the engine wants a status that only the trailers have.
    awaits_trailers: bool,
    /// Saves asking the engine again for each chunk of a stream that it does not follow.
    may_want_bodies: bool,
}

impl HttpFilter {
    pub fn new(worker: Rc<Worker>, context_id: u32) -> Self {
        Self {
            may_want_bodies: worker.reads_responses,
            worker,
            stream: StreamId(context_id),
            may_be_paused: false,
            held_bytes: 0,
            has_response: false,
            awaits_trailers: false,
        }
    }

    /// With Envoy's `allow_on_headers_stop_iteration`, a paused request's body and trailers come all
    /// the same, and letting them continue would send the request to the upstream.
    fn is_paused(&mut self) -> bool {
        self.may_be_paused = self.may_be_paused
            && self.worker.engine.with(|engine| engine.is_paused(self.stream)) != Some(false);
        self.may_be_paused
    }

    fn wants_bodies(&mut self) -> bool {
        self.may_want_bodies = self.may_want_bodies && self.worker.wants_response_body(self.stream);
        self.may_want_bodies
    }
}

fn field(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).ok().flatten()
}

impl Context for HttpFilter {
    fn on_done(&mut self) -> bool {
        let Self { worker, stream, has_response, .. } = self;
        worker.holds.forget(*stream);
        worker.engine.with(|it| it.on_properties(*stream, &|path| EnvoyRequest.property(path)));
        if !*has_response && worker.engine.with(|engine| engine.is_counted(*stream)) == Some(true) {
            worker.redirects.mark(*stream);
            worker.engine.handle(Event::Interrupted(*stream));
        } else {
            worker.engine.handle(Event::End(*stream));
        }
        worker.wake_if_needed();
        true
    }
}

impl HttpContext for HttpFilter {
    fn on_http_request_headers(&mut self, _: usize, is_end: bool) -> Action {
        let Self { worker, stream, .. } = self;
        if !worker.prepare() {
            abi::send_local_reply(&LocalReply::unavailable(Format::Problem));
            return Action::Pause;
        }
        if let Some(earlier) = worker.redirects.earlier_stream() {
            worker.engine.handle(Event::Redirect(earlier));
        }
        if worker.reads_requests && !is_end {
            let has_reader = reader::listen(worker, *stream);
            worker.engine.handle(Event::BodyFollows { stream: *stream, has_reader });
        }
        let flow = worker.engine.on_request(*stream, &EnvoyRequest, || worker.clock.read());
        worker.wake_if_needed();
        match flow {
            Flow::Pause => {
                self.may_be_paused = true;
                return Action::Pause;
            }
            Flow::Admit(annotation) => worker.annotate(annotation),
            Flow::Continue => {}
        }
        worker.prepare_for_upstream(*stream);
        Action::Continue
    }

    fn on_http_request_body(&mut self, size: usize, _: bool) -> Action {
        // While it is paused, `size` is that of all that Envoy has buffered.
        let is_paused = self.is_paused();
        let new_bytes = if is_paused {
            size.saturating_sub(std::mem::replace(&mut self.held_bytes, size))
        } else {
            size
        };
        if self.worker.reads_responses && (is_paused || self.wants_bodies()) {
            self.worker.engine.handle(Event::Uploaded(self.stream, new_bytes as u64));
        }
        if is_paused { Action::Pause } else { Action::Continue }
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        // Envoy can pass these by the reader of a shadow policy, which holds nothing back.
        if self.worker.reads_requests {
            self.worker.engine.handle(Event::RequestEnd(self.stream));
            self.worker.wake_if_needed();
        }
        if self.is_paused() { Action::Pause } else { Action::Continue }
    }

    fn on_http_response_body(&mut self, size: usize, _: bool) -> Action {
        if self.wants_bodies() {
            for piece in pieces(BufferType::HttpResponseBody, 0..size) {
                self.worker.engine.handle(Event::ResponseBody(self.stream, piece));
            }
        }
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        self.has_response = true;
        let Self { worker, stream, .. } = self;
        if worker.holds.has(*stream)
            && field(MapType::HttpResponseHeaders, ":status").is_some_and(|it| it == b"413")
        {
            let now = worker.clock.read();
            let annotation =
                worker.engine.with(|it| it.on_full_buffer(*stream, &EnvoyRequest, now));
            annotation.flatten().into_iter().for_each(|it| worker.annotate(it));
            worker.wake_if_needed();
        }
        let has_told = self.worker.engine.with(|engine| {
            let wants_status = engine.wants_status(self.stream);
            if wants_status {
                let header = |name: &str| field(MapType::HttpResponseHeaders, name);
                engine.on_response(self.stream, &header);
                match response_status(header) {
                    Some(status) => engine.handle(Event::Status(self.stream, status)),
                    None => self.awaits_trailers = true,
                }
            }
            let now = || self.worker.clock.read().steady;
            let mut told = engine.is_counted(self.stream).then(chain::told).flatten();
            engine.response_headers(self.stream, told.as_mut(), now, |name, value| {
                let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, &name, Some(value));
            });
            told.iter().for_each(chain::tell);
            wants_status
        });
        if has_told != Some(false) {
            self.worker.wake_if_needed();
        }
        Action::Continue
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        if self.awaits_trailers
            && let Some(code) = field(MapType::HttpResponseTrailers, "grpc-status")
        {
            self.worker.engine.handle(Event::Status(self.stream, grpc_status(&code)));
            self.worker.wake_if_needed();
        }
        Action::Continue
    }
}
