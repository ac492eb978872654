//! An engine that callbacks share, and what happens if one of them finds it in use.
//!
//! Envoy is not known to call into the module while the engine runs, and effects are carried out
//! only after it has returned. The SDK also has cells of its own, and traps on most nested callbacks
//! before they get here. For one that does, a panic would take the worker down, and passing the
//! request would be a way around every limit.

use std::cell::RefCell;

use super::caps::Caps;
use super::driver::Engine;
use super::effect::{Effect, Flow};
use super::event::{Event, PausedRequests};
use crate::id::StreamId;
use crate::invariant::{self, Required};
use crate::request::Request;
use crate::time::Now;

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
            engine: new_engine(Caps::default()).into(),
            new_engine: Box::new(new_engine),
            missed_events: RefCell::default(),
            missed_effects: RefCell::default(),
        }
    }

    /// Nothing if the engine is in use.
    pub fn with<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.engine.try_borrow_mut().ok().required(IS_FREE).map(|mut engine| act(&mut engine))
    }

    pub fn on_request(
        &self,
        id: StreamId,
        request: &dyn Request,
        now: impl FnOnce() -> Now,
    ) -> Flow {
        match self.engine.try_borrow_mut() {
            Ok(mut engine) => engine.on_request(id, request, now),
            Err(_) => {
                let flow = self.decide_by_on_error(id, request, now());
                invariant::broken(IS_FREE);
                flow
            }
        }
    }

    /// The stand-in knows no values from Redis or the body, like a worker that starts during an outage.
    fn decide_by_on_error(&self, id: StreamId, request: &dyn Request, now: Now) -> Flow {
        let mut stand_in = (self.new_engine)(Caps { delayed: 0, ..Caps::default() });
        stand_in.cut_off_from_redis();
        stand_in.handle(Event::BodyFollows { stream: id, has_reader: false });
        let flow = stand_in.on_request(id, request, || now);
        let mut effects = stand_in.run(&(id, request), now);
        stand_in.handle(Event::End(id));
        effects.retain(|effect| {
            use Effect::{Annotate, Count, CountVerdict, Reply, Resume};
            matches!(effect, Annotate(..) | Resume(_) | Reply(..) | CountVerdict(_) | Count(..))
        });
        self.missed_effects.borrow_mut().append(&mut effects);
        flow
    }

    pub fn handle(&self, event: Event) {
        match self.engine.try_borrow_mut().ok().required(IS_FREE) {
            Some(mut engine) => engine.handle(event),
            None => self.missed_events.borrow_mut().push(event),
        }
    }

    /// While the engine is in use, whoever uses it will ask again.
    pub fn has_work(&self) -> bool {
        let has_missed =
            !self.missed_events.borrow().is_empty() || !self.missed_effects.borrow().is_empty();
        has_missed || self.engine.try_borrow().is_ok_and(|engine| engine.has_work())
    }

    pub fn run(&self, requests: &dyn PausedRequests, now: Now) -> Vec<Effect> {
        let run = |engine: &mut Engine| {
            self.missed_events.take().into_iter().for_each(|event| engine.handle(event));
            let mut effects = engine.run(requests, now);
            effects.splice(..0, self.missed_effects.take());
            effects
        };
        self.with(run).unwrap_or_default()
    }
}
