//! The work of one priority for one node: what waits, how much is out, and how it is cut into calls.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::command::Command;
use super::nodes::Node;
use crate::order::sort_by;
use crate::policy::Lookup;
use crate::store::contract::{Grouping, Query};
use crate::store::grant::{Amendment, Delta, Priority};
use crate::time::{Instant, Millis};

/// In checks, as all work is. Bounds the time for which one script call holds Redis.
const MAX_BATCH: usize = 256;
/// For amendments, and for lookups. Queries need no cap here, since the engine caps those that wait.
const MAX_QUEUED: usize = 20_000;
/// Each call can take a connection of the host's.
const MAX_CALLS: usize = 64;
/// While some are late, calls are smaller and slower, so more are needed.
const MAX_CALLS_IN_TROUBLE: usize = 256;
/// The checks that may be in Redis at once, for each millisecond of `redis.timeout`. One more batch, of
/// half as many, can go out at the limit. Redis needs about a twentieth of the timeout for them all.
const WORK_PER_MILLISECOND: u64 = 2;
/// For this long after an answer, the node is taken to be there.
const TRUST: Millis = Millis(25);

pub enum Work {
    Query(Query),
    Amendment(Amendment),
    Lookup(Lookup),
}

impl Work {
    /// The key by which redis_proxy would route it.
    pub fn key(&self) -> &str {
        match self {
            Self::Query(query) => query.key(),
            Self::Amendment(amendment) => amendment.check.key.as_str(),
            Self::Lookup(lookup) => &lookup.key,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    calls: usize,
    calls_in_trouble: usize,
    /// A call's time includes its wait behind the earlier ones inside Redis. So no more is out than
    /// Redis does in a small part of the timeout, and the rest waits here, where it is not timed.
    work: usize,
}

impl Limits {
    pub fn new(timeout: Millis, priority: Priority) -> Self {
        let share = if priority == Priority::Normal { 1 } else { 4 };
        Self {
            calls: MAX_CALLS / share,
            calls_in_trouble: MAX_CALLS_IN_TROUBLE / share,
            work: ((timeout.0 * WORK_PER_MILLISECOND) as usize).div_ceil(share),
        }
    }

    fn batch(self) -> usize {
        self.work.div_ceil(2).min(MAX_BATCH)
    }
}

/// What is known of the node.
///
/// Envoy reports a server that is gone as it does a reply that is lost, so an amendment that is sent to
/// one can never be sent again. Amendments therefore wait for a sign that the node is there.
#[derive(Clone, Copy, PartialEq)]
pub enum Contact {
    Answered(Instant),
    /// Its last call was late, or got no answer.
    Failed,
}

pub struct Lane {
    limits: Limits,
    queries: VecDeque<Query>,
    amendments: VecDeque<Amendment>,
    lookups: VecDeque<Lookup>,
    timely_calls: usize,
    timely_work: usize,
    late_calls: usize,
    contact: Contact,
    /// Whether the amendments wait for the reply to a call that is out.
    is_probing: bool,
}

impl Lane {
    pub fn new(limits: Limits) -> Self {
        let (queries, amendments, lookups) = Default::default();
        Self {
            limits,
            queries,
            amendments,
            lookups,
            timely_calls: 0,
            timely_work: 0,
            late_calls: 0,
            contact: Contact::Answered(Instant::default()),
            is_probing: false,
        }
    }

    /// Gives back what there is no room for.
    pub fn push(&mut self, work: Work) -> Option<Work> {
        match work {
            Work::Query(query) => self.queries.push_back(query),
            Work::Amendment(amendment) if self.amendments.len() < MAX_QUEUED => {
                self.amendments.push_back(amendment)
            }
            Work::Lookup(lookup) if self.lookups.len() < MAX_QUEUED => {
                self.lookups.push_back(lookup)
            }
            excess => return Some(excess),
        }
        None
    }

    /// What requests wait for.
    pub fn take_awaited(&mut self) -> impl Iterator<Item = Work> {
        self.lookups.drain(..).map(Work::Lookup).chain(self.queries.drain(..).map(Work::Query))
    }

    pub fn withdraw(&mut self, is_withdrawn: impl Fn(&Query) -> bool) -> VecDeque<Query> {
        let withdrawn;
        (withdrawn, self.queries) = self.queries.drain(..).partition(is_withdrawn);
        withdrawn
    }

    pub fn take_amendments(&mut self) -> impl Iterator<Item = Work> {
        self.amendments.drain(..).map(Work::Amendment)
    }

    pub fn is_empty(&self) -> bool {
        self.queries.is_empty() && self.amendments.is_empty() && self.lookups.is_empty()
    }

    pub fn has_work(&self) -> bool {
        let has_amendments = !self.amendments.is_empty() && !self.is_probing;
        !self.queries.is_empty() || has_amendments || !self.lookups.is_empty()
    }

    pub fn amendments(&self) -> usize {
        self.amendments.len()
    }

    pub fn on_contact(&mut self, contact: Contact) {
        (self.contact, self.is_probing) = (contact, false);
    }

    pub fn queries(&self) -> usize {
        self.queries.len()
    }

    pub fn has_calls(&self) -> bool {
        self.timely_calls + self.late_calls > 0
    }

    pub fn has_late_calls(&self) -> bool {
        self.late_calls > 0
    }

    pub fn has_room(&self) -> bool {
        let Limits { calls, calls_in_trouble, work } = self.limits;
        let calls = if self.has_late_calls() { calls_in_trouble } else { calls };
        self.timely_calls < calls && self.timely_work < work
    }

    /// So many calls are late that further ones cannot be kept open for long.
    pub fn is_congested(&self) -> bool {
        self.late_calls >= self.limits.calls_in_trouble / 4
    }

    /// So many calls are late that no more are made, though no breaker says so.
    pub fn is_saturated(&self) -> bool {
        self.late_calls >= self.limits.calls_in_trouble
    }

    pub fn on_call(&mut self, work: usize) {
        self.timely_calls += 1;
        self.timely_work += work;
    }

    pub fn on_late(&mut self, work: usize) {
        self.on_reply(work, false);
        self.late_calls += 1;
    }

    pub fn on_reply(&mut self, work: usize, is_late: bool) {
        if is_late {
            self.late_calls -= 1;
        } else {
            self.timely_calls -= 1;
            self.timely_work -= work;
        }
    }

    /// With `is_apart`, the batch has only what is sure to go to one node.
    pub fn take_batch(
        &mut self,
        node: &Node,
        grouping: Grouping,
        is_apart: bool,
        now: Instant,
    ) -> Vec<Command> {
        if !self.lookups.is_empty() {
            let together = |one: &Lookup, other: &Lookup| !is_apart || one.key == other.key;
            let lookups = take(&mut self.lookups, self.limits.batch(), |_| 1, together);
            return lookups.into_iter().map(Command::Lookup).collect();
        }
        // Amendments go first, so that the queries behind them find the room. No query waits for a probe.
        let may_amend = match self.contact {
            Contact::Answered(time) => now <= time + TRUST || !self.queries.is_empty(),
            Contact::Failed => false,
        };
        let mut commands = Vec::new();
        if may_amend {
            commands = self.take_amend_commands(grouping, is_apart);
            if (is_apart && !commands.is_empty()) || !self.amendments.is_empty() {
                return commands;
            }
        } else if let Some(first) = self.amendments.front().filter(|_| !self.is_probing) {
            self.is_probing = true;
            let key = first.check.key.as_str().to_owned();
            return vec![Command::Probe { node: node.clone(), key }];
        }
        let order = |one: &Query, other: &Query| {
            let [one, other] =
                [one, other].map(|it| it.checks().first().map(|it| grouping.group_of(it)));
            one.cmp(&other)
        };
        let is_one_group = |one: &Query, other: &Query| order(one, other).is_eq();
        let mut queries = take(
            &mut self.queries,
            self.limits.batch(),
            // Starting a script costs about as much as a check.
            |query| query.group.len() + usize::from(grouping == Grouping::ByHashTag),
            |one, other| !is_apart || is_one_group(one, other),
        );
        sort_by(&mut queries, order);
        commands.extend(runs(queries, is_one_group).map(Command::Decide));
        commands
    }

    fn take_amend_commands(&mut self, grouping: Grouping, is_apart: bool) -> Vec<Command> {
        let is_one_key = |one: &Amendment, other: &Amendment| one.check.key == other.check.key;
        let mut amendments = take(
            &mut self.amendments,
            self.limits.batch(),
            |_| 1,
            |one, other| !is_apart || is_one_key(one, other),
        );
        // A leaky bucket takes back only its last charge, so the latest goes first.
        let receipt = |Amendment { check, delta, .. }: &Amendment| match delta {
            Delta::Refund(refund) if check.quota.holds_requests() => Some(refund.receipt),
            _ => None,
        };
        sort_by(&mut amendments, |one, other| {
            let [one, other] = [one, other].map(|it| (it.check.key.as_str(), Reverse(receipt(it))));
            one.cmp(&other)
        });
        // While a hash slot moves, a script on one key is redirected, but one on several gets TRYAGAIN.
        runs(amendments, |one, other| grouping == Grouping::All || is_one_key(one, other))
            .map(Command::Amend)
            .collect()
    }
}

/// Takes from the front until the batch is full, or an item may not go `together` with the first.
fn take<T>(
    queue: &mut VecDeque<T>,
    room: usize,
    weight: impl Fn(&T) -> usize,
    together: impl Fn(&T, &T) -> bool,
) -> Vec<T> {
    let mut total = 0;
    let fits = |item: &&T| {
        let has_room = total < room;
        total += weight(item);
        has_room && queue.front().is_some_and(|first| together(first, item))
    };
    let count = queue.iter().take_while(fits).count();
    queue.drain(..count).collect()
}

/// Cuts a list wherever two neighbours do not belong together.
fn runs<T>(mut items: Vec<T>, together: impl Fn(&T, &T) -> bool) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        let length = items.chunk_by(&together).next_back()?.len();
        Some(if length == items.len() {
            std::mem::take(&mut items)
        } else {
            items.split_off(items.len() - length)
        })
    })
}
