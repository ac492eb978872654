//! A host for the engine that needs no servers, for `replay` and `test`. Its caller makes up the
//! requests, the upstream's responses and the time, and the counters are in memory.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::client::NO_REQUEST;
use crate::algorithm::{Counter, MAX_DELAY, Reading, Receipt};
use crate::budget::Budget;
use crate::config::{Config, RuleId};
use crate::engine::{Arrival, Caps, Effect, End, Engine, Flow, Pass, PausedRequests, RequestBody};
use crate::id::StreamId;
use crate::policy::Check;
use crate::reply::{LocalReply, rate_limit_headers};
use crate::request::{self, Request};
use crate::store::Priority;
use crate::store::memory::{Counters, Table, Update};
use crate::telemetry::Metric;
use crate::time::{Instant, Millis, Now, Timestamp};
use crate::verdict::Verdict;

pub type Headers = Vec<(String, String)>;

/// What the upstream does with a request that is let through. All of it comes at once, however long
/// the stream then stays open.
#[derive(Default)]
pub struct Response {
    pub status: Option<u16>,
    /// Names are in lower case.
    pub headers: Headers,
    pub body: Vec<u8>,
    pub duration: Millis,
}

impl request::Response for Response {
    fn header(&self, wanted: &str) -> Option<Vec<u8>> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone().into())
    }

    fn status(&self) -> Option<u16> {
        self.status
    }
}

#[derive(Clone, Copy)]
pub struct Answered {
    pub stream: StreamId,
    pub sent_at: Timestamp,
    pub held_for: Millis,
}

pub trait Observer {
    /// `stream` is the one that has just been sent or answered, if any has.
    fn on_verdict(&mut self, stream: Option<StreamId>, verdict: Rc<Verdict>);

    /// The filter has answered in place of the upstream.
    fn on_reply(&mut self, answered: Answered, reply: Rc<LocalReply>);

    /// The request was let through. `added` gives the headers that the filter sets.
    fn on_pass(&mut self, answered: Answered, pass: Pass, added: &dyn Fn() -> Headers);

    /// A counter has crossed this share of its limit, in percent.
    fn on_crossing(&mut self, stream: Option<StreamId>, rule: RuleId, share: u16);
}

/// The engine's counters, which the caller can reach as the commands reach Redis.
#[derive(Clone, Default)]
pub struct Store(Rc<RefCell<Table>>);

impl Store {
    pub fn used(&self, check: &Check, now: Timestamp) -> u64 {
        self.apply(check, now, &|it| (it.peek(&check.quota, now), None)).0.own_usage()
    }

    pub fn grant(&self, check: &Check, amount: i64, now: Timestamp) {
        self.apply(check, now, &|counter: &mut Counter| {
            counter.grant(&check.quota, amount, now);
            (counter.peek(&check.quota, now), None)
        });
    }

    fn apply(&self, check: &Check, now: Timestamp, update: Update) -> (Reading, Option<Receipt>) {
        self.0.borrow_mut().update_key(check.key.as_str(), &check.quota, now, update)
    }
}

impl Counters for Store {
    fn update(
        &mut self,
        check: &Check,
        _: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        self.apply(check, now, update)
    }
}

pub struct Playback<O> {
    pub observer: O,
    pub store: Store,
    engine: Engine,
    config: Rc<Config>,
    time: Timestamp,
    last_stream: StreamId,
    /// The requests that the engine holds, with their responses, the sizes of their bodies and their times.
    paused: HashMap<StreamId, (Rc<Response>, u64, Timestamp)>,
    /// The streams that are open, by when they end, with those sizes.
    open: BTreeSet<(Timestamp, u32, u64)>,
}

/// The one that is being sent. One that outlasts its own arrival is read again only for a line of the
/// log, which nobody sees.
struct Requests<'a>(Option<Arrival<'a>>);

impl PausedRequests for Requests<'_> {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        Some(self.0.as_ref().and_then(|arrival| arrival.get(stream)).unwrap_or(&NO_REQUEST))
    }
}

impl<O: Observer> Playback<O> {
    /// `config` must have no Redis.
    pub fn new(config: Rc<Config>, observer: O) -> Self {
        // This stands for a whole fleet, so one worker's cap on delayed requests does not apply. A
        // remembered refusal would hide that a second rule has filled up since. With one answer in a
        // run, it is known whose its verdicts are.
        let caps = Caps { delayed: usize::MAX, refusals: 0, answers: 1, ..Caps::default() };
        let store = Store::default();
        Self {
            observer,
            store: store.clone(),
            config: config.clone(),
            engine: Engine::new(config, Box::new(store), caps, Budget::default(), 0),
            time: Timestamp::EPOCH,
            last_stream: StreamId(0),
            paused: HashMap::new(),
            open: BTreeSet::new(),
        }
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }

