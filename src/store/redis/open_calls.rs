//! The calls that have no reply yet, and which of them are late.

use std::collections::VecDeque;

use slab::Slab;

use super::command::Command;
use super::listening::ListeningClock;
use super::nodes::Node;
use crate::id::CallId;
use crate::invariant::Required;
use crate::store::grant::Priority;
use crate::time::{Instant, Millis};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId {
    pub priority: Priority,
    pub node: Node,
}

/// The commands of one call.
pub struct Batch {
    /// Unset for a breaker's probe, the topology, a heartbeat or a reconnection.
    pub lane: Option<LaneId>,
    pub commands: Vec<Command>,
    /// Whether the script goes as its text, and not as its SHA-1.
    pub with_source: bool,
    /// Unset once the script has found it past its deadline.
    pub has_deadline: bool,
}

impl Batch {
    pub fn new(lane: Option<LaneId>, commands: Vec<Command>) -> Self {
        Self { lane, commands, with_source: false, has_deadline: true }
    }

    pub fn priority(&self) -> Priority {
        self.lane.as_ref().map_or(Priority::Normal, |lane| lane.priority)
    }

    pub fn work(&self) -> usize {
        self.commands.iter().map(Command::work).sum()
    }
}

pub struct OpenCall {
    pub batch: Batch,
    /// When the oldest call was sent that was still in time when this one was. Envoy's timer for a
    /// connection runs from then, and fails all that is on it.
    pub waiting_since: Instant,
    /// Redis has had all of `redis.timeout`. The call stays open, so that its charges can be settled.
    pub is_late: bool,
}

/// A call that is not late.
struct Timely {
    id: CallId,
    sent: Instant,
    /// The clock's reading at which it will be.
    due: Millis,
}

pub struct OpenCalls {
    timeout: Millis,
    clock: ListeningClock,
    calls: Slab<OpenCall>,
    /// Oldest first.
    timely: VecDeque<Timely>,
}

impl OpenCalls {
    pub fn new(timeout: Millis) -> Self {
        let clock = ListeningClock::new(timeout);
        Self { timeout, clock, calls: Slab::new(), timely: VecDeque::new() }
    }

    pub fn open(&mut self, batch: Batch, now: Instant) -> CallId {
        if self.timely.is_empty() {
            self.clock.tick(now);
        }
        let waiting_since = self.timely.front().map_or(now, |oldest| oldest.sent);
        let id = CallId(self.calls.insert(OpenCall { batch, waiting_since, is_late: false }));
        self.timely.push_back(Timely { id, sent: now, due: self.clock.read(now) + self.timeout });
        id
    }

    pub fn close(&mut self, id: CallId) -> Option<OpenCall> {
        self.timely.retain(|timely| timely.id != id);
        self.calls.try_remove(id.0).required("a reply has a call")
    }

    pub fn are_all_late(&self) -> bool {
        self.timely.is_empty()
    }

    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.calls.iter().map(|(_, call)| &call.batch)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timely.front().map(|oldest| self.clock.next_tick(oldest.due))
    }

    /// Only for when the timer has fired. Envoy reads its sockets before it fires timers, so a reply
    /// that is already there still counts. Each call is returned once.
    pub fn next_late(&mut self, now: Instant) -> Option<&Batch> {
        self.clock.tick(now);
        let Timely { id, .. } = self.timely.pop_front_if(|it| it.due <= self.clock.read(now))?;
        let call = self.calls.get_mut(id.0).required("a timely call is open")?;
        call.is_late = true;
        Some(&call.batch)
    }
}
