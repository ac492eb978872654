//! The fixed window, on a period or on the calendar. Twin of `lua/fixed_window.lua`.

use super::meter::{MAX_LAG, Meter, Refund, Usage};
use super::quota::{Algorithm, Quota};
use super::reading::Receipt;
use crate::time::{Millis, Timestamp};

const MAX_WINDOWS: usize = 4;
const MAX_USED: u64 = 1 << 52;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Window {
    /// When its first request came.
    opened: Timestamp,
    closes: Timestamp,
    used: u64,
}

/// No request ends a window early. If the period becomes shorter, as by a mistake that is then rolled
/// back, the long window goes on counting, and the short ones are counted inside it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FixedWindow {
    /// Oldest first.
    windows: Vec<Window>,
}

fn closing_time(quota: &Quota, opened: Timestamp) -> Timestamp {
    match quota.algorithm {
        Algorithm::Calendar(unit) => unit.next_boundary(opened),
        _ => opened + quota.period,
    }
}

impl Window {
    fn new(quota: &Quota, opened: Timestamp, used: u64) -> Self {
        Self { opened, closes: closing_time(quota, opened), used }
    }

    fn is_open(&self, quota: &Quota, now: Timestamp) -> bool {
        now < self.closes.min(closing_time(quota, self.opened))
    }

    /// Whether the clock has been set back by more than the window's length.
    fn is_ahead(&self, quota: &Quota, now: Timestamp) -> bool {
        self.opened > now + quota.period.max(self.closes.since(self.opened)).max(MAX_LAG)
    }
}

impl FixedWindow {
    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        let mut windows = Vec::new();
        while let Some(opened) = numbers.next().map(Timestamp) {
            let (closes, used) = (Timestamp(numbers.next()?), numbers.next()?);
            windows.push(Window { opened, closes, used });
        }
        Some(Self { windows })
    }

    /// The one that counts under this quota.
    fn own(&self, quota: &Quota, now: Timestamp) -> Option<&Window> {
        self.windows.iter().find(|window| window.is_open(quota, now))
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
            let window = Window::new(quota, if self.windows.is_empty() { served } else { now }, 0);
            self.windows.truncate(MAX_WINDOWS - 1);
            self.windows.push(window);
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
        let closes = closing_time(quota, outer.opened);
        // The outer window is this quota's and needs no change. In that usual case the script reads no other.
        if (outer.opened..closes).contains(&now) && closes <= outer.closes {
            return;
        }
        if outer.is_ahead(quota, now) {
            self.windows = vec![Window::new(quota, now, outer.used)];
        }
        self.windows.retain(|window| now < window.closes && !window.is_ahead(quota, now));
        if let Some(own) = self.windows.iter_mut().find(|window| window.is_open(quota, now)) {
            own.closes = own.closes.max(closing_time(quota, own.opened));
        }
    }

    fn used(&self, quota: &Quota, now: Timestamp) -> u64 {
        self.own(quota, now).map_or(0, |own| own.used)
    }

    fn falls_to(&self, quota: &Quota, now: Timestamp, _: u64) -> Timestamp {
        self.own(quota, now).map_or(now, |own| closing_time(quota, own.opened))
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

    fn assume(&mut self, quota: &Quota, _: Timestamp, Usage { used, falls_at, .. }: Usage) {
        // On a calendar, the middle of the window is in the right one even if the clocks differ.
        let is_calendar = matches!(quota.algorithm, Algorithm::Calendar(_));
        let opened = falls_at - if is_calendar { quota.period / 2 } else { quota.period };
        self.windows.clear();
        // An empty counter says nothing of its window, so the next charge opens one.
        self.windows.extend((used > 0).then(|| Window::new(quota, opened, used)));
    }

    fn expires_at(&self) -> Timestamp {
        self.windows.iter().map(|window| window.closes).max().unwrap_or_default()
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        self.windows.iter().flat_map(|it| [it.opened.0, it.closes.0, it.used]).for_each(put);
    }
}
