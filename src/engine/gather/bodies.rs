//! The request bodies that are being read, and the bounds on their time and room.
//!
//! Envoy keeps a paused request's body in its own buffer, and answers 413 if it does not fit. Only
//! the scan of it is here.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::body::{BodyProblem, BodyValues, Fields, RequestScan};
use crate::budget::{Budget, Buffer, Claim};
use crate::config::{Config, Enforcement, digits};
use crate::engine::delay_queue::{DelayQueue, Key};
use crate::id::StreamId;
use crate::policy::BodyNeed;
use crate::request::Request;
use crate::time::{Instant, Millis};

/// How long a client that expects `100 Continue` has to send its body without it. curl does so
/// after one second.
const EXPECTATION_TIMEOUT: Millis = Millis::seconds(5);

/// What a stream knows of its request's body.
#[derive(Default)]
pub enum Body {
    /// There is none, or no policy needs it.
    #[default]
    Absent,
    Announced {
        has_reader: bool,
    },
    /// The [`BodyReader`] has it.
    Arriving,
    Read(Box<BodyValues>),
}

/// The result for one stream.
pub struct Finished {
    pub stream: StreamId,
    pub values: BodyValues,
    /// Whether the stream has nothing else to wait for.
    pub is_awaited: bool,
    /// The host holds the body until the request goes on.
    pub buffer: Buffer,
}

struct Reading {
    scan: RequestScan,
    deadline: Key,
    /// Set if the client has said that it waits for `100 Continue`.
    expectation: Option<Key>,
    need: BodyNeed,
    is_awaited: bool,
    buffer: Buffer,
}

impl Reading {
    /// A shadow policy holds no request, so its body takes none of Envoy's room.
    fn is_held(&self) -> bool {
        self.need.enforcement == Enforcement::Enforced
    }

    fn measure(&mut self) {
        self.buffer.resize(if self.is_held() { self.scan.size() } else { 0 });
    }
}

pub struct BodyReader {
    config: Rc<Config>,
    fields: Rc<Fields>,
    cap: usize,
    budget: Budget,
    readings: FxHashMap<StreamId, Box<Reading>>,
    deadlines: DelayQueue<StreamId>,
    expectations: DelayQueue<StreamId>,
    pub finished: VecDeque<Finished>,
}

/// What follows the headers of a WebSocket or a tunnel is no body, and comes only after a response.
pub fn is_tunnel(request: &dyn Request) -> bool {
    let has_length = || request.header("content-length").and_then(|it| digits(&it)) > Some(0);
    match request.header(":method").as_deref() {
        Some(b"GET") => request.header("upgrade").is_some() && !has_length(),
        method => method == Some(b"CONNECT"),
    }
}

/// A filter sees this only under Envoy's `proxy_100_continue`. Otherwise Envoy has answered it.
fn expects_continue(request: &dyn Request) -> bool {
    request.header("expect").is_some_and(|it| it.eq_ignore_ascii_case(b"100-continue"))
}

impl BodyReader {
    pub fn new(config: Rc<Config>, cap: usize, budget: Budget) -> Self {
        budget.allow_body(config.body.max_size);
        Self {
            fields: Fields::of_requests(&config).into(),
            cap,
            budget,
            readings: FxHashMap::default(),
            deadlines: DelayQueue::new(),
            expectations: DelayQueue::new(),
            finished: VecDeque::new(),
            config,
        }
    }

    /// Fails if the headers already show that the body cannot be read.
    pub fn begin(
        &mut self,
        stream: StreamId,
        request: &dyn Request,
        need: BodyNeed,
        now: Instant,
    ) -> Result<(), BodyProblem> {
        let limits = &self.config.body;
        let scan = RequestScan::new(self.fields.clone(), limits.max_size, &|name| {
            // Reading all lines costs more, and most of these headers are absent.
            request.header(name).map(|_| request.header_lines(name).exact).unwrap_or_default()
        })?;
        let timeout = limits.timeout;
        let has_room = match need.enforcement {
            Enforcement::Enforced => self.make_room(self.cap - 1),
            Enforcement::Shadow => {
                self.readings.len() < self.cap && self.budget.allows(Claim::Shadow)
            }
        };
        if !has_room {
            return Err(BodyProblem::Overloaded);
        }
        let deadline = self.deadlines.insert(now + timeout, stream);
        let expectation = expects_continue(request)
            .then(|| self.expectations.insert(now + timeout.min(EXPECTATION_TIMEOUT), stream));
        let buffer = self.budget.buffer(0);
        let reading = Reading { scan, deadline, expectation, need, is_awaited: false, buffer };
        self.readings.insert(stream, reading.into());
        Ok(())
    }

