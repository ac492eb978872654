//! The fixed window, on a period or on the calendar. Twin of `lua/fixed_window.lua` and `lua/plan.lua`.

use super::calendar::{Calendar, Unit};
use super::meter::{MAX_LAG, Meter, Refund, Usage};
use super::quota::{MAX_COUNT, MAX_PEAK, Quota};
use super::reading::{Receipt, Rise};
use crate::time::{Millis, Timestamp};

const MAX_WINDOWS: usize = 4;
const MAX_USED: u64 = 1 << 52;
const MAX_TIME: Timestamp = Timestamp(1 << 48);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Window {
    /// When its first request came.
    pub opened: Timestamp,
    pub closes: Timestamp,
    pub used: u64,
    /// The number of its calendar's unit, if that does not close it at this time in UTC. Otherwise 0.
    unit: u64,
    /// What an operator has added to its limit.
    pub granted: u64,
    /// Under `notify`, the highest percentage of that limit which it has reached.
    peak: u64,
}

/// No request ends a window early. If the period becomes shorter, as by a mistake that is then rolled
/// back, the long window goes on counting, and the short ones are counted inside it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FixedWindow {
    /// Oldest first. While none is open, a calendar's last one stays, so that the next does not end too soon.
    pub windows: Vec<Window>,
}

impl Window {
    /// As it is if it opens under this quota, after one that closed at that time.
    fn ending(self, quota: &Quota, closed: Option<Timestamp>) -> Self {
        let Some(calendar) = quota.calendar() else {
            return Self { closes: self.opened + quota.period, unit: 0, ..self };
        };
        let closes = closed.map(|closed| calendar.end_after(closed, self.opened));
        self.closing_at(
            closes.unwrap_or_else(|| calendar.next_boundary(self.opened)),
            calendar.unit,
        )
    }

    fn closing_at(self, closes: Timestamp, unit: Unit) -> Self {
        let unmarked = Self { closes, unit: 0, ..self };
        if unmarked.is_of(unit) { unmarked } else { Self { unit: unit as u64, ..unmarked } }
    }

    pub fn is_of(&self, unit: Unit) -> bool {
        self.unit == unit as u64
            || (self.unit == 0 && self.closes == Calendar::plain(unit).next_boundary(self.opened))
    }

    /// A window of the quota's unit keeps its end, whatever has become of the client's calendar.
    pub fn closing_time(&self, quota: &Quota) -> Timestamp {
        match quota.calendar() {
            Some(calendar) if self.is_of(calendar.unit) => self.closes,
            Some(calendar) => calendar.next_boundary(self.opened),
            None => self.opened + quota.period,
        }
    }

    fn is_open(&self, quota: &Quota, now: Timestamp) -> bool {
        now < self.closes && now < self.closing_time(quota)
    }

    /// Whether the clock has been set back by more than the window's length.
    fn is_ahead(&self, quota: &Quota, now: Timestamp) -> bool {
        self.opened > now + quota.period.max(self.closes.since(self.opened)).max(MAX_LAG)
    }
}

impl FixedWindow {
    /// The last window may lack its last three numbers.
    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        let mut windows = Vec::new();
        while let Some(opened) = numbers.next().map(Timestamp) {
            let (closes, used) = (Timestamp(numbers.next()?), numbers.next()?);
            let [unit, granted, peak] = [(); 3].map(|()| numbers.next().unwrap_or(0));
            windows.push(Window { opened, closes, used, unit, granted, peak });
        }
        Some(Self { windows })
    }

    /// Nothing if the value is no counter.
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn from_redis(mut packed: &[u8]) -> Option<Self> {
        let mut numbers = Vec::new();
        while !packed.is_empty() {
            numbers.push(rmp::decode::read_int(&mut packed).ok().filter(|it| *it <= MAX_USED)?);
        }
        let is_dated = |it: &Window| it.opened.max(it.closes) <= MAX_TIME;
        Self::from_numbers(numbers.into_iter()).filter(|it| it.windows.iter().all(is_dated))
    }

    /// The one that counts under this quota.
    pub fn own(&self, quota: &Quota, now: Timestamp) -> Option<&Window> {
        self.windows.iter().find(|window| window.is_open(quota, now))
    }

    fn own_mut(&mut self, quota: &Quota, now: Timestamp) -> Option<&mut Window> {
        self.windows.iter_mut().find(|window| window.is_open(quota, now))
    }

    /// Charges its own window and those around it. If none is open, one opens at `served`.
    fn charge_at(
        &mut self,
        quota: &Quota,
        now: Timestamp,
        cost: u64,
        served: Timestamp,
    ) -> Receipt {
        if self.own(quota, now).is_none() {
            let closed = self.windows.pop_if(|last| last.closes <= now).map(|it| it.closes);
            let opened = if self.windows.is_empty() { served } else { now };
            self.windows.truncate(MAX_WINDOWS - 1);
            self.windows.push(Window { opened, ..Window::default() }.ending(quota, closed));
        }
        let (Some(own), Some(outermost)) = (self.own(quota, now), self.windows.first()) else {
            return Receipt::default();
        };
        let receipt = Receipt { at: own.opened, mark: own.opened.since(outermost.opened).0 };
        self.charged_by(receipt).for_each(|it| it.used = (it.used + cost).min(MAX_USED));
        receipt
    }

    fn charged_by(&mut self, receipt: Receipt) -> impl Iterator<Item = &mut Window> {
        let openings = receipt.at - Millis(receipt.mark)..=receipt.at;
        self.windows.iter_mut().filter(move |window| openings.contains(&window.opened))
    }
}

