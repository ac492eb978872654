//! The request bodies that are being read, and the bounds on their time and room.
//!
//! Envoy keeps a paused request's body in its own buffer, and answers 413 if it does not fit. Only
//! the scan of it is here.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::body::{BodyProblem, BodyValues, Fields, RequestScan};
use crate::budget::{Budget, Buffer, Claim};
use crate::config::{BodyLimits, Config, Enforcement, digits};
use crate::engine::contract::BodyInterest;
use crate::engine::delay_queue::{DelayQueue, Key};
use crate::id::StreamId;
use crate::policy::BodyNeed;
use crate::request::Request;
use crate::time::{Instant, Millis};

/// How long a client that expects `100 Continue` has to send its body without it. curl does so
/// after one second.
const EXPECTATION_TIMEOUT: Millis = Millis::seconds(5);

/// The result for one stream.
pub struct ReadBody {
    pub stream: StreamId,
    pub values: BodyValues,
    /// Whether the stream has nothing else to wait for.
    pub is_awaited: bool,
    /// The host holds the body until the request goes on.
    pub buffer: Buffer,
}

struct Upload {
    scan: RequestScan,
    deadline: Key,
    /// Set if the client has said that it waits for `100 Continue`.
    expectation: Option<Key>,
    need: BodyNeed,
    is_awaited: bool,
    buffer: Buffer,
}

impl Upload {
    /// A shadow policy holds no request, so its body takes none of Envoy's room.
    fn is_held(&self) -> bool {
        self.need.enforcement == Enforcement::Enforced
    }

    fn measure(&mut self) {
        self.buffer.resize(if self.is_held() { self.scan.size() } else { 0 });
    }
}

pub struct Bodies {
    limits: BodyLimits,
    fields: Rc<Fields>,
    cap: usize,
    budget: Budget,
    uploads: FxHashMap<StreamId, Box<Upload>>,
    deadlines: DelayQueue<StreamId>,
    expectations: DelayQueue<StreamId>,
    pub finished: VecDeque<ReadBody>,
}

pub fn content_length(request: &dyn Request) -> Option<u64> {
    digits(&request.header("content-length")?)
}

/// What follows the headers of a WebSocket or a tunnel is no body, and comes only after a response.
pub fn is_tunnel(request: &dyn Request) -> bool {
    match request.header(":method").as_deref() {
        Some(b"GET") => request.header("upgrade").is_some() && content_length(request) <= Some(0),
        method => method == Some(b"CONNECT"),
    }
}

/// A filter sees this only under Envoy's `proxy_100_continue`. Otherwise Envoy has answered it.
fn expects_continue(request: &dyn Request) -> bool {
    request.header("expect").is_some_and(|it| it.eq_ignore_ascii_case(b"100-continue"))
}

