//! Turns queries, refunds and lookups into calls to the bridge, and the replies into results.

use std::collections::VecDeque;
use std::task::Poll;

use slab::Slab;

use super::breakers::{Breakers, Node};
use super::command::Command;
use super::failure::{Cause, Failure};
use super::outbox::Outbox;
use super::pacer::Pacer;
use super::resp::{self, Reply};
use super::script::Script;
use super::slots::SlotMap;
use super::wire::ScriptReply;
use crate::config::{Mode, Redis};
use crate::id::CallId;
use crate::invariant::Required;
use crate::policy::Lookup;
use crate::store::contract::{Grouping, Query, QueryResult, Store, StoreError};
use crate::store::grant::{Charge, Grant, Issuer, Priority};
use crate::time::{Instant, Millis, Now};

/// Each call takes a connection to the bridge, and Envoy allows 1,024 for all workers by default.
const MAX_CALLS: usize = 64;
/// The slot map is read again this long after it was last asked for, or sooner after a failure.
const SLOTS_LIFE: Millis = Millis::seconds(30);
const SLOTS_LIFE_AFTER_FAILURE: Millis = Millis(250);

/// An HTTP call for the host to make.
#[derive(Debug)]
pub struct Call {
    pub id: CallId,
    /// Redis commands.
    pub body: Vec<u8>,
    pub commands: usize,
    pub queries: usize,
    pub timeout: Millis,
}

struct Batch {
    commands: Vec<Command>,
    with_source: bool,
}

/// A Redis client without I/O. Work goes in through [`Store`] and [`RedisClient::look_up`], calls
/// come out of [`RedisClient::next_call`], and their replies go into [`RedisClient::on_reply`].
/// After either of those two, there may be results, values and failures to take.
pub struct RedisClient {
    mode: Mode,
    key_prefix: String,
    timeout: Millis,
    script: Script,
    outbox: Outbox,
    breakers: Breakers,
    pacer: Pacer,
    /// Commands that got NOSCRIPT, and so did not run. What may have run is never sent again.
    resends: VecDeque<Vec<Command>>,
    in_flight: Slab<Batch>,
    slots_asked: Instant,
    slots_life: Millis,
    results: VecDeque<(Query, QueryResult)>,
    values: Vec<(Lookup, Option<Vec<u8>>)>,
    failures: Vec<Failure>,
}

fn grouping_of(mode: Mode) -> Grouping {
    if mode == Mode::Standalone { Grouping::All } else { Grouping::ByHashTag }
}

impl RedisClient {
    pub fn new(settings: &Redis) -> Self {
        Self {
            mode: settings.mode,
            key_prefix: settings.key_prefix.clone(),
            timeout: settings.timeout,
            script: Script::default(),
            outbox: Outbox::new(grouping_of(settings.mode)),
            breakers: Breakers::new(settings.mode),
            pacer: Pacer::new(settings.timeout),
            resends: VecDeque::new(),
            in_flight: Slab::new(),
            slots_asked: Instant::default(),
            slots_life: Millis::ZERO,
            results: VecDeque::new(),
            values: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn timeout(&self) -> Millis {
        self.timeout
    }

    /// Whether new work of this priority would be sent. Most calls are kept for normal work.
    pub fn serves(&self, priority: Priority) -> bool {
        priority == Priority::Normal || self.in_flight.len() < MAX_CALLS / 4
    }

    fn lowest_served(&self) -> Priority {
        if self.serves(Priority::Low) { Priority::Low } else { Priority::Normal }
    }

    /// Whether the lookup will be made. If so, [`RedisClient::take_values`] gives its result.
    pub fn look_up(&mut self, lookup: &Lookup) -> bool {
        !self.breakers.blocks(&lookup.key) && self.outbox.push_lookup(lookup)
    }

    /// A value is empty if the key or field has none, and missing if Redis failed.
    pub fn take_values(&mut self) -> Vec<(Lookup, Option<Vec<u8>>)> {
        std::mem::take(&mut self.values)
    }

    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.failures)
    }

    pub fn has_open_breaker(&self) -> bool {
        self.breakers.is_any_open()
    }

