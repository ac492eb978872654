//! The requests of one worker that wait for room in one counter, and when each may ask again.
//!
//! They are in the order of their arrival. Only the first asks, and then as many as its answer has room
//! for, so the store's work follows what is admitted and not how many wait.

use std::collections::VecDeque;

use crate::algorithm::{Fit, MAX_PERIOD, Reading};
use crate::engine::delay_queue::{DelayQueue, Key};
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::time::{Instant, Millis};
use crate::verdict::CheckResult;

/// Nobody knows when a slot will be free. A line asks after a quarter of its own age, within these bounds.
const SLOT_POLL: [Millis; 2] = [Millis(25), Millis(250)];
/// For a counter that can get room before its time, by a refund or by a larger share.
const EARLY_POLL: Millis = Millis::seconds(1);
const MAX_LOSSES: u64 = 32;

pub type Timers = DelayQueue<AdmissionId>;

struct Waiter {
    id: AdmissionId,
    cost: u64,
    arrived: Instant,
    deadline: Instant,
    /// Unset while it asks.
    timer: Option<Key>,
    /// Whether it is its turn to ask, at the line's time.
    is_called: bool,
}

pub struct Line {
    /// The last that was refused, and the answer that it got.
    check: Check,
    refusal: CheckResult,
    refused_at: Instant,
    /// Whether a request's charge can come back before its time.
    has_refunds: bool,
    formed_at: Instant,
    /// When those who are called ask.
    due: Instant,
    /// What the last answer has left.
    room: u64,
    /// Set from a call after a refusal until its first answer.
    is_racing: bool,
    /// By how many it has lost more of those races than it has won.
    losses: u64,
    /// Set if one of this worker's streams has given room back since the last of them asked.
    is_freed: bool,
    waiters: VecDeque<Waiter>,
    /// The sum of their costs, and how many are called.
    cost: u64,
    called: usize,
}

