//! The callbacks of one HTTP stream.

use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::envoy_request::EnvoyRequest;
use super::worker::Worker;
use crate::engine::{Event, Flow};
use crate::id::StreamId;
use crate::request::{grpc_status, response_status};

pub struct HttpFilter {
    worker: Rc<Worker>,
    stream: StreamId,
    has_response: bool,
    /// Whether the engine wants a status that only the trailers have.
    awaits_trailers: bool,
}

impl HttpFilter {
    pub fn new(worker: Rc<Worker>, context_id: u32) -> Self {
        Self { worker, stream: StreamId(context_id), has_response: false, awaits_trailers: false }
    }
}

fn field(map: MapType, name: &str) -> Option<Vec<u8>> {
    hostcalls::get_map_value_bytes(map, name).ok().flatten()
}

impl Context for HttpFilter {
    fn on_done(&mut self) -> bool {
        let Self { worker, stream, has_response, .. } = self;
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
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Self { worker, stream, .. } = self;
        if let Some(earlier) = worker.redirects.earlier_stream() {
            worker.engine.handle(Event::Redirect(earlier));
        }
        let flow = worker.engine.on_request(*stream, &EnvoyRequest, || worker.clock.read());
        worker.wake_if_needed();
        match flow {
            Flow::Continue => Action::Continue,
            Flow::Pause => Action::Pause,
        }
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        self.has_response = true;
        self.worker.engine.with(|engine| {
            if engine.wants_status(self.stream) {
                match response_status(|name| field(MapType::HttpResponseHeaders, name)) {
                    Some(status) => engine.handle(Event::Status(self.stream, status)),
                    None => self.awaits_trailers = true,
                }
            }
            let now = || self.worker.clock.read().steady;
            engine.response_headers(self.stream, now, |name, value| {
                let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, &name, Some(value));
            });
        });
        self.worker.wake_if_needed();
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
