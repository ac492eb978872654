//! Work that waits for a call, and how it is cut into batches.
//!
//! A batch is as slow as its slowest node, so lookups and shadow checks never share one with the
//! decisions that requests wait for.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::job::{Ask, Job, Refund};
use super::ticket::group_of;
use crate::algorithm::Millis;
use crate::policy::Lookup;

/// Bounds the time for which one script call holds Redis.
const MAX_BATCH: usize = 128;
const MAX_QUEUED: usize = 20_000;

#[derive(Default)]
pub struct Outbox {
    sharded: bool,
    asks: VecDeque<Ask>,
    shadow_asks: VecDeque<Ask>,
    refunds: VecDeque<Refund>,
    lookups: VecDeque<Lookup>,
}

impl Outbox {
    pub fn new(sharded: bool) -> Self {
        Self { sharded, ..Self::default() }
    }

    /// The number of waiting requests bounds these.
    pub fn push_ask(&mut self, ask: Ask) {
        let is_shadow = ask.checks().iter().any(|check| check.shadow);
        if is_shadow { &mut self.shadow_asks } else { &mut self.asks }.push_back(ask);
    }

    pub fn push_refund(&mut self, refund: Refund) {
        if self.refunds.len() < MAX_QUEUED {
            self.refunds.push_back(refund);
        }
    }

    pub fn push_lookup(&mut self, lookup: &Lookup) -> bool {
        let has_room = self.lookups.len() < MAX_QUEUED;
        if has_room {
            self.lookups.push_back(lookup.clone());
        }
        has_room
    }

    pub fn is_empty(&self, with_shadows: bool) -> bool {
        self.asks.is_empty()
            && self.refunds.is_empty()
            && self.lookups.is_empty()
            && (!with_shadows || self.shadow_asks.is_empty())
    }

    pub fn waiting_requests(&self) -> usize {
        self.asks.len()
    }

    /// The oldest ask whose request has stopped waiting. It is better never sent.
    pub fn take_overdue(&mut self, now: Millis) -> Option<Ask> {
        let is_overdue = |ask: &mut Ask| ask.deadline <= now;
        self.asks.pop_front_if(is_overdue).or_else(|| self.shadow_asks.pop_front_if(is_overdue))
    }

    pub fn take_batch(&mut self, with_shadows: bool) -> Vec<Job> {
        if !self.lookups.is_empty() {
            return take(&mut self.lookups, |_| 1).into_iter().map(Job::Lookup).collect();
        }
        // Refunds go first, so that the decisions behind them find the room.
        let mut jobs = self.take_refunds();
        let is_shadow_turn = with_shadows && jobs.is_empty() && self.asks.is_empty();
        let lane = if is_shadow_turn { &mut self.shadow_asks } else { &mut self.asks };
        let mut asks = take(lane, |ask| ask.group.len().div_ceil(4));
        let sharded = self.sharded;
        let order = |one: &Ask, other: &Ask| {
            let [one, other] =
                [one, other].map(|ask| ask.checks().first().map(|it| group_of(it, sharded)));
            one.cmp(&other)
        };
        asks.sort_by(order);
        jobs.extend(runs(asks, |one, other| order(one, other).is_eq()).map(Job::Decide));
        jobs
    }

    fn take_refunds(&mut self) -> Vec<Job> {
        let mut refunds = take(&mut self.refunds, |_| 1);
        // A leaky bucket takes back only its last charge, so the latest goes first.
        refunds.sort_by(|one, other| {
            let [one, other] = [one, other].map(|it| (it.check.key.as_str(), Reverse(it.receipt)));
            one.cmp(&other)
        });
        // A script on one key follows a moving slot, where one on several gets TRYAGAIN.
        let sharded = self.sharded;
        runs(refunds, |one, other| !sharded || one.check.key == other.check.key)
            .map(Job::Refund)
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
