//! The event loop of one Envoy worker: wake-ups, the timer, calls and their replies.
//!
//! Calls are made from the root context only, because the SDK drops the reply to a call whose
//! context is gone, and any client may hang up.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{Action, BufferType, MapType};

use super::abi;
use super::clock::Clock;
use super::exchange::Exchange;
use super::gate::Gate;
use crate::algorithm::Millis;
use crate::config::Config;
use crate::limiter::{Answer, Call, CallId, Now};
use crate::redis::{Cause, Failure};

/// Envoy nests each local reply inside the one before, and about 400 overflow the stack.
const MAX_ANSWERS_PER_CALLBACK: usize = 100;
/// Each of these may be answered too, in the same callback.
const MAX_ARRIVALS: usize = 50;

#[derive(Clone)]
pub struct SharedWorker(Rc<RefCell<Worker>>);

impl SharedWorker {
    pub fn new(root_id: u32, config: Config) -> Self {
        Self(Rc::new(RefCell::new(Worker {
            root_id,
            needs_statuses: config.rules.iter().any(|rule| !rule.refund_on.is_empty()),
            gate: Gate::new(Rc::new(config)),
            clock: Clock::default(),
            queue: None,
            is_waking: false,
            timer: None,
            calls: BTreeMap::new(),
            is_retiring: false,
            arrivals: Vec::new(),
            batch_began: None,
        })))
    }

    /// Envoy does not re-enter the VM, so the worker is always free.
    pub fn with<T>(&self, act: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        self.0.try_borrow_mut().ok().map(|mut worker| act(&mut worker))
    }
}

struct SentCall {
    id: CallId,
    requests: usize,
    at: Duration,
}

pub struct Worker {
    root_id: u32,
    gate: Gate,
    needs_statuses: bool,
    clock: Clock,
    queue: Option<u32>,
    is_waking: bool,
    /// Set from a request that had to pause until the wake-up that follows.
    batch_began: Option<Millis>,
    /// Requests that are evaluated at that wake-up.
    arrivals: Vec<Rc<Exchange>>,
    /// When the root's one timer next fires.
    timer: Option<Millis>,
    calls: BTreeMap<u32, SentCall>,
    is_retiring: bool,
}

impl Worker {
    pub fn config(&self) -> &Config {
        &self.gate.config
    }

    pub fn needs_statuses(&self) -> bool {
        self.needs_statuses
    }

    pub fn on_request(&mut self, context_id: u32) -> (Rc<Exchange>, Action) {
        let exchange = |arrived| Rc::new(Exchange { context_id, arrived, ..Exchange::default() });
        // Once a batch is forming, the turn's other requests are evaluated with it, which is
        // faster than one by one. Their deadline counts from the first one's arrival.
        if let Some(arrived) = self.batch_began.filter(|_| self.arrivals.len() < MAX_ARRIVALS) {
            let exchange = exchange(arrived);
            self.arrivals.push(exchange.clone());
            return (exchange, Action::Pause);
        }
        let now = self.clock.read();
        let exchange = exchange(now.steady);
        let action = self.gate.evaluate(&exchange, true, now);
        self.gate.reporter.metrics.flush();
        self.wake_if_needed();
        self.batch_began = (self.is_waking && action == Action::Pause).then_some(now.steady);
        (exchange, action)
    }

    pub fn on_status(&mut self, exchange: &Exchange) {
        self.gate.refund_by_status(exchange, self.clock.read());
        self.wake_if_needed();
    }

    /// Has the root run after this turn of the event loop, when the turn's requests are all in.
    fn wake_if_needed(&mut self) {
        if self.is_waking || !(self.gate.limiter.has_output() || self.earlier_timer().is_some()) {
            return;
        }
        if self.queue.is_none() {
            // The last root to register a name gets its wake-ups, so each needs its own.
            let name = format!("slidegate/{}", hex::encode(abi::random::<16>()));
            self.queue = hostcalls::register_shared_queue(&name).ok();
        }
        self.is_waking =
            self.queue.is_some_and(|queue| hostcalls::enqueue_shared_queue(queue, None).is_ok());
    }

    pub fn on_wake(&mut self, queue: u32) {
        let _ = hostcalls::dequeue_shared_queue(queue);
        (self.is_waking, self.batch_began) = (false, None);
        let now = self.clock.read();
        for exchange in std::mem::take(&mut self.arrivals) {
            in_stream(&exchange, || self.gate.evaluate(&exchange, true, now));
        }
        self.run(now);
    }

    pub fn on_timer(&mut self) {
        self.stop_timer();
        let now = self.clock.read();
        self.gate.limiter.on_timer(now);
        self.run(now);
    }