impl Line {
    pub fn new(check: &Check, refusal: CheckResult, has_refunds: bool, now: Instant) -> Self {
        let mut line = Self {
            check: check.clone(),
            refusal,
            refused_at: now,
            has_refunds,
            formed_at: now,
            due: now,
            room: 0,
            is_racing: false,
            losses: 0,
            is_freed: false,
            waiters: VecDeque::new(),
            cost: 0,
            called: 0,
        };
        line.on_answer(check, refusal, now);
        line
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    /// Whether a new request would take the room of those who wait. A cheaper one than the first may
    /// have room that none of them can use.
    pub fn keeps_out(&self, cost: u64) -> bool {
        self.cost + cost.max(1) > self.room
            && self.waiters.front().is_some_and(|it| cost >= it.cost)
    }

    /// The counter's last refusal, as it stands now.
    pub fn refusal(&self, now: Instant) -> CheckResult {
        let mut refusal = self.refusal;
        refusal.change(|it| it.aged(now.since(self.refused_at)));
        refusal
    }

    /// The least time that a request at the end waits after the counter next has room.
    pub fn time_to_serve(&self, cost: u64, reading: &Reading) -> Millis {
        let quota = &self.check.quota;
        let limit = (reading.limit(quota) + quota.overage).max(1);
        let time = match quota.is_bucket() {
            _ if self.has_refunds => 0,
            true => self.cost.saturating_mul(quota.period.0) / limit,
            false => ((self.cost + cost).saturating_sub(1) / limit).saturating_mul(quota.period.0),
        };
        Millis(time).min(MAX_PERIOD)
    }

    /// For what the store has said to one who asked.
    pub fn on_answer(&mut self, check: &Check, result: CheckResult, now: Instant) {
        let quota = &check.quota;
        if std::mem::take(&mut self.is_racing) {
            let change = if result.refuses() { 1 } else { -1 };
            self.losses = self.losses.saturating_add_signed(change).min(MAX_LOSSES);
        }
        (self.room, self.due) = match result.reading().map(|it| (it.fit, it)) {
            Some((Fit::After(wait), _)) => {
                (self.check.cost, self.refusal, self.refused_at) = (check.cost, result, now);
                (0, now + self.pause(wait, now))
            }
            Some((Fit::Now { .. }, reading)) => (reading.remaining(quota) + quota.overage, now),
            // A ban or `on_error` decides them all.
            _ => (u64::MAX, now),
        };
    }

    fn pause(&self, wait: Millis, now: Instant) -> Millis {
        let (quota, [least, most]) = (&self.check.quota, SLOT_POLL);
        // Where permits come back one by one, every worker's line would ask for each. So one that asks in
        // vain lets some pass, as long as they are not lost: a bucket saves them, and a window gets them late.
        let refill = quota.capacity().saturating_mul(quota.period.0) / quota.limit.max(1);
        let harmless = Millis(refill / if quota.is_bucket() { 2 } else { 10 }).min(wait + most);
        let wait = wait.max(harmless.min(wait * (1 + self.losses)));
        match self.has_refunds || quota.tenant.is_some() {
            _ if self.is_freed => Millis(1),
            _ if quota.is_in_flight() => (now.since(self.formed_at) / 4).min(most).max(least),
            true => wait.min(EARLY_POLL),
            false => wait,
        }
    }

    /// For room that a stream of this worker gives back. The line asks for it at this time.
    pub fn on_refund(&mut self, time: Instant, timers: &mut Timers) {
        self.is_freed = self.has_refunds;
        if self.has_refunds && time < self.due {
            self.due = time;
            let called = self.waiters.iter_mut().filter(|it| it.is_called).take(self.called);
            called.filter(|it| it.timer.is_some()).for_each(|it| it.wake_at(time, timers));
        }
    }

    /// Also for one that has asked in vain, and keeps its place.
    pub fn join(&mut self, id: AdmissionId, check: &Check, arrived: Instant, timers: &mut Timers) {
        let place = self.remove(id, arrived, timers);
        let place =
            place.unwrap_or_else(|| self.waiters.partition_point(|it| it.arrived <= arrived));
        let (cost, deadline) = (check.cost, arrived + check.wait);
        let mut waiter = Waiter { id, cost, arrived, deadline, timer: None, is_called: false };
        waiter.wake_at(deadline, timers);
        self.waiters.insert(place, waiter);
        self.cost += cost;
    }

    /// Returns the place that it had.
    pub fn remove(
        &mut self,
        id: AdmissionId,
        arrived: Instant,
        timers: &mut Timers,
    ) -> Option<usize> {
        let place = self.place_of(id, arrived)?;
        let waiter = self.waiters.remove(place)?;
        waiter.timer.into_iter().for_each(|timer| timers.remove(timer));
        (self.cost, self.called) =
            (self.cost - waiter.cost, self.called - usize::from(waiter.is_called));
        Some(place)
    }

    fn place_of(&self, id: AdmissionId, arrived: Instant) -> Option<usize> {
        let first = self.waiters.partition_point(|it| it.arrived < arrived);
        let together = self.waiters.iter().skip(first).take_while(|it| it.arrived == arrived);
        together.into_iter().position(|it| it.id == id).map(|place| first + place)
    }

    /// Calls the next ones, once all who were called have had their answers. Must follow each change.
    pub fn call_next(&mut self, timers: &mut Timers, now: Instant) {
        if self.called > 0 {
            return;
        }
        let wait = self.refusal(now).reading().and_then(|it| it.fit.wait());
        let wait = wait.filter(|_| self.due > now && !self.check.quota.is_in_flight());
        let mut room = self.room;
        self.is_racing = self.due > now;
        for waiter in &mut self.waiters {
            if self.called > 0 && waiter.cost.max(1) > room {
                break;
            } else if waiter.cost < self.check.cost {
                self.due = now;
            }
            // One that cannot get room in time is woken at once. It is then too early to ask.
            let is_hopeless = wait.is_some_and(|wait| now + wait > waiter.deadline);
            waiter.wake_at(if is_hopeless { now } else { self.due }, timers);
            (waiter.is_called, self.called) = (true, self.called + 1);
            room = room.saturating_sub(waiter.cost.max(1));
        }
    }

    /// For one whose timer has fired. Returns whether it asks again, or else must give up.
    pub fn wake(&mut self, id: AdmissionId, arrived: Instant, now: Instant) -> bool {
        let place = self.place_of(id, arrived).filter(|_| self.due <= now);
        let waiter = place.and_then(|it| self.waiters.get_mut(it)).filter(|it| it.is_called);
        waiter.map(|it| (it.timer, self.is_freed) = (None, false)).is_some()
    }
}

impl Waiter {
    fn wake_at(&mut self, time: Instant, timers: &mut Timers) {
        let timer = timers.insert(time.min(self.deadline), self.id);
        self.timer.replace(timer).into_iter().for_each(|earlier| timers.remove(earlier));
    }
}
