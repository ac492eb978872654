//! Turns queries, amendments and lookups into calls to the bridge, and the replies into results.

use std::collections::VecDeque;
use std::task::Poll;

use super::breakers::Breakers;
use super::command::Command;
use super::failure::{Cause, Failure};
use super::lane::Work;
use super::open_calls::{Batch, OpenCall, OpenCalls};
use super::outbox::Outbox;
use super::pacer::Pacer;
use super::resp::{self, Reply};
use super::results::{Fetched, Results, Timing};
use super::script::Script;
use super::slot_reader::SlotReader;
use crate::config::{Mode, Redis};
use crate::id::CallId;
use crate::policy::Lookup;
use crate::store::contract::{Grouping, Intent, Query, QueryResult, Store, StoreError};
use crate::store::grant::{Amendment, Priority};
use crate::time::{Instant, Millis, Now};

/// The pause before a command that found no server is sent again.
const DISCOVERY_PAUSE: Millis = Millis(5);

/// While Redis refuses the password, it is tried again this often.
const RECONNECT_INTERVAL: Millis = Millis::seconds(1);

/// Envoy's timers count from the start of a turn, and so can seem to fire early.
const TIMER_SLACK: Millis = Millis::seconds(1);

/// An HTTP call for the host to make.
#[derive(Debug)]
pub struct Call {
    pub id: CallId,
    /// Redis commands.
    pub body: Vec<u8>,
    pub commands: usize,
    pub queries: usize,
    /// For Envoy. The engine stops waiting much sooner, but wants the reply all the same.
    pub timeout: Millis,
}

/// A Redis client without I/O. Work goes in through [`Store`] and [`RedisClient::look_up`], calls
/// come out of [`RedisClient::next_call`], and their replies go into [`RedisClient::on_reply`].
/// After those two, and after [`RedisClient::on_timer`], there may be results to take.
pub struct RedisClient {
    key_prefix: String,
    timeout: Millis,
    transport_timeout: Millis,
    script: Script,
    outbox: Outbox,
    breakers: Breakers,
    pacer: Pacer,
    slot_reader: SlotReader,
    /// Commands that did not run, and when to send them. What may have run is never sent again.
    resends: VecDeque<(Instant, Batch)>,
    calls: OpenCalls,
    /// Envoy takes requests a moment before it has found the servers. That is no failure of theirs
    /// until this time, which is one timeout after the first call.
    discovery_ends: Option<Instant>,
    reconnected_at: Option<Instant>,
    results: Results,
    is_cut_off: bool,
}

impl RedisClient {
    pub fn new(settings: &Redis) -> Self {
        Self {
            key_prefix: settings.key_prefix.clone(),
            timeout: settings.timeout,
            transport_timeout: settings.transport_timeout(),
            script: Script::default(),
            outbox: Outbox::new(settings.mode, settings.timeout),
            breakers: Breakers::default(),
            pacer: Pacer::new(settings.timeout),
            slot_reader: SlotReader::default(),
            resends: VecDeque::new(),
            calls: OpenCalls::new(settings.timeout),
            discovery_ends: None,
            reconnected_at: None,
            results: Results::default(),
            is_cut_off: false,
        }
    }

    /// From now on, all queries and lookups fail at once.
    pub fn cut_off(&mut self) {
        self.is_cut_off = true;
    }

    fn is_blocked(&self, key: &str, priority: Priority) -> bool {
        self.is_cut_off || self.outbox.is_blocked(key, priority, &self.breakers)
    }

    /// Whether the lookup is taken on. If so, [`RedisClient::take_lookups`] gives its result, and
    /// after [`StoreError::Late`] maybe its value too.
    pub fn look_up(&mut self, lookup: &Lookup, priority: Priority) -> bool {
        let is_taken = !self.is_blocked(&lookup.key, priority);
        if is_taken {
            self.outbox.push(Work::Lookup(lookup.clone()), priority, &mut self.results);
        }
        is_taken
    }

    /// Takes back queries that have not been sent. These get no result.
    pub fn withdraw(&mut self, is_withdrawn: impl Fn(&Query) -> bool) -> Vec<Query> {
        self.outbox.withdraw(is_withdrawn)
    }

