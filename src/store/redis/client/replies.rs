//! What a call's replies, or its being late, come to: results, further calls and the breakers' state.

use std::ops::Range;

use super::RedisClient;
use crate::config::Mode;
use crate::id::{AdmissionId, CallId};
use crate::store::grant::Priority;
use crate::store::redis::command::Command;
use crate::store::redis::failure::{Cause, Failure};
use crate::store::redis::lane::Contact;
use crate::store::redis::open_calls::{Batch, OpenCall};
use crate::store::redis::resp::{self, Reply};
use crate::store::redis::results::Timing;
use crate::time::{Instant, Millis, Now, Timestamp};

/// The pause before a command that found no server is sent again.
const DISCOVERY_PAUSE: Millis = Millis(5);

/// While Redis refuses the password, it is tried again this often.
const RECONNECT_INTERVAL: Millis = Millis::seconds(1);

/// Envoy's timers count from the start of a turn, and so can seem to fire early.
const TIMER_SLACK: Millis = Millis::seconds(1);

impl RedisClient {
    /// Finds the calls for which Redis has had all of its time. They stay open, so each query still
    /// gets its result. Returns the groups of checks that are late, for `on_error` to decide meanwhile.
    pub fn on_timer(&mut self, now: Instant) -> Vec<(AdmissionId, Range<usize>)> {
        let mut late = Vec::new();
        while let Some(batch) = self.calls.next_late(now) {
            if let Some(Command::Heartbeat { .. }) = batch.commands.first() {
                continue;
            }
            let queries = batch.commands.iter().flat_map(Command::queries);
            late.extend(
                queries.filter_map(|query| Some((query.admission()?, query.group.clone()))),
            );
            self.results.on_late(&batch.commands, batch.priority());
            self.topology_refresh.on_failure();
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
            self.outbox.on_contact(batch, Contact::Failed, &mut self.results);
        }
        late
    }

    /// Every call gets exactly one of these.
    pub fn on_reply(&mut self, call: CallId, body: Result<&[u8], &Failure>, time: Now) {
        let now = time.steady;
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
        let contact = if is_cut { Contact::Failed } else { Contact::Answered(now) };
        self.outbox.on_contact(&batch, contact, &mut self.results);
        self.tell_breakers(&batch, is_unanswered, timing, now);
        self.reconnect_if_refused(&batch, &replies, now);
        self.complete(batch, replies, timing, time);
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
            self.topology_refresh.on_failure();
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

    fn complete(&mut self, batch: Batch, replies: Vec<Answer>, timing: Timing, now: Now) {
        let priority = batch.priority();
        let mut resend = Batch { commands: Vec::new(), ..batch };
        let (had_source, mut pause) = (resend.with_source, Millis::ZERO);
        let is_discovering = self.discovery_ends.is_some_and(|end| now.steady < end);
        for (command, reply) in batch.commands.into_iter().zip(replies) {
            let is_wanted = timing != Timing::Late || matches!(command, Command::Amend(_));
            let cause = reply.as_ref().err().map(|failure| failure.cause);
            // The script answers with its time if that is past the deadline.
            let too_late = match (&command, &reply) {
                (Command::Decide(_), Ok(Reply::Integer(time))) if batch.has_deadline => {
                    u64::try_from(*time).ok().map(Timestamp)
                }
                _ => None,
            };
            let lacks_script = cause == Some(Cause::NoScript) && !had_source;
            match too_late {
                _ if !is_wanted && (lacks_script || too_late.is_some()) => {
                    self.results.drop_unrun(command);
                    continue;
                }
                // The reply has come in time, so the clocks must differ.
                Some(time) => {
                    (self.clock_lead, resend.has_deadline) = (time.since(now.wall), false)
                }
                None if lacks_script => resend.with_source = true,
                None if cause == Some(Cause::NoHost) && is_discovering && is_wanted => {
                    pause = DISCOVERY_PAUSE
                }
                None => {
                    self.complete_command(command, reply, priority, timing);
                    continue;
                }
            }
            resend.commands.push(command);
        }
        if !resend.commands.is_empty() {
            self.outbox.on_call(&resend);
            self.resends.push_back((now.steady + pause, resend));
        }
    }

    fn complete_command(
        &mut self,
        command: Command,
        reply: Answer,
        priority: Priority,
        timing: Timing,
    ) {
        if reply.is_ok()
            && matches!(command, Command::Decide(_) | Command::Amend(_) | Command::Probe { .. })
        {
            self.backlog.on_success();
        }
        let Command::Topology { .. } = command else {
            return self.results.on_reply(command, reply, priority, timing);
        };
        match self.topology_refresh.on_reply(reply) {
            Ok(topology) => {
                self.outbox.set_topology(topology, &mut self.results);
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