    pub fn on_call_response(&mut self, token: u32, headers: usize, body_size: usize) {
        let Some(call) = self.calls.remove(&token) else { return };
        let now = self.clock.read();
        let latency = self.clock.last_steady().saturating_sub(call.at);
        self.gate.reporter.metrics.record_call(call.requests, latency);
        let body = response_body(headers, body_size);
        self.gate.limiter.on_reply(call.id, body.as_deref().map_err(Failure::clone), now);
        self.run(now);
    }

    /// Whether the root may go now. If not, it tells Envoy when its last refund is in.
    pub fn retire(&mut self) -> bool {
        self.is_retiring = !self.is_idle();
        self.gate.reporter.metrics.set_degraded(false);
        if !self.is_retiring {
            self.stop_timer();
        }
        !self.is_retiring
    }

    fn is_idle(&self) -> bool {
        self.arrivals.is_empty() && self.gate.limiter.is_idle()
    }

    fn run(&mut self, now: Now) {
        for _ in 0..MAX_ANSWERS_PER_CALLBACK {
            let Some((exchange, answer)) = self.gate.limiter.next_answer() else { break };
            self.answer(&exchange, answer, now);
        }
        let _ = hostcalls::set_effective_context(self.root_id);
        while let Some(call) = self.gate.limiter.next_call(now) {
            self.send(call, now);
        }

        let Gate { limiter, reporter, .. } = &mut self.gate;
        limiter.take_failures().iter().for_each(|failure| reporter.failure(failure, now.steady));
        reporter.metrics.set_degraded(limiter.is_degraded() && !self.is_retiring);
        reporter.metrics.flush();
        if self.is_retiring && self.is_idle() {
            self.is_retiring = false;
            self.stop_timer();
            return abi::done();
        }
        if let Some(time) = self.earlier_timer() {
            self.timer = Some(time);
            let _ = hostcalls::set_tick_period(Duration::from_millis(
                time.saturating_sub(now.steady).max(1),
            ));
        }
        self.wake_if_needed();
    }

    /// Envoy's timer repeats, even after its root is gone.
    fn stop_timer(&mut self) {
        self.timer = None;
        let _ = hostcalls::set_tick_period(Duration::ZERO);
    }

    /// The time to set the timer to, if it would otherwise fire too late.
    fn earlier_timer(&self) -> Option<Millis> {
        self.gate.limiter.next_timer().filter(|time| self.timer.is_none_or(|set| *time < set))
    }

    fn answer(&mut self, exchange: &Rc<Exchange>, answer: Answer, now: Now) {
        match answer {
            Answer::Verdict(it) if it.is_shadow() => self.gate.conclude_shadow(exchange, it, now),
            Answer::Verdict(it) => in_stream(exchange, || self.gate.conclude(exchange, it, now)),
            Answer::Values => in_stream(exchange, || self.gate.evaluate(exchange, false, now)),
        }
    }

    fn send(&mut self, Call { id, body, commands, requests }: Call, now: Now) {
        let sent = self.gate.config.redis.as_ref().and_then(|redis| {
            let path = ["/", itoa::Buffer::new().format(commands)].concat();
            let headers = vec![(":method", "POST"), (":path", &path), (":authority", "slidegate")];
            let timeout = Duration::from_millis(redis.timeout);
            hostcalls::dispatch_http_call(
                &redis.bridge_cluster,
                headers,
                Some(&body),
                Vec::new(),
                timeout,
            )
            .ok()
        });
        match sent {
            Some(token) => drop(
                self.calls.insert(token, SentCall { id, requests, at: self.clock.last_steady() }),
            ),
            None => {
                let failure = Failure::new(
                    Cause::Bridge,
                    "the bridge's cluster is missing, or takes no more calls",
                );
                self.gate.limiter.on_reply(id, Err(failure), now);
            }
        }
    }
}

/// Runs `step` on a paused stream, unless that has ended, and resumes it if `step` says so.
fn in_stream(exchange: &Exchange, step: impl FnOnce() -> Action) {
    if !exchange.has_ended.get()
        && hostcalls::set_effective_context(exchange.context_id).is_ok()
        && step() == Action::Continue
    {
        let _ = hostcalls::resume_http_request();
    }
}

fn response_body(headers: usize, body_size: usize) -> Result<Vec<u8>, Failure> {
    // Reading a header when there are none panics in the SDK.
    let status = (headers > 0)
        .then(|| hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, ":status"));
    match status.and_then(Result::ok).flatten().as_deref() {
        Some(b"200") if body_size > 0 => {
            Ok(hostcalls::get_buffer(BufferType::HttpCallResponseBody, 0, body_size)
                .ok()
                .flatten()
                .unwrap_or_default())
        }
        Some(b"504") => Err(Failure::new(Cause::Timeout, "no reply within redis.timeout")),
        _ => Err(Failure::new(Cause::Bridge, "the bridge refused or closed the connection")),
    }
}
