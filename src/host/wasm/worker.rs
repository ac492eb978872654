//! The engine of one Envoy worker: when it runs, and how its effects become host calls.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::MapType;
use rustc_hash::FxHashMap;

use super::clock::Clock;
use super::envoy_request::{EffectiveContext, EnvoyRequest};
use super::holds::Holds;
use super::metrics::Metrics;
use super::policy::Policy;
use super::redirects::Redirects;
use super::shared_data::open_counters;
use super::{abi, calls, chain, expectation, memory};
use crate::budget::Claim;
use crate::config::RuleId;
use crate::engine::{Effect, Engine, EngineCell, Event};
use crate::id::{CallId, StreamId};
use crate::invariant::{self, Required};
use crate::request::{Request, is_signed};
use crate::store::redis::Call;
use crate::telemetry::Annotation;
use crate::time::Now;

thread_local! {
    /// Those of all limiters in this VM, oldest first.
    static WORKERS: RefCell<Vec<Weak<Worker>>> = const { RefCell::new(Vec::new()) };
}

/// For before a policy is loaded. Cuts idle ones down until they are within their share of the budget.
pub fn make_room() {
    WORKERS.with_borrow_mut(|workers| {
        workers.retain(|worker| worker.strong_count() > 0);
        let is_short = |_: &Rc<Worker>| !memory::budget().allows(Claim::IdlePolicy);
        for worker in workers.iter().filter_map(Weak::upgrade).take_while(is_short) {
            if worker.policy.is_idle()
                && let Some(rules) = worker.engine.with(|engine| engine.rules_in_use()).flatten()
            {
                worker.load_policy(Some(rules));
            }
        }
    });
}

fn seed() -> u64 {
    u64::from_le_bytes(abi::random())
}

#[derive(Clone, Copy)]
struct SentCall {
    id: CallId,
    queries: usize,
    at: Duration,
}

/// The root context and its streams share this. No cell is borrowed across a host call that could
/// call back.
pub struct Worker {
    root_id: u32,
    policy: Rc<Policy>,
    /// Whether the engine can ever want the body of a request, and of a response.
    pub reads_requests: bool,
    pub reads_responses: bool,
    pub engine: EngineCell,
    pub clock: Clock,
    pub redirects: Redirects,
    pub holds: Holds,
    metrics: RefCell<Metrics>,
    /// An item on this shared queue wakes the root, after this turn of the event loop.
    queue: Cell<Option<u32>>,
    is_waking: Cell<bool>,
    /// By Envoy's token.
    calls: RefCell<FxHashMap<u32, SentCall>>,
}

impl Worker {
    pub fn new(root_id: u32, policy: Policy) -> Rc<Self> {
        let (config, policy) = (policy.config(), Rc::new(policy));
        let worker = Rc::new(Self {
            root_id,
            policy: policy.clone(),
            reads_requests: config.reads_bodies(),
            reads_responses: config.reads_response_bodies(),
            metrics: Metrics::new(config).into(),
            engine: EngineCell::new(move |caps| {
                let config = policy.config();
                let counters = Box::new(open_counters(&config));
                Engine::new(config, counters, caps, memory::budget(), seed())
            }),
            clock: Clock::default(),
            redirects: Redirects::new(),
            holds: Holds::default(),
            queue: Cell::default(),
            is_waking: Cell::default(),
            calls: RefCell::default(),
        });
        worker.metrics.borrow().set_degraded(false);
        WORKERS.with_borrow_mut(|workers| workers.push(Rc::downgrade(&worker)));
        worker
    }

    /// For each new request. Returns whether the engine has the whole policy, and can take it.
    pub fn prepare(&self) -> bool {
        self.policy.on_request() || {
            make_room();
            memory::budget().allows(Claim::Request) && self.load_policy(None)
        }
    }

    fn load_policy(&self, remnant: Option<Vec<RuleId>>) -> bool {
        let Some(config) = self.policy.load(remnant) else { return false };
        self.metrics.replace(Metrics::new(config.clone()));
        self.engine.with(|engine| engine.set_config(config, seed())).is_some()
    }

    /// Registers it with the current context's root, which must not be the reader's. That waits until
    /// it is needed, since a root also runs on the main thread, which has no streams.
    pub fn queue(&self) -> Option<u32> {
        let queue = self.queue.get().or_else(|| {
            // The last root to register a name gets its wake-ups, so each needs its own.
            let name = format!("slidegate/{}", hex::encode(abi::random::<16>()));
            hostcalls::register_shared_queue(&name).ok()
        });
        self.queue.set(queue);
        queue
    }

    pub fn wake_if_needed(&self) {
        if self.is_waking.get() || !(self.engine.has_work() || self.holds.has_released()) {
            return;
        }
        let woken = self.queue().and_then(|it| hostcalls::enqueue_shared_queue(it, None).ok());
        self.is_waking.set(woken.required("the root can be woken").is_some());
    }

