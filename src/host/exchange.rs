//! What the limiter changes in a request, its response and its filter state, on any host.

use std::rc::Rc;

use crate::config::{Config, digits};
use crate::engine::Pass;
use crate::reply::{LocalReply, Told, rate_limit_headers};
use crate::request::{Request, is_signed};
use crate::telemetry::{Annotation, LogEntry};
use crate::verdict::Verdict;

/// The filter state that the limiters of one filter chain share. A limiter that is alone only finds
/// it missing, once when it has decided and once for the response.
const TOLD: &str = "slidegate.told";

/// The filter state with the rules that have admitted a request past their limits, in all limiters so far.
const OVERAGE: &str = "slidegate.overage";
/// The header that has those, and then the spellings that some servers take for it.
const OVERAGE_HEADERS: [&str; 4] =
    ["x-ratelimit-overage", "x_ratelimit_overage", "x_ratelimit-overage", "x-ratelimit_overage"];

const HTTP_1: &str = "HTTP/1.1";
/// Up to this size, curl sends `Expect` only if it is told to, and would then send it every time.
const MAX_UNANNOUNCED: u64 = 1 << 20;

/// A request and its response inside Envoy. A host gives the first five methods.
pub trait Exchange: Request + Sized {
    fn state(&self, name: &str) -> Option<Vec<u8>>;

    /// Access logs read it as `%FILTER_STATE(wasm.NAME:PLAIN)%`.
    fn set_state(&self, name: &str, value: &str);

    /// Without a value, the header is removed.
    fn set_request_header(&self, name: &str, value: Option<&str>);

    fn set_response_header(&self, name: &str, value: &str);

    /// Has Envoy choose the route again, after the request's headers have changed.
    fn reroute(&self);

    fn log(&self, entry: &LogEntry, config: &Config) {
        entry.write(config, |name| self.state(name), |name, value| self.set_state(name, value));
    }

    fn annotate(&self, annotation: Option<Annotation>, config: &Config) {
        let Some(annotation) = annotation else { return };
        let is_first = self.state(Annotation::VERDICT).is_none();
        annotation.write(config, is_first, |name, value| self.set_state(name, value));
        if !is_first {
            self.set_state(TOLD, &Told::new(annotation.is_refusal()).to_string());
        }
    }

    /// Envoy has chosen a route before the filter can remove a client's own overage header, and tells of
    /// no other. So a policy that reads the route could be led to miss the request.
    fn refuse_misrouted(&self, config: &Config) -> Result<(), LocalReply> {
        let [name, ..] = OVERAGE_HEADERS;
        let is_forged = || self.header(name).is_some_and(|it| Some(it) != self.state(OVERAGE));
        if !(config.has_overage && is_forged() && config.reads_route()) {
            return Ok(());
        }
        let mut reply = LocalReply::bad_request(format!("Only the gateway may set {name}.")).into();
        self.prepare_reply(&mut reply);
        Err(Rc::unwrap_or_clone(reply))
    }

    /// For a request that is about to go on. Servers compress even event streams.
    fn prepare_for_upstream(&self, pass: &Pass, config: &Config) {
        if config.has_overage {
            mark_overage(self, pass.overage.as_deref());
        }
        // An edit can make Envoy choose the route again, so there is none without need.
        let name = "accept-encoding";
        if pass.is_metered && self.header(name).is_some() && !is_signed(self, name) {
            self.set_request_header(name, None);
        }
    }

    /// Fits a reply to the request that is about to get it, and so never reaches the upstream.
    fn prepare_reply(&self, reply: &mut Rc<LocalReply>) {
        reply.adapt_to(self.header("content-type").as_deref());
        if reply.is_failed_expectation() {
            invite_retry(self, reply);
        }
    }

    fn add_rate_limit_headers(&self, verdict: &Verdict, config: &Config) {
        let mut told = self.state(TOLD).and_then(|it| str::from_utf8(&it).ok().map(Told::parse));
        rate_limit_headers(config, verdict, told.as_mut(), &mut |name, value| {
            self.set_response_header(&name, value)
        });
        told.iter().for_each(|told| self.set_state(TOLD, &told.to_string()));
    }
}

/// A route can match the header, so a client's own must go even if no rule counts its request.
fn mark_overage(exchange: &impl Exchange, own: Option<&str>) {
    let earlier = exchange.state(OVERAGE).and_then(|it| String::from_utf8(it).ok());
    let rules = Vec::from_iter(earlier.as_deref().into_iter().chain(own)).join(", ");
    let mut value = Some(rules.as_str()).filter(|it| !it.is_empty());
    value.into_iter().for_each(|rules| exchange.set_state(OVERAGE, rules));
    for name in OVERAGE_HEADERS {
        if value.is_some() || exchange.header(name).is_some() {
            exchange.set_request_header(name, value.take());
            exchange.reroute();
        }
    }
}

/// Lets curl ask again after a 417.
///
/// curl and libcurl then repeat the request without `Expect`, unless the answer has
/// `Connection: close`. On HTTP/1, Envoy adds that to any answer that comes before the request's end,
/// except where both name an upgrade. So they are made to name the protocol that is in use already.
/// Envoy closes the connection all the same, and curl opens another.
fn invite_retry(exchange: &impl Exchange, reply: &mut Rc<LocalReply>) {
    let length = exchange.header("content-length").and_then(|it| digits(&it));
    if length.is_none_or(|it| it > MAX_UNANNOUNCED)
        && exchange.property(&["request", "protocol"]) == [HTTP_1.as_bytes()]
    {
        for (name, value) in [("connection", "upgrade"), ("upgrade", HTTP_1)] {
            exchange.set_request_header(name, Some(value));
            Rc::make_mut(reply).headers.push((name.into(), value.to_owned()));
        }
    }
}
