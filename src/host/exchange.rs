//! One HTTP stream, as Envoy and the worker both see it.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::worker::SharedWorker;
use crate::algorithm::Millis;
use crate::limiter::{Verdict, Waiter};
use crate::policy::{Check, Rejection};
use crate::reply::rate_limit_headers;

/// The checks of shadow policies, kept until the request is admitted.
#[derive(Default)]
pub struct Shadows {
    pub plans: Vec<Result<Vec<Check>, Rejection>>,
    /// For the log. By the time of their verdicts the request can no longer be read.
    pub client: String,
}

#[derive(Default)]
pub struct Exchange {
    pub context_id: u32,
    pub arrived: Millis,
    /// Envoy may still accept an ended stream as the effective context.
    pub has_ended: Cell<bool>,
    /// Set once the request is admitted.
    pub verdict: OnceCell<Verdict>,
    pub shadows: OnceCell<Shadows>,
    /// The verdicts of shadow policies that admitted it, until the status is known.
    pub shadow_verdicts: Cell<Vec<Verdict>>,
    /// Read only when a rule has `refund_on`.
    pub status: Cell<Option<u16>>,
}

impl Waiter for Rc<Exchange> {
    fn has_left(&self) -> bool {
        self.has_ended.get()
    }
}

pub struct HttpFilter {
    worker: SharedWorker,
    context_id: u32,
    exchange: Option<Rc<Exchange>>,
}

impl HttpFilter {
    pub fn new(worker: SharedWorker, context_id: u32) -> Self {
        Self { worker, context_id, exchange: None }
    }
}

impl Context for HttpFilter {
    fn on_done(&mut self) -> bool {
        if let Some(exchange) = self.exchange.take() {
            exchange.has_ended.set(true);
        }
        true
    }
}

impl HttpContext for HttpFilter {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Some((exchange, action)) =
            self.worker.with(|worker| worker.on_request(self.context_id))
        else {
            return Action::Continue;
        };
        self.exchange = Some(exchange);
        action
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        let Some(exchange) = &self.exchange else { return Action::Continue };
        let headers = MapType::HttpResponseHeaders;
        self.worker.with(|worker| {
            if let Some(verdict) = exchange.verdict.get() {
                rate_limit_headers(worker.config(), verdict, |name, value| {
                    let _ = hostcalls::set_map_value(headers, name, Some(value));
                });
            }
            if worker.needs_statuses()
                && let Ok(Some(status)) = hostcalls::get_map_value_bytes(headers, ":status")
            {
                exchange.status.set(str::from_utf8(&status).ok().and_then(|it| it.parse().ok()));
                worker.on_status(exchange);
            }
        });
        Action::Continue
    }
}