    pub fn take_lookups(&mut self) -> Vec<Fetched> {
        std::mem::take(&mut self.results.lookups)
    }

    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.results.failures)
    }

    /// How many more charges may stay in Redis because their reply or their refund is lost.
    pub fn take_unsettled(&mut self) -> u64 {
        std::mem::take(&mut self.results.unsettled)
    }

    /// How many more extra charges may not have been made.
    pub fn take_lost_extras(&mut self) -> u64 {
        std::mem::take(&mut self.results.debts.lost)
    }

    pub fn has_open_breaker(&self) -> bool {
        self.breakers.is_any_open()
    }

    /// Whether there is something to do that waits for no event.
    pub fn has_work(&self) -> bool {
        let Results { lookups, unsettled, debts, .. } = &self.results;
        !lookups.is_empty() || *unsettled > 0 || debts.has_work() || self.has_batch()
    }

    fn has_batch(&self) -> bool {
        self.outbox.has_batch(&self.breakers) && self.paused_until().is_none()
    }

    fn paused_until(&self) -> Option<Instant> {
        self.pacer.holds(self.outbox.normal_queries())
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let resend = self.resends.front().map(|(time, _)| *time);
        let (probe, debts) = (self.breakers.next_probe_time(), self.results.debts.next_timer());
        [self.calls.next_timer(), self.paused_until(), probe, resend, debts]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether stopping now would lose nothing that a request has asked for.
    pub fn is_idle(&self) -> bool {
        let mut batches = self.calls.batches().chain(self.resends.iter().map(|(_, batch)| batch));
        self.outbox.is_empty()
            && self.results.debts.is_empty()
            && batches.all(|batch| batch.lane.is_none())
    }

    pub fn next_call(&mut self, now: Instant) -> Option<Call> {
        self.results.debts.take_due(now).into_iter().for_each(|extra| self.amend(extra));
        self.outbox.fail_blocked(&self.breakers, &mut self.results, now);
        self.pacer.on_timer(now);
        let mut batch = self.next_batch(now)?;
        batch.commands.iter_mut().for_each(|command| command.on_send(now));
        let queries = batch.commands.iter().map(|command| command.queries().len()).sum();
        let mut body = Vec::with_capacity(256 + 64 * queries);
        batch.commands.iter().for_each(|it| it.write(&mut body, &self.script, batch.with_source));
        if queries > 0 && batch.priority() == Priority::Normal {
            self.pacer.on_call(queries);
        }
        self.discovery_ends.get_or_insert(now + self.timeout);
        let commands = batch.commands.len();
        // On a ring, calls to a frozen node go on until Envoy ejects it, and would soon clog the lane
        // that the other nodes share.
        let patience =
            if self.outbox.is_crowded(&batch) { self.timeout } else { self.transport_timeout };
        Some(Call {
            id: self.calls.open(batch, now),
            body,
            commands,
            queries,
            timeout: patience * 2,
        })
    }

    fn next_batch(&mut self, now: Instant) -> Option<Batch> {
        if let Some((_, batch)) = self.resends.pop_front_if(|(time, _)| *time <= now) {
            return Some(batch);
        }
        if let Some((node, key)) = self.breakers.take_probe(now) {
            return Some(Batch::new(None, vec![Command::Probe { node, key }]));
        }
        let has_batch = self.has_batch();
        if self.outbox.nodes.mode == Mode::Cluster
            && (has_batch || self.breakers.is_any_open())
            && let Some(command) = self.slot_reader.take_command(&self.key_prefix, now)
        {
            return Some(Batch::new(None, vec![command]));
        }
        let batch = has_batch.then(|| self.outbox.take_batch(&self.breakers)).flatten();
        match &batch {
            Some(batch) => self.outbox.on_call(batch),
            None => self.pacer.on_last_call(now),
        }
        batch
    }

    /// Finds the calls for which Redis has had all of its time.
    pub fn on_timer(&mut self, now: Instant) {
        while let Some(batch) = self.calls.next_late(now) {
            self.results.on_late(&batch.commands, batch.priority());
            self.slot_reader.on_failure();
            match (&batch.lane, batch.commands.first()) {
                (None, Some(Command::Probe { node, .. })) => {
                    self.breakers.on_failed_probe(node, now)
                }
                // A breaker affects every request, so a shadow's calls open none.
                (Some(lane), Some(command)) if lane.priority == Priority::Normal => {
                    self.breakers.on_late(&lane.node, command.key(), now)
                }
                _ => {}
            }
            self.outbox.on_late(batch, &mut self.results);
        }
    }

    /// Every call gets exactly one of these.
    pub fn on_reply(&mut self, call: CallId, body: Result<&[u8], &Failure>, now: Instant) {
        let Some(OpenCall { batch, waiting_since, is_late }) = self.calls.close(call) else {
            return;
        };
        if self.calls.are_all_late() {
            self.pacer.stop_pausing();
        }
        self.outbox.on_reply(&batch, is_late);
        let replies = split_replies(body, batch.commands.len(), self.outbox.nodes.mode);
        let is_unanswered = replies.iter().any(is_unanswered);
        let is_cut = is_unanswered || body.is_err();
        let timing = match now.since(waiting_since) + TIMER_SLACK {
            _ if is_late => Timing::Late,
            waited if is_cut && waited >= self.transport_timeout => Timing::Stalled,
            _ => Timing::InTime,
        };
        self.tell_breakers(&batch, is_unanswered, timing, now);
        self.reconnect_if_refused(&batch, &replies, now);
        self.complete(batch, replies, timing, now);
    }

    fn reconnect_if_refused(&mut self, batch: &Batch, replies: &[Answer], now: Instant) {
        let is_refused = |reply: &Answer| reply.as_ref().is_err_and(|it| it.cause == Cause::Auth);
        if let Some((command, _)) = batch.commands.iter().zip(replies).find(|it| is_refused(it.1))
            && !matches!(command, Command::Reconnect { .. })
            && self.reconnected_at.is_none_or(|time| now >= time + RECONNECT_INTERVAL)
        {
            self.reconnected_at = Some(now);
            let reconnect = Command::Reconnect { key: command.key().to_owned() };
            self.resends.push_back((now, Batch::new(None, vec![reconnect])));
        }
    }

    fn tell_breakers(&mut self, batch: &Batch, is_unanswered: bool, timing: Timing, now: Instant) {
        if is_unanswered {
            self.slot_reader.on_failure();
        }
        let (node, command) = match (&batch.lane, batch.commands.first()) {
            (None, Some(command @ Command::Probe { node, .. })) => (node, command),
            (Some(lane), Some(command)) if lane.priority == Priority::Normal => {
                (&lane.node, command)
            }
            _ => return,
        };
        match (timing, is_unanswered) {
            (Timing::Late, false) => self.breakers.on_late_answer(node, now),
            (Timing::Late, true) => {}
            (_, false) => self.breakers.on_success(node),
            _ if batch.lane.is_none() => self.breakers.on_failed_probe(node, now),
            (Timing::InTime, true) => self.breakers.on_failure(node, command.key(), now),
            (Timing::Stalled, true) => {}
        }
    }

    fn complete(&mut self, batch: Batch, replies: Vec<Answer>, timing: Timing, now: Instant) {
        let priority = batch.priority();
        let mut resend = Batch { commands: Vec::new(), ..batch };
        let (had_source, mut pause) = (resend.with_source, Millis::ZERO);
        let is_discovering = self.discovery_ends.is_some_and(|end| now < end);
        for (command, reply) in batch.commands.into_iter().zip(replies) {
            let is_wanted = timing != Timing::Late || matches!(command, Command::Amend(_));
            match reply.as_ref().err().map(|failure| failure.cause) {
                Some(Cause::NoScript) if !had_source && is_wanted => resend.with_source = true,
                Some(Cause::NoHost) if is_discovering && is_wanted => pause = DISCOVERY_PAUSE,
                Some(Cause::NoScript) if !had_source => {
                    self.results.drop_unrun(command);
                    continue;
                }
                _ => {
                    self.complete_command(command, reply, priority, timing);
                    continue;
                }
            }
            resend.commands.push(command);
        }
        if !resend.commands.is_empty() {
            self.outbox.on_call(&resend);
            self.resends.push_back((now + pause, resend));
        }
    }

    fn complete_command(
        &mut self,
        command: Command,
        reply: Answer,
        priority: Priority,
        timing: Timing,
    ) {
        let Command::Slots { .. } = command else {
            return self.results.on_reply(command, reply, priority, timing);
        };
        match self.slot_reader.on_reply(reply) {
            Ok(slots) => {
                self.outbox.set_slots(slots, &mut self.results);
                self.breakers.forget_moved(&self.outbox.nodes);
            }
            Err(failure) => self.results.failures.push(failure),
        }
    }
}