    pub fn wants_response_body(&self, stream: StreamId) -> bool {
        self.reads_responses && self.engine.with(|it| it.wants_response_body(stream)) != Some(false)
    }

    /// In the context of its request.
    pub fn annotate(&self, annotation: Annotation) {
        chain::annotate(annotation, &self.policy.config());
    }

    /// In the context of a request that is about to go on. Servers compress even event streams.
    pub fn prepare_for_upstream(&self, stream: StreamId) {
        // An edit makes Envoy choose the route again, so there is none without need.
        let name = "accept-encoding";
        if self.wants_response_body(stream)
            && EnvoyRequest.header(name).is_some()
            && !is_signed(&EnvoyRequest, name)
        {
            let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, name, None);
        }
    }

    pub fn on_wake(&self, queue: u32) {
        let _ = hostcalls::dequeue_shared_queue(queue);
        self.is_waking.set(false);
        self.run(self.clock.read());
    }

    pub fn on_tick(&self) {
        self.engine.handle(Event::Timer);
        self.run(self.clock.read());
    }

    pub fn on_call_response(&self, token: u32, headers: usize, body_size: usize) {
        let call = self.calls.borrow_mut().remove(&token);
        let Some(SentCall { id, queries, at }) = call.required("a response has a call") else {
            return;
        };
        let now = self.clock.read();
        self.metrics.borrow().record_call(queries, self.clock.last_steady().saturating_sub(at));
        self.engine.handle(Event::Reply(id, calls::response_body(headers, body_size)));
        self.run(now);
    }

    /// Whether the root may go now. If not, Envoy is told when it may.
    pub fn retire(&self) -> bool {
        let effects = self.engine.with(|engine| engine.retire(self.clock.read()));
        self.apply_all(effects.unwrap_or_default(), &EffectiveContext::new(self.root_id))
    }

    fn run(&self, now: Now) {
        let context = EffectiveContext::new(self.root_id);
        let mut effects = self.engine.run(&context, now);
        // One a run, since Envoy nests them as it does the engine's own.
        effects.splice(..0, self.holds.take_released().map(Effect::Resume));
        if self.apply_all(effects, &context) {
            abi::done();
        }
    }

    /// Returns whether the engine has retired.
    fn apply_all(&self, effects: Vec<Effect>, context: &EffectiveContext) -> bool {
        let is_retired = matches!(effects.last(), Some(Effect::Retired));
        effects.into_iter().for_each(|effect| self.apply(effect, context));
        context.enter(self.root_id);
        self.metrics.borrow().flush();
        self.wake_if_needed();
        is_retired
    }

    fn apply(&self, effect: Effect, context: &EffectiveContext) {
        let context_id = match effect {
            Effect::Annotate(stream, ..) | Effect::Resume(stream) | Effect::Reply(stream, _) => {
                Some(stream.0)
            }
            Effect::Call(_) | Effect::SetTimer(_) | Effect::StopTimer => Some(self.root_id),
            _ => None,
        };
        if context_id.is_some_and(|id| !context.enter(id)) {
            return invariant::broken("the context of an effect exists");
        }
        match effect {
            Effect::Annotate(_, annotation) => self.annotate(annotation),
            Effect::Resume(stream) if self.holds.defers(stream) => {}
            Effect::Resume(stream) => {
                self.prepare_for_upstream(stream);
                let _ = hostcalls::resume_http_request();
            }
            Effect::Reply(_, mut reply) => {
                reply.adapt_to(EnvoyRequest.header("content-type").as_deref());
                expectation::invite_retry(&mut reply);
                abi::send_local_reply(&reply);
            }
            Effect::Call(call) => self.send(&call),
            Effect::SetTimer(delay) => {
                _ = hostcalls::set_tick_period(Duration::from_millis(delay.0))
            }
            Effect::StopTimer => _ = hostcalls::set_tick_period(Duration::ZERO),
            Effect::CountVerdict(verdict) => self.metrics.borrow().count_verdict(&verdict),
            Effect::CountFailure(cause) => self.metrics.borrow().count_failure(cause),
            Effect::Count(incident, count) => self.metrics.borrow().count_incident(incident, count),
            Effect::CountSlots(rule, change) => self.metrics.borrow().count_slots(rule, change),
            Effect::CountCost(rule, cost) => self.metrics.borrow().count_cost(rule, cost),
            Effect::SetDegraded(is_degraded) => self.metrics.borrow().set_degraded(is_degraded),
            Effect::Log(level, line) => log::log!(level, "slidegate: {line}"),
            Effect::Retired => {}
        }
    }

    fn send(&self, call: &Call) {
        let config = self.policy.config();
        let Some(redis) = config.redis.as_ref().required("only Redis is called") else {
            return;
        };
        let sent = SentCall { id: call.id, queries: call.queries, at: self.clock.last_steady() };
        match calls::send(call, &redis.bridge_cluster) {
            Ok(token) => _ = self.calls.borrow_mut().insert(token, sent),
            Err(failure) => self.engine.handle(Event::Reply(call.id, Err(failure))),
        }
    }
}