impl Bodies {
    pub fn new(config: &Config, cap: usize, budget: Budget) -> Self {
        budget.allow_body(config.body.max_size);
        Self {
            fields: Fields::of_requests(config).into(),
            cap,
            budget,
            uploads: FxHashMap::default(),
            deadlines: DelayQueue::new(),
            expectations: DelayQueue::new(),
            finished: VecDeque::new(),
            limits: config.body,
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
        let BodyLimits { max_size, timeout } = self.limits;
        let scan = RequestScan::new(self.fields.clone(), max_size, &|name| {
            // Reading all lines costs more, and most of these headers are absent.
            request.header(name).map(|_| request.header_lines(name).exact).unwrap_or_default()
        })?;
        let has_room = match need.enforcement {
            Enforcement::Enforced => self.make_room(self.cap - 1),
            Enforcement::Shadow => {
                self.uploads.len() < self.cap && self.budget.allows(Claim::Shadow)
            }
        };
        if !has_room {
            return Err(BodyProblem::Overloaded);
        }
        let deadline = self.deadlines.insert(now + timeout, stream);
        let expectation = expects_continue(request)
            .then(|| self.expectations.insert(now + timeout.min(EXPECTATION_TIMEOUT), stream));
        let buffer = self.budget.buffer(0);
        let upload = Upload { scan, deadline, expectation, need, is_awaited: false, buffer };
        self.uploads.insert(stream, upload.into());
        Ok(())
    }

    /// Drops the oldest body if there are more than `most`, or the budget is spent. Refusing the newest
    /// would let clients that send nothing keep out all that are quick.
    fn make_room(&mut self, most: usize) -> bool {
        let has_room =
            |this: &Self| this.uploads.len() <= most && this.budget.allows(Claim::SmallBody);
        // What a stream holds beside its body is freed only in the next run.
        if let Some(&oldest) = self.deadlines.first().filter(|_| !has_room(self)) {
            self.fail(oldest, BodyProblem::Overloaded);
            return true;
        }
        has_room(self)
    }

    /// Once the values from Redis are in, says which kind of policy really needs the body, if any does.
    /// For an enforced one, the stream then waits.
    pub fn confirm(&mut self, stream: StreamId, need: Option<BodyNeed>) {
        match (self.uploads.get_mut(&stream), need) {
            (Some(upload), Some(need)) => {
                upload.need = need;
                upload.is_awaited = upload.is_held();
                upload.measure();
            }
            _ => self.remove(stream),
        }
    }

    /// Why a body is read, if its request must wait for it and the host has buffered some.
    pub fn buffered_for(&self, stream: StreamId) -> Option<BodyNeed> {
        self.uploads.get(&stream).filter(|it| it.is_held() && it.scan.size() > 0).map(|it| it.need)
    }

    pub fn on_chunk(&mut self, stream: StreamId, chunk: &[u8], is_last: bool) -> BodyInterest {
        if !chunk.is_empty() {
            self.feed(stream, chunk);
        }
        if is_last && let Some(upload) = self.take(stream) {
            let Upload { scan, is_awaited, buffer, .. } = *upload;
            self.finished.push_back(ReadBody { stream, values: scan.finish(), is_awaited, buffer });
        }
        match self.uploads.get(&stream) {
            Some(upload) if upload.is_held() => BodyInterest::Hold,
            Some(_) => BodyInterest::Watch,
            None => BodyInterest::None,
        }
    }

    fn feed(&mut self, stream: StreamId, chunk: &[u8]) {
        let Some(upload) = self.uploads.get_mut(&stream) else { return };
        let fed = upload.scan.feed(chunk);
        upload.measure();
        let fits = match upload.need.enforcement {
            Enforcement::Shadow => self.budget.allows(Claim::Shadow),
            _ if upload.buffer.is_large() => upload.buffer.fits(),
            _ => upload.buffer.fits() || self.make_room(self.cap),
        };
        if let Some(problem) = fed.err().or((!fits).then_some(BodyProblem::Overloaded)) {
            self.fail(stream, problem);
        }
    }

    fn fail(&mut self, stream: StreamId, problem: BodyProblem) {
        if let Some(Upload { is_awaited, .. }) = self.take(stream).as_deref() {
            let (values, buffer) = (problem.into(), self.budget.buffer(0));
            self.finished.push_back(ReadBody { stream, values, is_awaited: *is_awaited, buffer });
        }
    }

    pub fn remove(&mut self, stream: StreamId) {
        self.take(stream);
    }

    fn take(&mut self, stream: StreamId) -> Option<Box<Upload>> {
        let upload = self.uploads.remove(&stream)?;
        self.deadlines.remove(upload.deadline);
        upload.expectation.into_iter().for_each(|key| self.expectations.remove(key));
        Some(upload)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.deadlines.next_due().into_iter().chain(self.expectations.next_due()).min()
    }

    pub fn on_timer(&mut self, now: Instant) {
        while let Some(stream) = self.expectations.pop_due(now) {
            // A request that is not held has reached the upstream, which answers it.
            if self.uploads.get(&stream).is_some_and(|it| it.is_held() && it.scan.size() == 0) {
                self.fail(stream, BodyProblem::Withheld);
            }
        }
        while let Some(stream) = self.deadlines.pop_due(now) {
            self.fail(stream, BodyProblem::TooSlow);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.uploads.len()
    }
}