    pub fn has_calls(&self) -> bool {
        let has_batch = self.outbox.has_work(self.lowest_served()) && self.paused_until().is_none();
        !self.resends.is_empty() || (has_batch && self.in_flight.len() < MAX_CALLS)
    }

    fn paused_until(&self) -> Option<Instant> {
        self.pacer.holds(self.outbox.normal_queries())
    }

    /// When there is next a call to make, even if nothing else happens.
    pub fn next_timer(&self) -> Option<Instant> {
        self.paused_until().into_iter().chain(self.breakers.next_probe_time()).min()
    }

    /// Whether stopping now would lose nothing but a probe or a slot map.
    pub fn is_idle(&self) -> bool {
        let is_upkeep = |it: &Command| matches!(it, Command::Probe { .. } | Command::Slots { .. });
        let mut sent = self.in_flight.iter().flat_map(|(_, batch)| &batch.commands);
        !self.outbox.has_work(Priority::Low) && self.resends.is_empty() && sent.all(is_upkeep)
    }

    pub fn next_call(&mut self, now: Instant) -> Option<Call> {
        while let Some(query) = self.outbox.take_overdue(now) {
            self.results.push_back((query, Err(StoreError::Unavailable)));
        }
        self.pacer.on_timer(now);
        let with_source = !self.resends.is_empty();
        let commands = self.resends.pop_front().or_else(|| self.next_commands(now))?;
        let queries = commands.iter().map(|command| command.queries().len()).sum();
        let mut body = Vec::with_capacity(256 + 64 * queries);
        commands.iter().for_each(|command| command.write(&mut body, &self.script, with_source));
        if commands.iter().any(Command::decides_normal_queries) {
            self.pacer.on_call(queries, now);
        }
        let count = commands.len();
        let id = CallId(self.in_flight.insert(Batch { commands, with_source }));
        Some(Call { id, body, commands: count, queries, timeout: self.timeout })
    }

    fn next_commands(&mut self, now: Instant) -> Option<Vec<Command>> {
        if let Some((node, key)) = self.breakers.take_probe(now) {
            return Some(vec![Command::Probe { node, key }]);
        }
        let is_in_use = self.has_calls() || self.breakers.is_any_open();
        if self.mode == Mode::Cluster && is_in_use && now >= self.slots_asked + self.slots_life {
            (self.slots_asked, self.slots_life) = (now, SLOTS_LIFE);
            // The key picks the node that answers. Another each time reaches a live one before long.
            return Some(vec![Command::Slots { key: format!("{}{{{}}}", self.key_prefix, now.0) }]);
        }
        self.has_calls().then(|| self.outbox.take_batch(self.lowest_served()))
    }

    /// Every call gets exactly one of these.
    pub fn on_reply(&mut self, call: CallId, body: Result<&[u8], &Failure>, now: Instant) {
        let batch = self.in_flight.try_remove(call.0).required("a reply has a call");
        let Some(Batch { commands, with_source }) = batch else { return };
        if self.in_flight.is_empty() {
            self.pacer.on_reply();
        }
        let mut rest = body;
        let mut next_reply = |_| {
            let unread = rest.map_err(Failure::clone)?;
            let (reply, after) = resp::parse(unread).map_err(|_| Failure::unexpected_reply())?;
            rest = Ok(after);
            match reply {
                Reply::Error(text) => Err(Failure::of_error(text, self.mode)),
                reply => Ok(reply),
            }
        };
        let replies: Vec<_> = commands.iter().map(&mut next_reply).collect();
        self.tell_breakers(&commands, &replies, body.is_ok(), now);

        let mut resend = Vec::new();
        for (command, reply) in commands.into_iter().zip(replies) {
            match reply {
                Err(Failure { cause: Cause::NoScript, .. }) if !with_source => resend.push(command),
                reply => self.complete(command, reply),
            }
        }
        if !resend.is_empty() {
            self.resends.push_back(resend);
        }
    }

