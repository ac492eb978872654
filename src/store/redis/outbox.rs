//! Work that waits for a call, and how it is cut into batches.
//!
//! Replies come in order, so a batch is as slow as its slowest node. Lookups and queries of low
//! priority therefore never share one with the queries that requests wait for.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::command::Command;
use crate::policy::Lookup;
use crate::store::contract::{Grouping, Query};
use crate::store::grant::{Charge, Priority};
use crate::time::Instant;

/// Bounds the time for which one script call holds Redis.
const MAX_BATCH: usize = 128;
const MAX_QUEUED: usize = 20_000;

pub struct Outbox {
    grouping: Grouping,
    queries: VecDeque<Query>,
    low_queries: VecDeque<Query>,
    refunds: VecDeque<Charge>,
    lookups: VecDeque<Lookup>,
}

impl Outbox {
    pub fn new(grouping: Grouping) -> Self {
        let (queries, low_queries, refunds, lookups) = Default::default();
        Self { grouping, queries, low_queries, refunds, lookups }
    }

    /// These need no cap here, since the engine caps the requests that wait.
    pub fn push_query(&mut self, query: Query) {
        match query.priority {
            Priority::Normal => self.queries.push_back(query),
            Priority::Low => self.low_queries.push_back(query),
        }
    }

    pub fn push_refund(&mut self, charge: Charge) {
        if self.refunds.len() < MAX_QUEUED {
            self.refunds.push_back(charge);
        }
    }

    pub fn push_lookup(&mut self, lookup: &Lookup) -> bool {
        let has_room = self.lookups.len() < MAX_QUEUED;
        if has_room {
            self.lookups.push_back(lookup.clone());
        }
        has_room
    }

    /// Whether there is work of this priority or higher.
    pub fn has_work(&self, down_to: Priority) -> bool {
        !self.queries.is_empty()
            || !self.refunds.is_empty()
            || !self.lookups.is_empty()
            || (down_to == Priority::Low && !self.low_queries.is_empty())
    }

    pub fn normal_queries(&self) -> usize {
        self.queries.len()
    }

    /// The oldest query whose request has stopped waiting. Sending it would only make a charge
    /// that has to be refunded.
    pub fn take_overdue(&mut self, now: Instant) -> Option<Query> {
        let is_overdue = |query: &mut Query| query.deadline <= now;
        self.queries.pop_front_if(is_overdue).or_else(|| self.low_queries.pop_front_if(is_overdue))
    }

    pub fn take_batch(&mut self, down_to: Priority) -> Vec<Command> {
        if !self.lookups.is_empty() {
            return take(&mut self.lookups, |_| 1).into_iter().map(Command::Lookup).collect();
        }
        // Refunds go first, so that the queries behind them find the room.
        let mut commands = self.take_refunds();
        let is_lows_turn =
            down_to == Priority::Low && commands.is_empty() && self.queries.is_empty();
        let lane = if is_lows_turn { &mut self.low_queries } else { &mut self.queries };
        let mut queries = take(lane, |query| query.group.len().div_ceil(4));
        let grouping = self.grouping;
        let order = |one: &Query, other: &Query| {
            let [one, other] =
                [one, other].map(|it| it.checks().first().map(|it| grouping.group_of(it)));
            one.cmp(&other)
        };
        queries.sort_by(order);
        commands.extend(runs(queries, |one, other| order(one, other).is_eq()).map(Command::Decide));
        commands
    }

    fn take_refunds(&mut self) -> Vec<Command> {
        let mut refunds = take(&mut self.refunds, |_| 1);
        // A leaky bucket takes back only its last charge, so the latest goes first.
        refunds.sort_by(|one, other| {
            let [one, other] = [one, other].map(|it| (it.check.key.as_str(), Reverse(it.receipt)));
            one.cmp(&other)
        });
        // While a hash slot moves, a script on one key is redirected, but one on several gets
        // TRYAGAIN. A refund is not retried, so each key gets a script of its own.
        let is_one_node = self.grouping == Grouping::All;
        runs(refunds, |one, other| is_one_node || one.check.key == other.check.key)
            .map(Command::Refund)
            .collect()
    }
}

/// Takes from the front until the batch is full.
fn take<T>(queue: &mut VecDeque<T>, weight: impl Fn(&T) -> usize) -> Vec<T> {
    let mut total = 0;
    let fits = |item: &&T| {
        let has_room = total < MAX_BATCH;
        total += weight(item);
        has_room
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
