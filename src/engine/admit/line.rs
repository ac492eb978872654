//! The requests of one worker that wait for room in one counter, and which of them may ask again.
//!
//! They are in the order of their arrival. Only the first asks, and then as many as its answer has room
//! for, so the store's work follows what is admitted and not how many wait.

use std::collections::VecDeque;

use super::pace::Pace;
use crate::algorithm::Fit;
use crate::engine::delay_queue::{DelayQueue, Key};
use crate::id::AdmissionId;
use crate::policy::Check;
use crate::time::Instant;
use crate::verdict::CheckResult;

pub type Timers = DelayQueue<AdmissionId>;

/// A request that has been held, from then until its verdict.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub id: AdmissionId,
    pub arrived: Instant,
    /// When the longest wait of the rules that have refused it is over.
    pub deadline: Instant,
    /// The position among its checks of the one in whose line it stands, if it still does.
    pub check: Option<usize>,
}

struct Waiter {
    ticket: Ticket,
    cost: u64,
    /// Unset while it asks.
    timer: Option<Key>,
    /// Whether it is its turn to ask, when the pace says so.
    is_called: bool,
}

/// What a request does when its timer fires.
#[derive(PartialEq)]
pub enum Next {
    Ask,
    Wait,
    GiveUp,
}

pub struct Line {
    pub pace: Pace,
    /// The counter's last refusal, with its cost and its time.
    refusal: CheckResult,
    refused: (u64, Instant),
    /// What the last answer has left.
    room: u64,
    /// The [`Check::room_id`]s that all who have joined can wait for. What one of those refuses to the
    /// first it refuses to all, so the line waits as it is and does not move to another one by one.
    pub common: Vec<u128>,
    /// Whether it does so now, while its own counter has room.
    pub waits_for_other: bool,
    waiters: VecDeque<Waiter>,
    /// The sum of their costs.
    pub cost: u64,
    called: usize,
}

impl Line {
    pub fn new(check: &Check, refusal: CheckResult, common: Vec<u128>, now: Instant) -> Self {
        let (waiters, room, cost, called, waits_for_other) = Default::default();
        let (pace, refused) = (Pace::new(now), (check.cost, now));
        Self { pace, refusal, refused, room, common, waits_for_other, waiters, cost, called }
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    /// Whether a new request would take the room of those who wait. A cheaper one than the first may
    /// have room that none of them can use.
    pub fn keeps_out(&self, cost: u64) -> bool {
        !self.waits_for_other
            && self.cost + cost.max(1) > self.room
            && self.waiters.front().is_some_and(|it| cost >= it.cost)
    }

    /// The counter's last refusal, as it stands now.
    pub fn refusal(&self, now: Instant) -> CheckResult {
        let mut refusal = self.refusal;
        refusal.change(|it| it.aged(now.since(self.refused.1)));
        refusal
    }

    /// For what its counter has said to one who asked.
    pub fn on_answer(&mut self, check: &Check, result: CheckResult, now: Instant) {
        self.pace.on_answer(result.refuses(), now);
        self.waits_for_other = false;
        self.room = match result.reading().map(|it| (it.fit, it)) {
            Some((Fit::After(_), _)) => {
                (self.refusal, self.refused) = (result, (check.cost, now));
                0
            }
            Some((Fit::Now { .. }, it)) => it.remaining(&check.quota) + check.quota.overage,
            // A ban or `on_error` decides them all.
            _ => u64::MAX,
        };
    }

    /// For room that a stream of this worker gives back. The line asks for it at this time.
    pub fn on_refund(&mut self, time: Instant, timers: &mut Timers) {
        if self.pace.hasten(time) {
            let called = self.waiters.iter_mut().filter(|it| it.is_called).take(self.called);
            called.filter(|it| it.timer.is_some()).for_each(|it| it.wake_at(time, timers));
        }
    }

    /// Also for one that is in it already, and keeps its place.
    pub fn join(&mut self, ticket: Ticket, cost: u64, timers: &mut Timers) {
        let place = self.remove(&ticket, timers).unwrap_or_else(|| {
            self.waiters.partition_point(|it| it.ticket.arrived <= ticket.arrived)
        });
        let mut waiter = Waiter { ticket, cost, timer: None, is_called: false };
        waiter.wake_at(ticket.deadline, timers);
        self.waiters.insert(place, waiter);
        self.cost += cost;
    }

    /// Returns the place that it had.
    pub fn remove(&mut self, ticket: &Ticket, timers: &mut Timers) -> Option<usize> {
        let place = self.place_of(ticket)?;
        let waiter = self.waiters.remove(place)?;
        waiter.timer.into_iter().for_each(|timer| timers.remove(timer));
        self.cost -= waiter.cost;
        self.called -= usize::from(waiter.is_called);
        Some(place)
    }

    fn place_of(&self, Ticket { id, arrived, .. }: &Ticket) -> Option<usize> {
        let first = self.waiters.partition_point(|it| it.ticket.arrived < *arrived);
        let later = self.waiters.iter().skip(first).map(|it| &it.ticket);
        let place = later.take_while(|it| it.arrived == *arrived).position(|it| it.id == *id);
        Some(first + place?)
    }

    /// Calls the next ones, once all who were called have had their answers. Must follow each change.
    pub fn call_next(&mut self, timers: &mut Timers, now: Instant) {
        let Some(first) = self.waiters.front().filter(|_| self.called == 0) else { return };
        if first.cost < self.refused.0 && !self.waits_for_other {
            self.pace.resume(now);
        }
        let mut room = if self.waits_for_other { 0 } else { self.room };
        for waiter in &mut self.waiters {
            if self.called > 0 && waiter.cost.max(1) > room {
                break;
            }
            let is_hopeless = self.pace.rules_out(waiter.ticket.deadline, now);
            waiter.wake_at(if is_hopeless { now } else { self.pace.due }, timers);
            (waiter.is_called, self.called) = (true, self.called + 1);
            room = room.saturating_sub(waiter.cost.max(1));
        }
    }

    /// For one whose timer has fired.
    pub fn wake(&mut self, ticket: &Ticket, cost: u64, timers: &mut Timers, now: Instant) -> Next {
        let waiter = self.place_of(ticket).and_then(|it| self.waiters.get_mut(it));
        let Some(waiter) = waiter else { return Next::GiveUp };
        let is_over = now >= ticket.deadline || self.pace.rules_out(ticket.deadline, now);
        // The other rule may let it wait for longer.
        if (waiter.is_called && self.pace.due <= now) || (is_over && self.waits_for_other) {
            self.called += usize::from(!waiter.is_called);
            (waiter.timer, waiter.is_called) = (None, true);
            self.pace.on_ask();
            return Next::Ask;
        } else if is_over {
            return Next::GiveUp;
        }
        // One who was called with it has been refused since.
        self.join(*ticket, cost, timers);
        self.call_next(timers, now);
        Next::Wait
    }
}

impl Waiter {
    fn wake_at(&mut self, time: Instant, timers: &mut Timers) {
        let timer = timers.insert(time.min(self.ticket.deadline), self.ticket.id);
        self.timer.replace(timer).into_iter().for_each(|earlier| timers.remove(earlier));
    }
}
