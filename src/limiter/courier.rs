//! Turns waiting work into calls to the bridge, and their replies into results.

use std::collections::VecDeque;
use std::rc::Rc;

use slab::Slab;

use super::breakers::{Breakers, Node};
use super::job::{Ask, Job};
use super::outbox::Outbox;
use super::pacer::Pacer;
use crate::algorithm::{Millis, Reading};
use crate::config::{Config, Mode};
use crate::policy::Lookup;
use crate::redis::resp::{self, Reply};
use crate::redis::{Cause, Failure, Readings, Script, SlotMap};

/// Each call takes a connection to the bridge, and Envoy allows 1,024 for all workers by default.
const MAX_CALLS: usize = 64;
/// The slot map is read again this long after it was last asked for, or sooner after a failure.
const SLOTS_LIFE: Millis = 30_000;
const SLOTS_LIFE_AFTER_FAILURE: Millis = 250;

pub type CallId = usize;

/// An HTTP call for the host to make.
pub struct Call {
    pub id: CallId,
    pub body: Vec<u8>,
    pub commands: usize,
    /// How many requests the call decides.
    pub requests: usize,
}

pub enum Delivery {
    Decided(Ask, Result<Vec<Reading>, Cause>),
    /// The value is empty for a miss.
    LookedUp(Lookup, Option<Vec<u8>>),
}

struct Batch {
    jobs: Vec<Job>,
    with_source: bool,
}

pub struct Courier {
    config: Rc<Config>,
    mode: Mode,
    script: Script,
    pub outbox: Outbox,
    pub breakers: Breakers,
    pacer: Pacer,
    /// Jobs that got NOSCRIPT, and so did not run. Nothing else is ever sent twice.
    resends: VecDeque<Vec<Job>>,
    in_flight: Slab<Batch>,
    slots_asked: Millis,
    slots_life: Millis,
    pub deliveries: Vec<Delivery>,
    pub failures: Vec<Failure>,
}

