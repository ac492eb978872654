//! What Redis's replies, or their absence, come to for the engine.

use std::collections::VecDeque;

use super::command::Command;
use super::failure::{Cause, Failure};
use super::lane::Work;
use super::resp::Reply;
use super::wire::{Decided, ScriptReply};
use crate::policy::Lookup;
use crate::store::contract::{Crossing, Query, QueryResult, StoreError};
use crate::store::grant::{Amendment, Delta, Grant, Issuer, Priority};

/// What became of a lookup. A value is empty if the key or field has none.
pub struct Fetched {
    pub lookup: Lookup,
    pub priority: Priority,
    pub value: Result<Vec<u8>, StoreError>,
}

/// How a call ended, beyond what its replies say.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    InTime,
    /// After `redis.timeout`, so nobody waits for it any more.
    Late,
    /// Envoy gave up on it while the worker was stalled, so Redis has not had its time.
    Stalled,
}

#[derive(Default)]
pub struct Results {
    pub queries: VecDeque<(Query, QueryResult)>,
    pub lookups: Vec<Fetched>,
    pub failures: Vec<Failure>,
    pub crossings: Vec<Crossing>,
    /// Amendments that did not run, on their way to the backlog.
    pub unrun: Vec<Amendment>,
    /// How many charges may have stayed in Redis though they should not, and how many may be missing.
    pub unsettled: u64,
    pub lost_usage: u64,
    /// How many Envoys the last heartbeat found.
    pub envoys: Option<u64>,
}

impl Results {
    /// For work that is never sent.
    pub fn fail(&mut self, work: Work, priority: Priority, error: StoreError) {
        match work {
            Work::Query(query) => self.queries.push_back((query, Err(error))),
            Work::Lookup(lookup) => {
                self.lookups.push(Fetched { lookup, priority, value: Err(error) })
            }
            Work::Amendment(amendment) => self.unrun.push(amendment),
        }
    }

    /// Counts an amendment that is not sent again, though it may not have run.
    pub fn lose(&mut self, amendment: &Amendment) {
        match amendment.delta {
            Delta::Usage { .. } => self.lost_usage += 1,
            Delta::Refund(_) | Delta::Clear => self.unsettled += 1,
        }
    }

    /// A lookup changes nothing, so a late one simply fails. Its value may still follow, for the cache.
    pub fn on_late(&mut self, commands: &[Command], priority: Priority) {
        self.failures.push(Failure::new(Cause::Unreachable, "no reply within redis.timeout"));
        for command in commands {
            if let Command::Lookup(lookup) = command {
                self.fail(Work::Lookup(lookup.clone()), priority, StoreError::TimedOut);
            }
        }
    }

    /// Ends a late command that did not run. Nobody waits for it, so it is not sent again.
    pub fn drop_unrun(&mut self, command: Command) {
        if let Command::Decide(queries) = command {
            self.queries.extend(queries.into_iter().map(|it| (it, Err(StoreError::Unavailable))));
        }
    }

    pub fn on_reply(
        &mut self,
        command: Command,
        reply: Result<Reply, Failure>,
        priority: Priority,
        timing: Timing,
    ) {
        let error = match (&reply, timing) {
            (_, Timing::Stalled) => StoreError::Overloaded,
            (Err(Failure { cause: Cause::Moving, .. }), Timing::InTime) => StoreError::TryAgain,
            _ => StoreError::Unavailable,
        };
        match command {
            Command::Decide(queries) => self.complete_queries(queries, reply, error),
            Command::Lookup(lookup) => {
                let value = self.value_of(&lookup, reply).ok_or(error);
                if value.is_ok() || timing != Timing::Late {
                    self.lookups.push(Fetched { lookup, priority, value });
                }
            }
            Command::Amend(amendments) => {
                let failure = match reply {
                    Ok(reply) => return self.note_crossings(&amendments, &reply),
                    Err(failure) => failure,
                };
                match failure.cause.may_have_run() {
                    true => amendments.iter().for_each(|it| self.lose(it)),
                    false => self.unrun.extend(amendments),
                }
                self.note(Some(failure));
            }
            Command::Probe { .. } | Command::Topology { .. } => self.note(reply.err()),
            Command::Heartbeat { .. } => match reply {
                Ok(Reply::Integer(count)) => self.envoys = count.try_into().ok(),
                // Requests show all other failures.
                reply => self.note(
                    reply
                        .err()
                        .filter(|it| matches!(it.cause, Cause::Permission | Cause::WrongType)),
                ),
            },
            Command::Reconnect { .. } => {}
        }
    }

    fn note_crossings(&mut self, amendments: &[Amendment], reply: &Reply) {
        let Some(mut reply) = ScriptReply::new(reply) else { return };
        for Amendment { check, delta, .. } in amendments {
            let rise = reply.next_amendment(check, *delta);
            self.crossings.extend(rise.and_then(|rise| Crossing::of(check, rise)));
        }
    }

    fn note(&mut self, failure: Option<Failure>) {
        self.failures.extend(failure);
    }

    fn complete_queries(
        &mut self,
        queries: Vec<Query>,
        reply: Result<Reply, Failure>,
        error: StoreError,
    ) {
        let mut reply =
            reply.and_then(|it| ScriptReply::new(&it).ok_or_else(Failure::unexpected_reply));
        for query in queries {
            let checks = query.checks();
            let result = match reply.as_mut().ok().and_then(|reply| reply.next_request(checks)) {
                Some(Decided::Read(found)) => {
                    self.crossings.extend(Crossing::among(checks, &found));
                    Ok(Grant::issue(checks, found, query.priority, Issuer::Redis))
                }
                Some(Decided::Damaged(key)) => {
                    self.note(Some(Failure::damaged_counter(key.as_str())));
                    Err(StoreError::Unavailable)
                }
                None => {
                    reply = reply.and(Err(Failure::unexpected_reply()));
                    let may_have_run = reply.as_ref().is_err_and(|it| it.cause.may_have_run());
                    if may_have_run && query.intent.charges() {
                        self.unsettled += checks.len() as u64;
                    }
                    Err(if may_have_run && error == StoreError::Unavailable {
                        StoreError::Lost
                    } else {
                        error
                    })
                }
            };
            self.queries.push_back((query, result));
        }
        self.note(reply.err());
    }

    /// A key that holds the wrong thing has no value, and the operator is told.
    fn value_of(&mut self, lookup: &Lookup, reply: Result<Reply, Failure>) -> Option<Vec<u8>> {
        let problem = match reply {
            Ok(Reply::Bytes(value)) if value.len() <= Lookup::MAX_BYTES => {
                return Some(value.to_vec());
            }
            Ok(Reply::Bytes(_)) => "has a value that is longer than 256 bytes",
            Ok(_) => return Some(Vec::new()),
            Err(Failure { cause: Cause::WrongType, .. }) => "is not of the attribute's type",
            Err(failure) => {
                self.note(Some(failure));
                return None;
            }
        };
        self.note(Some(Failure::new(Cause::WrongType, &format!("{} {problem}", lookup.key))));
        Some(Vec::new())
    }
}
