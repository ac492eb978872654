//! What a stream knows of its request beyond the headers.

use super::bodies::{ReadBody, content_length};
use super::lookups::LookedUp;
use crate::body::BodyValues;
use crate::budget::{Budget, Buffer};
use crate::config::{Config, RuleId};
use crate::engine::contract::RequestBody;
use crate::request::{Attributes, Request};
use crate::telemetry::{Values, describe_client};
use crate::verdict::Verdict;

/// Envoy's default limit on what it buffers for a connection.
const USUAL_BUFFER: u64 = 1 << 20;

pub(super) enum Body {
    /// The policies have yet to say whether they need it.
    Announced(RequestBody),
    /// There is none, or no policy needs it.
    Unused,
    Arriving,
    Read(Box<BodyValues>),
}

pub struct Inputs {
    /// Set once it has all that it will get of the values that it needs from Redis.
    pub(super) lookups: Option<Box<LookedUp>>,
    pub(super) body: Body,
    /// The rules that counted the request before an internal redirect, and must not do so again.
    pub(super) counted: Vec<RuleId>,
    /// What the host holds of the body while the request is paused.
    buffer: Option<Buffer>,
    /// What it would hold of a body that no policy reads, if a leaky bucket delays the request.
    unread_bytes: u64,
    /// Under `access_log`, until the stream is logged or has ended.
    pub logged: Option<Box<Values>>,
}

impl Inputs {
    pub fn new(body: RequestBody, counted: Vec<RuleId>) -> Self {
        let body = if body == RequestBody::Absent { Body::Unused } else { Body::Announced(body) };
        Self { lookups: None, body, counted, buffer: None, unread_bytes: 0, logged: None }
    }

    pub fn counted(&self) -> &[RuleId] {
        &self.counted
    }

    pub fn set_lookups(&mut self, values: LookedUp) {
        self.lookups = Some(values.into());
    }

    pub fn set_body(&mut self, ReadBody { values, buffer, .. }: ReadBody, is_paused: bool) {
        (self.body, self.buffer) = (Body::Read(values.into()), is_paused.then_some(buffer));
    }

    /// A guess at the prompt's tokens, if the body was read.
    pub fn prompt(&self) -> Option<u64> {
        if let Body::Read(values) = &self.body { values.prompt } else { None }
    }

    pub(super) fn give_body(&self, attributes: &mut Attributes) {
        match &self.body {
            Body::Unused | Body::Announced(_) => attributes.forget_body(),
            Body::Arriving => attributes.give_body(None),
            Body::Read(values) => attributes.give_body(Some(values)),
        }
    }

    /// The request's attributes, with the values from its body and from Redis.
    pub fn attributes<'a>(&self, request: &'a dyn Request, config: &'a Config) -> Attributes<'a> {
        let mut attributes = Attributes::new(config, request);
        self.give_body(&mut attributes);
        self.lookups.iter().for_each(|values| values.give(&mut attributes));
        attributes
    }

    /// Who the client is. Reads the request again, so that the many refusals that are not logged
    /// cost nothing.
    pub fn describe(&self, request: &dyn Request, verdict: &Verdict, config: &Config) -> String {
        describe_client(&self.attributes(request, config), &verdict.rules().collect::<Vec<_>>())
    }

    /// While a request is delayed, Envoy takes in a body that nobody reads too, until its buffer is full.
    pub(super) fn note_unread_body(&mut self, request: &dyn Request, config: &Config) {
        if self.buffer.is_none() {
            let most =
                if config.reads_bodies() { config.body.max_size } else { 0 }.max(USUAL_BUFFER);
            self.unread_bytes = content_length(request).unwrap_or(0).min(most);
        }
    }

    /// For a request that is to be delayed. Returns whether the budget has room for its body.
    pub fn hold_body(&mut self, budget: &Budget) -> bool {
        if self.unread_bytes > 0 {
            self.buffer = Some(budget.buffer(self.unread_bytes));
        }
        self.buffer.iter().all(Buffer::fits)
    }

    /// For a request that is paused no longer, or is about to be answered.
    pub fn release_body(&mut self) {
        self.buffer = None;
    }
}