impl Courier {
    pub fn new(config: Rc<Config>, mode: Mode, timeout: Millis) -> Self {
        Self {
            config,
            mode,
            script: Script::default(),
            outbox: Outbox::new(mode != Mode::Standalone),
            breakers: Breakers::new(mode),
            pacer: Pacer::new(timeout),
            resends: VecDeque::new(),
            in_flight: Slab::new(),
            slots_asked: 0,
            slots_life: 0,
            deliveries: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn has_room_for_shadows(&self) -> bool {
        self.in_flight.len() < MAX_CALLS / 4
    }

    pub fn has_calls(&self) -> bool {
        let has_batch =
            !self.outbox.is_empty(self.has_room_for_shadows()) && self.paused_until().is_none();
        !self.resends.is_empty() || (has_batch && self.in_flight.len() < MAX_CALLS)
    }

    fn paused_until(&self) -> Option<Millis> {
        self.pacer.holds(self.outbox.waiting_requests())
    }

    /// When there is next a call to make, even if nothing else happens.
    pub fn next_timer(&self) -> Option<Millis> {
        self.paused_until().into_iter().chain(self.breakers.next_probe_time()).min()
    }

    /// Whether stopping now would lose nothing but a probe.
    pub fn is_idle(&self) -> bool {
        let is_upkeep = |job: &Job| matches!(job, Job::Probe { .. } | Job::Slots { .. });
        let mut jobs = self.in_flight.iter().flat_map(|(_, batch)| &batch.jobs);
        self.outbox.is_empty(true) && self.resends.is_empty() && jobs.all(is_upkeep)
    }

    pub fn next_call(&mut self, now: Millis) -> Option<Call> {
        while let Some(ask) = self.outbox.take_overdue(now) {
            self.deliveries.push(Delivery::Decided(ask, Err(Cause::Timeout)));
        }
        self.pacer.on_timer(now);
        let with_source = !self.resends.is_empty();
        let jobs = self.resends.pop_front().or_else(|| self.next_jobs(now))?;
        let requests = jobs.iter().map(Job::requests).sum();
        let mut body = Vec::with_capacity(256 + 64 * requests);
        jobs.iter().for_each(|job| job.write(&mut body, &self.config, &self.script, with_source));
        let commands = jobs.len();
        if jobs.iter().any(Job::is_enforced_decision) {
            self.pacer.on_call(requests, now);
        }
        Some(Call {
            id: self.in_flight.insert(Batch { jobs, with_source }),
            body,
            commands,
            requests,
        })
    }

    fn next_jobs(&mut self, now: Millis) -> Option<Vec<Job>> {
        if let Some((node, key)) = self.breakers.take_probe(now) {
            return Some(vec![Job::Probe { node, key }]);
        }
        let is_in_use = self.has_calls() || self.breakers.is_any_open();
        if self.mode == Mode::Cluster && is_in_use && now >= self.slots_asked + self.slots_life {
            (self.slots_asked, self.slots_life) = (now, SLOTS_LIFE);
            // Another key each time, so that a live node is reached before long.
            return Some(vec![Job::Slots {
                key: format!("{}{{{now}}}", self.config.key_prefix()),
            }]);
        }
        self.has_calls().then(|| self.outbox.take_batch(self.has_room_for_shadows()))
    }

    pub fn on_reply(&mut self, call: CallId, body: Result<&[u8], Failure>, now: Millis) {
        let Some(Batch { jobs, with_source }) = self.in_flight.try_remove(call) else { return };
        if self.in_flight.is_empty() {
            self.pacer.on_reply();
        }
        let mut rest = body.clone().unwrap_or_default();
        let mut next_reply = |_| {
            body.clone()?;
            let reply;
            (reply, rest) = resp::parse(rest).map_err(|_| Failure::unexpected_reply())?;
            match reply {
                Reply::Error(text) => Err(Failure::of_error(text, self.mode)),
                reply => Ok(reply),
            }
        };
        let replies: Vec<_> = jobs.iter().map(&mut next_reply).collect();
        self.tell_breakers(&jobs, &replies, body.is_ok(), now);

        let mut resend = Vec::new();
        for (job, reply) in jobs.into_iter().zip(replies) {
            match reply {
                Err(Failure { cause: Cause::NoScript, .. }) if !with_source => resend.push(job),
                reply => self.deliver(job, reply),
            }
        }
        if !resend.is_empty() {
            self.resends.push_back(resend);
        }
    }

    fn tell_breakers(
        &mut self,
        jobs: &[Job],
        replies: &[Result<Reply, Failure>],
        answered: bool,
        now: Millis,
    ) {
        let mut decisions = Vec::new();
        for (job, reply) in jobs.iter().zip(replies) {
            let failed = reply.as_ref().is_err_and(|failure| failure.cause.is_slow());
            if failed {
                self.slots_life = SLOTS_LIFE_AFTER_FAILURE;
            }
            match job {
                // One dead shard must not keep the breaker of the whole open.
                Job::Probe { node: Node::Whole, .. }
                    if answered && self.mode != Mode::Standalone =>
                {
                    self.breakers.record_probe(&Node::Whole, false, now);
                }
                Job::Probe { node, .. } => self.breakers.record_probe(node, failed, now),
                _ if job.is_enforced_decision() => decisions.push((job.key(&self.config), failed)),
                _ => {}
            }
        }
        match decisions.first() {
            Some(_) if answered => self.breakers.record_call(&decisions, now),
            Some((key, failed)) => self.breakers.record(Node::Whole, key, *failed, now),
            None => {}
        }
    }

    fn deliver(&mut self, job: Job, reply: Result<Reply, Failure>) {
        let failure = match job {
            Job::Decide(asks) => self.deliver_decisions(asks, reply),
            Job::Lookup(lookup) => {
                let value = match &reply {
                    Ok(Reply::Bytes(value)) if value.len() <= Lookup::MAX_BYTES => {
                        Some(value.to_vec())
                    }
                    Ok(_) | Err(Failure { cause: Cause::WrongType, .. }) => Some(Vec::new()),
                    Err(_) => None,
                };
                self.deliveries.push(Delivery::LookedUp(lookup, value));
                match reply {
                    Ok(Reply::Bytes(value)) if value.len() > Lookup::MAX_BYTES => {
                        Some(Failure::new(
                            Cause::WrongType,
                            "a value for a lookup is longer than 256 bytes",
                        ))
                    }
                    reply => reply.err(),
                }
            }
            Job::Slots { .. } => {
                match reply.as_ref().ok().and_then(SlotMap::new) {
                    Some(slots) => self.breakers.set_slots(slots),
                    None => self.slots_life = SLOTS_LIFE_AFTER_FAILURE,
                }
                None
            }
            Job::Refund(_) | Job::Probe { .. } => reply.err(),
        };
        self.failures.extend(failure);
    }

    fn deliver_decisions(
        &mut self,
        asks: Vec<Ask>,
        reply: Result<Reply, Failure>,
    ) -> Option<Failure> {
        let mut readings =
            reply.and_then(|reply| Readings::new(&reply).ok_or_else(Failure::unexpected_reply));
        for ask in asks {
            let found =
                readings.as_mut().ok().and_then(|readings| readings.next_request(ask.checks()));
            if found.is_none() && readings.is_ok() {
                readings = Err(Failure::unexpected_reply());
            }
            let cause = readings.as_ref().err().map_or(Cause::Unexpected, |failure| failure.cause);
            self.deliveries.push(Delivery::Decided(ask, found.ok_or(cause)));
        }
        readings.err()
    }
}
