//! A host for the engine that needs no servers, for `replay` and `test`. Its caller makes up the
//! requests, the upstream's responses and the time, and the counters are in memory.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use crate::algorithm::MAX_DELAY;
use crate::budget::Budget;
use crate::config::Config;
use crate::engine::{Caps, Effect, Engine, Event, Flow, PausedRequests};
use crate::id::StreamId;
use crate::reply::LocalReply;
use crate::request::Request;
use crate::store::memory::Table;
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

pub trait Observer {
    fn on_verdict(&mut self, verdict: Rc<Verdict>);

    /// The filter has answered in place of the upstream.
    fn on_reply(&mut self, stream: StreamId, reply: Rc<LocalReply>);

    /// The request was let through at this time. `added` gives the headers that the filter sets.
    fn on_pass(&mut self, stream: StreamId, time: Timestamp, added: &dyn Fn() -> Headers);
}

pub struct Playback<O> {
    pub observer: O,
    engine: Engine,
    reads_bodies: bool,
    time: Timestamp,
    /// When the engine's timer fires.
    timer: Option<Timestamp>,
    last_stream: StreamId,
    /// The requests that the engine holds, with their responses and the sizes of their bodies.
    paused: HashMap<StreamId, (Rc<Response>, usize)>,
    /// The streams that are open, by when they end.
    open: BTreeSet<(Timestamp, u32)>,
}

/// A request that outlasts its own arrival has been admitted, and is not read again.
struct NoRequests;

impl PausedRequests for NoRequests {
    fn get(&self, _: StreamId) -> Option<&dyn Request> {
        None
    }
}

impl<O: Observer> Playback<O> {
    /// `config` must have no Redis.
    pub fn new(config: Rc<Config>, observer: O) -> Self {
        // This stands for a whole fleet, so one worker's cap on delayed requests does not apply. A
        // remembered refusal would hide that a second rule has filled up since.
        let caps = Caps { delayed: usize::MAX, refusals: 0, ..Caps::default() };
        Self {
            observer,
            reads_bodies: config.reads_bodies(),
            engine: Engine::new(config, Box::new(Table::default()), caps, Budget::default(), 0),
            time: Timestamp::EPOCH,
            timer: None,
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

    /// By the time that this returns, the request has its verdict. A leaky bucket may still hold it.
    pub fn send(&mut self, request: &dyn Request, body: &[u8], response: Rc<Response>) -> StreamId {
        let (stream, now) = (StreamId(self.last_stream.0.wrapping_add(1)), self.now());
        self.last_stream = stream;
        self.paused.insert(stream, (response, body.len()));
        if self.reads_bodies && !body.is_empty() {
            self.engine.handle(Event::BodyFollows { stream, has_reader: true });
        }
        let flow = self.engine.on_request(stream, request, || now);
        if self.engine.wants_request_body(stream) {
            self.engine.handle(Event::RequestBody(stream, body.to_vec()));
            self.engine.handle(Event::RequestEnd(stream));
        }
        let requests = (stream, request);
        if flow != Flow::Pause {
            // A shadow policy reads the body on its way to the upstream, before any response.
            if !body.is_empty() {
                self.run_engine(&requests);
            }
            self.respond(stream);
        }
        self.run_engine(&requests);
        stream
    }

    /// Ends the streams, and fires the timers, that are due by then. Time never goes back.
    pub fn pass_time(&mut self, until: Timestamp) {
        loop {
            let ending = self.open.first().copied();
            let next = ending.map(|(time, _)| time).into_iter().chain(self.timer).min();
            let Some(time) = next.filter(|time| *time <= until) else { break };
            self.time = time;
            match ending.filter(|(end, _)| *end == time) {
                Some(ending @ (_, stream)) => {
                    self.open.remove(&ending);
                    self.engine.handle(Event::End(StreamId(stream)));
                }
                None => {
                    self.timer = None;
                    self.engine.handle(Event::Timer);
                }
            }
            self.run_engine(&NoRequests);
        }
        self.time = self.time.max(until);
    }

    /// Lets out the requests that leaky buckets hold, and ends every stream, which the engine needs
    /// before it is dropped.
    pub fn finish(mut self) -> O {
        self.pass_time(self.time + MAX_DELAY);
        for (_, stream) in std::mem::take(&mut self.open) {
            self.engine.handle(Event::End(StreamId(stream)));
        }
        self.run_engine(&NoRequests);
        self.observer
    }

    fn run_engine(&mut self, requests: &dyn PausedRequests) {
        while self.engine.has_work() {
            for effect in self.engine.run(requests, self.now()) {
                match effect {
                    Effect::Resume(stream) => self.respond(stream),
                    Effect::Reply(stream, reply) => {
                        self.paused.remove(&stream);
                        self.engine.handle(Event::End(stream));
                        self.observer.on_reply(stream, reply);
                    }
                    Effect::SetTimer(delay) => self.timer = Some(self.time + delay),
                    Effect::CountVerdict(verdict) => self.observer.on_verdict(verdict),
                    Effect::Log(log::Level::Error, line) => eprintln!("error: {line}"),
                    _ => {}
                }
            }
        }
    }

    fn respond(&mut self, stream: StreamId) {
        let (response, uploaded) = self.paused.remove(&stream).unwrap_or_default();
        let (now, engine) = (self.now(), &mut self.engine);
        if engine.wants_response_body(stream) {
            engine.handle(Event::Uploaded(stream, uploaded as u64));
        }
        engine.on_response(stream, &|name| {
            response
                .headers
                .iter()
                .find(|(it, _)| it == name)
                .map(|(_, value)| value.clone().into())
        });
        response.status.into_iter().for_each(|status| engine.handle(Event::Status(stream, status)));
        self.observer.on_pass(stream, self.time, &|| {
            let mut added = Headers::new();
            engine.response_headers(
                stream,
                None,
                || now.steady,
                |name, value| added.push((name.into(), value.into())),
            );
            added
        });
        if !response.body.is_empty() && engine.wants_response_body(stream) {
            engine.handle(Event::ResponseBody(stream, response.body.clone()));
        }
        match response.duration {
            Millis::ZERO => engine.handle(Event::End(stream)),
            duration => _ = self.open.insert((self.time + duration, stream.0)),
        }
    }
}