impl Meter for FixedWindow {
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        let Some(&outer) = self.windows.first() else { return };
        let closes = outer.closing_time(quota);
        // The outer window is this quota's and needs no change. In that usual case the script reads no other.
        if (outer.opened..closes).contains(&now) && closes <= outer.closes {
            return;
        }
        if outer.is_ahead(quota, now) {
            self.windows = vec![Window { opened: now, ..outer }.ending(quota, None)];
        }
        self.windows.retain(|window| now < window.closes && !window.is_ahead(quota, now));
        if self.windows.is_empty() && quota.calendar().is_some_and(|it| outer.is_of(it.unit)) {
            self.windows.push(outer);
        }
        if let Some(own) = self.own_mut(quota, now).filter(|it| it.closing_time(quota) > it.closes)
        {
            *own = own.ending(quota, None);
        }
    }

    fn used(&self, quota: &Quota, now: Timestamp) -> u64 {
        self.own(quota, now).map_or(0, |own| own.used)
    }

    fn granted(&self, quota: &Quota, now: Timestamp) -> u64 {
        quota.calendar().and_then(|_| self.own(quota, now)).map_or(0, |own| own.granted)
    }

    fn falls_to(&self, quota: &Quota, now: Timestamp, _: u64) -> Timestamp {
        self.own(quota, now).map_or(now, |own| own.closing_time(quota))
    }

    fn charge(&mut self, quota: &Quota, now: Timestamp, cost: u64) -> Receipt {
        self.charge_at(quota, now, cost, now)
    }

    fn backdate(&mut self, quota: &Quota, now: Timestamp, cost: u64, age: Millis) {
        self.charge_at(quota, now, cost, now - age);
    }

    fn refund(&mut self, _: &Quota, _: Timestamp, Refund { amount, receipt, .. }: Refund) {
        self.charged_by(receipt).for_each(|it| it.used = it.used.saturating_sub(amount));
    }

    fn grant(&mut self, quota: &Quota, now: Timestamp, amount: i64) {
        self.charge(quota, now, 0);
        if let Some(own) = self.own_mut(quota, now) {
            own.granted = own.granted.saturating_add_signed(amount).min(MAX_COUNT);
        }
    }

    fn raise_peak(&mut self, quota: &Quota, now: Timestamp, refused: Option<u64>) -> Rise {
        let Some(Window { used, granted, peak, .. }) = self.own_mut(quota, now) else {
            return Rise::NONE;
        };
        let (limit, capacity) = ((quota.limit + *granted).max(1), quota.capacity() + *granted);
        let is_spent = refused.is_some_and(|cost| cost <= *used && *used + cost.max(1) > capacity);
        let reached = (100 * if is_spent { limit.max(*used) } else { *used } / limit).min(MAX_PEAK);
        if reached <= *peak {
            return Rise::NONE;
        }
        Rise { from: std::mem::replace(peak, reached) as u16, to: reached as u16 }
    }

    fn assume(&mut self, quota: &Quota, now: Timestamp, usage: Usage) {
        let Usage { used, granted, falls_at, .. } = usage;
        let window = |opened| Window { opened, used, granted, ..Window::default() };
        // On a calendar, the middle of the window is in the right one even if the clocks differ.
        let middle = falls_at - quota.period / 2;
        let window = match quota.calendar() {
            None => window(falls_at - quota.period).ending(quota, None),
            // A grant alone tells nothing of when its window ends.
            Some(_) if used == 0 => window(now).ending(quota, None),
            Some(Calendar { anchor: None, .. }) => window(middle).ending(quota, None),
            // After a change of the client's calendar, only Redis knows where the window ends.
            Some(calendar) => {
                let passed = Some(calendar.next_boundary(middle)).filter(|it| *it <= now);
                window(passed.unwrap_or(middle)).closing_at(falls_at, calendar.unit)
            }
        };
        self.windows.clear();
        // An empty counter says nothing of its window, so the next charge opens one.
        self.windows.extend((used + granted > 0).then_some(window));
    }

    fn expires_at(&self) -> Timestamp {
        self.windows.iter().map(|window| window.closes).max().unwrap_or_default()
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        for Window { opened, closes, used, unit, granted, peak } in &self.windows {
            let is_plain = self.windows.len() == 1 && unit + granted + peak == 0;
            let numbers = [opened.0, closes.0, *used, *unit, *granted, *peak];
            numbers.into_iter().take(if is_plain { 3 } else { 6 }).for_each(&mut *put);
        }
    }
}
