//! An engine that callbacks share, and what happens if one of them finds it in use.
//!
//! Envoy is not known to call into the module while the engine runs, and effects are carried out
//! only after it has returned. The SDK also has cells of its own, and traps on most nested callbacks
//! before they get here. For one that does, a panic would take the worker down, and passing the
//! request would be a way around every limit.

use std::cell::RefCell;

use super::timer::Timer;
use crate::engine::{Arrival, Caps, Effect, End, Engine, Flow, PausedRequests, RequestBody};
use crate::invariant::{self, Required};
use crate::store::redis::{Cause, Failure};
use crate::telemetry::Metric;
use crate::time::Now;

type Event = Box<dyn FnOnce(&mut Engine)>;

const IS_FREE: &str = "the engine is never re-entered";

pub struct EngineCell {
    engine: RefCell<Engine>,
    new_engine: Box<dyn Fn(Caps) -> Engine>,
    /// What came, and what was decided, while the engine was in use. Both wait for the next run.
    missed_events: RefCell<Vec<Event>>,
    missed_effects: RefCell<Vec<Effect>>,
}

impl EngineCell {
    /// All engines from `new_engine` must share one memory store.
    pub fn new(new_engine: impl Fn(Caps) -> Engine + 'static) -> Self {
        Self {
            engine: new_engine(super::caps()).into(),
            new_engine: Box::new(new_engine),
            missed_events: RefCell::default(),
            missed_effects: RefCell::default(),
        }
    }

    /// Nothing if the engine is in use.
    pub fn with<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.engine.try_borrow_mut().ok().required(IS_FREE).map(|mut engine| act(&mut engine))
    }

    /// The same for an event that must not be lost. If the engine is in use, it gets that in its next run.
    pub fn tell<T>(&self, event: impl FnOnce(&mut Engine) -> T + 'static) -> Option<T> {
        let Some(mut engine) = self.engine.try_borrow_mut().ok().required(IS_FREE) else {
            self.missed_events.borrow_mut().push(Box::new(|engine| _ = event(engine)));
            return None;
        };
        Some(event(&mut engine))
    }

    pub fn on_request(&self, arrival: Arrival, now: impl Fn() -> Now) -> Flow {
        let Ok(mut engine) = self.engine.try_borrow_mut() else {
            let flow = self.decide_by_on_error(arrival, now());
            invariant::broken(IS_FREE);
            return flow;
        };
        engine.on_request(arrival, now)
    }

    /// A stand-in decides, whose calls all fail. It knows no values from Redis or the body, like a
    /// worker that starts during an outage.
    fn decide_by_on_error(&self, arrival: Arrival, now: Now) -> Flow {
        let mut stand_in = (self.new_engine)(Caps { delayed: 0, ..Caps::default() });
        let flow =
            stand_in.on_request(Arrival { body: RequestBody::Unreadable(""), ..arrival }, || now);
        while stand_in.has_work() {
            for effect in stand_in.run(&arrival, now) {
                match effect {
                    Effect::Call(call) => {
                        stand_in.on_reply(call.id, Err(&Failure::new(Cause::NotReady, "")), now)
                    }
                    Effect::Resume(..)
                    | Effect::Reply(..)
                    | Effect::Record(Metric::Verdict(_) | Metric::Incident(..)) => {
                        self.missed_effects.borrow_mut().push(effect)
                    }
                    _ => {}
                }
            }
        }
        stand_in.on_end(arrival.stream, End::default());
        stand_in.run(&arrival, now);
        flow
    }

    /// Whether a run is due, for work or to set the timer. While the engine is in use, whoever uses
    /// it will ask again.
    pub fn needs_run(&self, timer: Timer) -> bool {
        let needs_run =
            |engine: &Engine| engine.has_work() || timer.is_too_late_for(engine.next_timer());
        !self.missed_events.borrow().is_empty()
            || !self.missed_effects.borrow().is_empty()
            || self.engine.try_borrow().is_ok_and(|engine| needs_run(&engine))
    }

    pub fn run(&self, requests: &dyn PausedRequests, now: Now) -> Vec<Effect> {
        let run = |engine: &mut Engine| {
            self.missed_events.take().into_iter().for_each(|event| event(engine));
            let mut effects = engine.run(requests, now);
            effects.splice(..0, self.missed_effects.take());
            effects
        };
        self.with(run).unwrap_or_default()
    }
}
