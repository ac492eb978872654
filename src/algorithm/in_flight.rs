//! The slots of open streams. Twin of `lua/in_flight.lua`, which gives the reasons.

use super::meter::{MAX_LAG, Meter, Refund, Usage};
use super::quota::Quota;
use super::reading::Receipt;
use crate::time::{Millis, Timestamp};

const SLICES: u64 = 8;
const MAX_ENTRIES: usize = 16;
/// Nobody knows when a stream will end, so this is only a hint.
const WAIT: Millis = Millis::seconds(1);

/// The slots that lapse together.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    lapses: Timestamp,
    slots: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InFlight {
    /// When the counter was last empty.
    since: Timestamp,
    /// The latest at which it was changed.
    time: Timestamp,
    /// In the order in which they lapse.
    entries: Vec<Entry>,
}

impl InFlight {
    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        let (since, time) = (Timestamp(numbers.next()?), Timestamp(numbers.next()?));
        let mut entries = Vec::new();
        while let Some(lapses) = numbers.next() {
            entries.push(Entry { lapses: Timestamp(lapses), slots: numbers.next()? });
        }
        Some(Self { since, time, entries })
    }
}

impl Meter for InFlight {
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        if self.time > now + quota.period.max(MAX_LAG) {
            let entry = Entry { lapses: now + quota.period, slots: self.used(quota, now) };
            let entries = Vec::from_iter((entry.slots > 0).then_some(entry));
            *self = Self { since: now, time: now, entries };
        }
    }

    fn used(&self, _: &Quota, now: Timestamp) -> u64 {
        self.entries.iter().filter(|entry| now < entry.lapses).map(|entry| entry.slots).sum()
    }

    fn falls_to(&self, _: &Quota, now: Timestamp, _: u64) -> Timestamp {
        now + WAIT
    }

    fn charge(&mut self, quota: &Quota, now: Timestamp, cost: u64) -> Receipt {
        self.entries.retain(|entry| now < entry.lapses);
        if self.entries.is_empty() {
            (self.since, self.time) = (now, now);
        }
        self.time = self.time.max(now);
        let lapses = (self.time + quota.period).rounded_down(quota.period / SLICES);
        let index = self.entries.iter().take_while(|entry| entry.lapses < lapses).count();
        match self.entries.get_mut(index) {
            Some(entry) if entry.lapses == lapses => entry.slots += cost,
            _ => self.entries.insert(index, Entry { lapses, slots: cost }),
        }
        if self.entries.len() > MAX_ENTRIES
            && let [first, next, ..] = &mut *self.entries
        {
            next.slots += first.slots;
            self.entries.remove(0);
        }
        Receipt { at: lapses, mark: self.since.0 }
    }

    fn refund(&mut self, quota: &Quota, now: Timestamp, Refund { amount, receipt, .. }: Refund) {
        self.adopt(quota, now);
        let is_held = receipt.mark == self.since.0 && now < receipt.at;
        if let Some(entry) = self.entries.iter_mut().find(|it| is_held && it.lapses == receipt.at) {
            entry.slots = entry.slots.saturating_sub(amount);
            self.entries.retain(|entry| now < entry.lapses && entry.slots > 0);
            self.time = self.time.max(now);
        }
    }

    /// Other Envoys' streams end unseen, so the fallback counts its own and follows no reading.
    fn assume(&mut self, _: &Quota, _: Timestamp, _: Usage) {}

    fn expires_at(&self) -> Timestamp {
        self.entries.last().map_or(Timestamp::EPOCH, |last| last.lapses)
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        [self.since.0, self.time.0].into_iter().for_each(&mut *put);
        self.entries.iter().flat_map(|entry| [entry.lapses.0, entry.slots]).for_each(put);
    }
}
