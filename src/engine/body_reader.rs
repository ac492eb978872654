//! The request bodies that are being read, and the bounds on their time and room.
//!
//! Envoy keeps a paused request's body in its own buffer, and answers 413 if it does not fit. Only
//! the scan of it is here.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::caps::Caps;
use super::delay_queue::{DelayQueue, Key};
use crate::body::{BodyProblem, BodyValues, Fields, RequestScan};
use crate::config::{Config, Enforcement, digits};
use crate::id::StreamId;
use crate::policy::BodyNeed;
use crate::request::Request;
use crate::time::{Instant, Millis};

/// No body of this size is shed for the room that others take.
const SMALL_BODY: u64 = 32 << 10;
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
}

struct Reading {
    scan: RequestScan,
    deadline: Key,
    /// Set if the client has said that it waits for `100 Continue`.
    expectation: Option<Key>,
    need: BodyNeed,
    is_awaited: bool,
}

impl Reading {
    /// A shadow policy holds no request, so its body takes none of Envoy's room.
    fn is_held(&self) -> bool {
        self.need.enforcement == Enforcement::Enforced
    }

    fn held_bytes(&self) -> u64 {
        if self.is_held() { self.scan.size() } else { 0 }
    }
}

pub struct BodyReader {
    config: Rc<Config>,
    fields: Rc<Fields>,
    caps: Caps,
    readings: FxHashMap<StreamId, Box<Reading>>,
    deadlines: DelayQueue<StreamId>,
    expectations: DelayQueue<StreamId>,
    held_bytes: u64,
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
    pub fn new(config: Rc<Config>, caps: Caps) -> Self {
        Self {
            fields: Fields::of_requests(&config).into(),
            caps: Caps { body_bytes: caps.body_bytes.max(config.body.max_size), ..caps },
            readings: FxHashMap::default(),
            deadlines: DelayQueue::new(),
            expectations: DelayQueue::new(),
            held_bytes: 0,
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
        // The oldest goes, or clients that send nothing could keep out all that are quick.
        if self.readings.len() >= self.caps.bodies {
            let oldest =
                self.deadlines.first().filter(|_| need.enforcement == Enforcement::Enforced);
            self.fail(oldest.copied().ok_or(BodyProblem::Overloaded)?, BodyProblem::Overloaded);
        }
        let deadline = self.deadlines.insert(now + timeout, stream);
        let expectation = expects_continue(request)
            .then(|| self.expectations.insert(now + timeout.min(EXPECTATION_TIMEOUT), stream));
        let reading = Reading { scan, deadline, expectation, need, is_awaited: false };
        self.readings.insert(stream, reading.into());
        Ok(())
    }

    /// Once the values from Redis are in, says which kind of policy really needs the body. For an
    /// enforced one, the stream then waits.
    pub fn confirm(&mut self, stream: StreamId, need: BodyNeed) {
        if let Some(reading) = self.readings.get_mut(&stream) {
            self.held_bytes -= reading.held_bytes();
            reading.need = need;
            reading.is_awaited = reading.is_held();
            self.held_bytes += reading.held_bytes();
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
        self.held_bytes -= reading.held_bytes();
        let fed = reading.scan.feed(chunk);
        self.held_bytes += reading.held_bytes();
        // Small bodies go on, so that large ones cannot keep a login out.
        let is_excess = self.held_bytes > self.caps.body_bytes && reading.held_bytes() > SMALL_BODY;
        if let Some(problem) = fed.err().or(is_excess.then_some(BodyProblem::Overloaded)) {
            self.fail(stream, problem);
        }
    }

    pub fn on_end(&mut self, stream: StreamId) {
        if let Some(reading) = self.remove(stream) {
            let (is_awaited, values) = (reading.is_awaited, reading.scan.finish());
            self.finished.push_back(Finished { stream, values, is_awaited });
        }
    }

    fn fail(&mut self, stream: StreamId, problem: BodyProblem) {
        if let Some(Reading { is_awaited, .. }) = self.remove(stream).as_deref() {
            self.finished.push_back(Finished {
                stream,
                values: problem.into(),
                is_awaited: *is_awaited,
            });
        }
    }

    pub fn forget(&mut self, stream: StreamId) {
        self.remove(stream);
    }

    fn remove(&mut self, stream: StreamId) -> Option<Box<Reading>> {
        let reading = self.readings.remove(&stream)?;
        self.deadlines.remove(reading.deadline);
        reading.expectation.into_iter().for_each(|key| self.expectations.remove(key));
        self.held_bytes -= reading.held_bytes();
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

    /// How many bodies, and how many of their bytes.
    #[cfg(test)]
    pub fn held(&self) -> (usize, u64) {
        (self.readings.len(), self.held_bytes)
    }
}