    /// The oldest go, or clients that send nothing could keep out all that are quick.
    fn make_room(&mut self, most: usize) -> bool {
        let has_room = |it: &Self| it.readings.len() <= most && it.budget.allows(Claim::SmallBody);
        // What a stream holds beside its body is freed only in the next run.
        if let Some(&oldest) = self.deadlines.first().filter(|_| !has_room(self)) {
            self.fail(oldest, BodyProblem::Overloaded);
            return true;
        }
        has_room(self)
    }

    /// Once the values from Redis are in, says which kind of policy really needs the body. For an
    /// enforced one, the stream then waits.
    pub fn confirm(&mut self, stream: StreamId, need: BodyNeed) {
        if let Some(reading) = self.readings.get_mut(&stream) {
            reading.need = need;
            reading.is_awaited = reading.is_held();
            reading.measure();
        }
    }

    pub fn is_reading(&self, stream: StreamId) -> bool {
        self.readings.contains_key(&stream)
    }

    /// Why a body is read, if its request must wait for it.
    pub fn held_for(&self, stream: StreamId) -> Option<BodyNeed> {
        self.readings.get(&stream).filter(|it| it.is_held()).map(|it| it.need)
    }

    pub fn on_chunk(&mut self, stream: StreamId, chunk: &[u8]) {
        let Some(reading) = self.readings.get_mut(&stream) else { return };
        let fed = reading.scan.feed(chunk);
        reading.measure();
        let fits = match reading.need.enforcement {
            Enforcement::Shadow => self.budget.allows(Claim::Shadow),
            _ if reading.buffer.is_large() => reading.buffer.fits(),
            _ => reading.buffer.fits() || self.make_room(self.cap),
        };
        if let Some(problem) = fed.err().or((!fits).then_some(BodyProblem::Overloaded)) {
            self.fail(stream, problem);
        }
    }

    pub fn on_end(&mut self, stream: StreamId) {
        if let Some(reading) = self.remove(stream) {
            let Reading { scan, is_awaited, buffer, .. } = *reading;
            self.finished.push_back(Finished { stream, values: scan.finish(), is_awaited, buffer });
        }
    }

    fn fail(&mut self, stream: StreamId, problem: BodyProblem) {
        if let Some(Reading { is_awaited, .. }) = self.remove(stream).as_deref() {
            let (values, buffer) = (problem.into(), self.budget.buffer(0));
            self.finished.push_back(Finished { stream, values, is_awaited: *is_awaited, buffer });
        }
    }

    pub fn forget(&mut self, stream: StreamId) {
        self.remove(stream);
    }

    fn remove(&mut self, stream: StreamId) -> Option<Box<Reading>> {
        let reading = self.readings.remove(&stream)?;
        self.deadlines.remove(reading.deadline);
        reading.expectation.into_iter().for_each(|key| self.expectations.remove(key));
        Some(reading)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.deadlines.next_due().into_iter().chain(self.expectations.next_due()).min()
    }

    pub fn on_timer(&mut self, now: Instant) {
        while let Some(stream) = self.expectations.pop_due(now) {
            // A request that is not held has reached the upstream, which answers it.
            if self.readings.get(&stream).is_some_and(|it| it.is_held() && it.scan.size() == 0) {
                self.fail(stream, BodyProblem::Withheld);
            }
        }
        while let Some(stream) = self.deadlines.pop_due(now) {
            self.fail(stream, BodyProblem::TooSlow);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.readings.len()
    }
}