    fn now(&self) -> Now {
        Now { steady: Instant(self.time.0), wall: self.time }
    }

    /// By the time that this returns, the request is answered, unless `wait` or a leaky bucket holds it.
    pub fn send(&mut self, request: &dyn Request, body: &[u8], response: Rc<Response>) -> StreamId {
        let (stream, now) = (StreamId(self.last_stream.0.wrapping_add(1)), self.now());
        self.last_stream = stream;
        self.paused.insert(stream, (response, body.len() as u64, self.time));
        let kind = if body.is_empty() { RequestBody::Absent } else { RequestBody::Follows };
        let arrival = Arrival { stream, request, body: kind, redirected_from: None };
        let flow = self.engine.on_request(arrival, || now);
        self.engine.on_request_body(stream, body, true);
        if let Flow::Pass(pass) = flow {
            // A shadow policy reads the body on its way to the upstream, before any response.
            if !body.is_empty() {
                self.run_engine(Some(arrival));
            }
            self.respond(stream, pass);
        }
        self.run_engine(Some(arrival));
        stream
    }

    /// Ends the streams, and fires the timers, that are due by then. Time never goes back.
    pub fn pass_time(&mut self, until: Timestamp) {
        loop {
            let ending = self.open.first().map(|(time, ..)| *time);
            let timer =
                self.engine.next_timer().map(|Instant(time)| Timestamp(time).max(self.time));
            let next = ending.into_iter().chain(timer).min();
            let Some(time) = next.filter(|time| *time <= until) else { break };
            self.time = time;
            match ending == next {
                true => self.end_first(),
                false => self.engine.on_timer(),
            }
            self.run_engine(None);
        }
        self.time = self.time.max(until);
    }

    fn end_first(&mut self) {
        if let Some((_, stream, uploaded)) = self.open.pop_first() {
            self.engine.on_end(StreamId(stream), End { uploaded, ..End::default() });
        }
    }

    /// Lets out the requests that are held, and ends every stream, which the engine needs
    /// before it is dropped.
    pub fn finish(mut self) -> O {
        self.pass_time(self.time + MAX_DELAY * 2);
        (0..self.open.len()).for_each(|_| self.end_first());
        self.run_engine(None);
        self.observer
    }

    fn run_engine(&mut self, arrival: Option<Arrival>) {
        while self.engine.has_work() {
            let mut last = arrival.map(|it| it.stream);
            for effect in self.engine.run(&Requests(arrival), self.now()) {
                if let Effect::Resume(stream, _) | Effect::Reply(stream, ..) = effect {
                    last = Some(stream);
                }
                match effect {
                    Effect::Resume(stream, pass) => self.respond(stream, pass),
                    Effect::Reply(stream, reply, _) => {
                        let (answered, ..) = self.unpause(stream);
                        self.engine.on_end(stream, End::default());
                        self.observer.on_reply(answered, reply);
                    }
                    Effect::Record(Metric::Verdict(it)) => self.observer.on_verdict(last, it),
                    Effect::Record(Metric::Crossing(rule, share)) => {
                        self.observer.on_crossing(last, rule, share)
                    }
                    Effect::Log(log::Level::Error, line) => eprintln!("error: {line}"),
                    _ => {}
                }
            }
        }
    }

    fn unpause(&mut self, stream: StreamId) -> (Answered, Rc<Response>, u64) {
        let (response, uploaded, sent_at) = self.paused.remove(&stream).unwrap_or_default();
        (Answered { stream, sent_at, held_for: self.time.since(sent_at) }, response, uploaded)
    }

    fn respond(&mut self, stream: StreamId, pass: Pass) {
        let ((answered, response, uploaded), now) = (self.unpause(stream), self.now());
        let flow = self.engine.on_response(stream, &*response, &Requests(None), || now);
        self.observer.on_pass(answered, pass, &|| {
            let mut added = Headers::new();
            for verdict in flow.verdict.iter() {
                let mut add = |name: Cow<str>, value: &str| added.push((name.into(), value.into()));
                rate_limit_headers(&self.config, verdict, None, &mut add);
            }
            added
        });
        if flow.wants_body && !response.body.is_empty() {
            self.engine.on_response_body(stream, &response.body);
        }
        match response.duration {
            Millis::ZERO => _ = self.engine.on_end(stream, End { uploaded, ..End::default() }),
            duration => _ = self.open.insert((self.time + duration, stream.0, uploaded)),
        }
    }
}