    /// `answered` says that the bridge gave a reply for each command, even if those are errors.
    fn tell_breakers(
        &mut self,
        commands: &[Command],
        replies: &[Result<Reply, Failure>],
        answered: bool,
        now: Instant,
    ) {
        let mut decisions = Vec::new();
        for (command, reply) in commands.iter().zip(replies) {
            let failed = reply.as_ref().is_err_and(|failure| failure.cause.is_slow());
            if failed {
                self.slots_life = SLOTS_LIFE_AFTER_FAILURE;
            }
            match command {
                // The probe's key may be on a dead shard, which has a breaker of its own. Any
                // answer shows that the way to the others works.
                Command::Probe { node: Node::Whole, .. }
                    if answered && self.mode != Mode::Standalone =>
                {
                    self.breakers.record_probe(&Node::Whole, false, now);
                }
                Command::Probe { node, .. } => self.breakers.record_probe(node, failed, now),
                _ if command.decides_normal_queries() => decisions.push((command.key(), failed)),
                _ => {}
            }
        }
        match decisions.first() {
            Some(_) if answered => self.breakers.record_call(&decisions, now),
            Some((key, failed)) => self.breakers.record(Node::Whole, key, *failed, now),
            None => {}
        }
    }

    fn complete(&mut self, command: Command, reply: Result<Reply, Failure>) {
        let failure = match command {
            Command::Decide(queries) => self.complete_queries(queries, reply),
            Command::Lookup(lookup) => self.complete_lookup(lookup, reply),
            Command::Slots { .. } => {
                match reply.as_ref().ok().and_then(SlotMap::new) {
                    Some(slots) => self.breakers.set_slots(slots),
                    None => self.slots_life = SLOTS_LIFE_AFTER_FAILURE,
                }
                None
            }
            Command::Refund(_) | Command::Probe { .. } => reply.err(),
        };
        self.failures.extend(failure);
    }

    fn complete_queries(
        &mut self,
        queries: Vec<Query>,
        reply: Result<Reply, Failure>,
    ) -> Option<Failure> {
        let mut reply =
            reply.and_then(|it| ScriptReply::new(&it).ok_or_else(Failure::unexpected_reply));
        for query in queries {
            let found = reply.as_mut().ok().and_then(|reply| reply.next_request(query.checks()));
            let result = match (found, &reply) {
                (Some(found), _) => {
                    Ok(Grant::issue(query.checks(), found, query.priority, Issuer::Redis))
                }
                (None, Err(Failure { cause: Cause::Moving, .. })) => Err(StoreError::TryAgain),
                (None, _) => {
                    reply = reply.and(Err(Failure::unexpected_reply()));
                    Err(StoreError::Unavailable)
                }
            };
            self.results.push_back((query, result));
        }
        reply.err()
    }

    /// A key that holds the wrong thing has no value, and the operator is told.
    fn complete_lookup(
        &mut self,
        lookup: Lookup,
        reply: Result<Reply, Failure>,
    ) -> Option<Failure> {
        let value = reply.and_then(|reply| match reply {
            Reply::Bytes(value) if value.len() > Lookup::MAX_BYTES => {
                Err(Failure::new(Cause::WrongType, "a value for a lookup is longer than 256 bytes"))
            }
            Reply::Bytes(value) => Ok(value.to_vec()),
            _ => Ok(Vec::new()),
        });
        let (value, failure) = match value {
            Ok(value) => (Some(value), None),
            Err(failure) => ((failure.cause == Cause::WrongType).then(Vec::new), Some(failure)),
        };
        self.values.push((lookup, value));
        failure
    }
}

impl Store for RedisClient {
    fn grouping(&self) -> Grouping {
        grouping_of(self.mode)
    }

    fn deadline(&self, arrived: Instant) -> Instant {
        arrived + self.timeout
    }

    fn decide(&mut self, query: Query, _: Now) -> Poll<QueryResult> {
        if query.checks().first().is_some_and(|check| self.breakers.blocks(check.key.as_str())) {
            return Poll::Ready(Err(StoreError::Unavailable));
        }
        self.outbox.push_query(query);
        Poll::Pending
    }

    fn take_result(&mut self) -> Option<(Query, QueryResult)> {
        self.results.pop_front()
    }

    fn refund(&mut self, charge: Charge) {
        if !self.breakers.blocks(charge.check.key.as_str()) {
            self.outbox.push_refund(charge);
        }
    }
}