type Answer<'a> = Result<Reply<'a>, Failure>;

fn is_unanswered(reply: &Answer) -> bool {
    reply.as_ref().is_err_and(|failure| failure.cause.is_silence())
}

/// One for each of a call's commands.
fn split_replies<'a>(
    body: Result<&'a [u8], &Failure>,
    count: usize,
    mode: Mode,
) -> Vec<Answer<'a>> {
    let mut rest = body;
    let next_reply = |_| {
        let unread = rest.map_err(Failure::clone)?;
        let (reply, after) = resp::parse(unread).map_err(|_| Failure::unexpected_reply())?;
        rest = Ok(after);
        match reply {
            Reply::Error(text) => Err(Failure::of_error(text, mode)),
            reply => Ok(reply),
        }
    };
    (0..count).map(next_reply).collect()
}

impl Store for RedisClient {
    fn grouping(&self) -> Grouping {
        self.outbox.nodes.grouping()
    }

    fn decide(&mut self, query: Query, _: Now) -> Poll<QueryResult> {
        let priority = query.priority;
        if self.is_blocked(query.key(), priority) {
            return Poll::Ready(Err(StoreError::Unavailable));
        }
        if let Intent::Renew(_) = query.intent {
            // The charge that it replaces is running out.
            self.pacer.stop_pausing();
        }
        self.outbox.push(Work::Query(query), priority, &mut self.results);
        Poll::Pending
    }

    fn take_result(&mut self) -> Option<(Query, QueryResult)> {
        self.results.queries.pop_front()
    }

    fn amend(&mut self, amendment: Amendment) {
        let priority = amendment.charge.priority;
        self.outbox.push(Work::Amendment(amendment), priority, &mut self.results);
    }
}
