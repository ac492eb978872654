//! How many Envoys share the counters in Redis, as all workers of this one know it.

use crate::time::{Millis, Timestamp};

/// Beats are quick after a start or a change, since Envoys tend to come together.
const MIN_INTERVAL: Millis = Millis(20);
const MAX_INTERVAL: Millis = Millis::seconds(1);
/// A lower count is believed once it has lasted this long. After an outage, the first Envoy that
/// reaches Redis finds itself alone.
const PATIENCE: Millis = Millis::seconds(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fleet {
    /// Zero until Redis has first answered.
    pub size: u64,
    sent: Timestamp,
    answered: Timestamp,
    /// When the size last changed, and when there was last no reason to lower it.
    changed: Timestamp,
    confirmed: Timestamp,
}

/// The time between two readings of a clock that may have been set back.
fn gap(one: Timestamp, other: Timestamp) -> Millis {
    Millis(one.0.abs_diff(other.0))
}

impl Fleet {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut numbers = bytes.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it));
        let [size, times @ ..] = [(); 5].map(|()| numbers.next().unwrap_or(0));
        let [sent, answered, changed, confirmed] = times.map(Timestamp);
        Self { size, sent, answered, changed, confirmed }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let Self { size, sent, answered, changed, confirmed } = self;
        [size, sent.0, answered.0, changed.0, confirmed.0].map(u64::to_le_bytes).concat()
    }

    /// How long until the next beat is due.
    pub fn wait(&self, now: Timestamp) -> Millis {
        let interval = (gap(self.sent, self.changed) / 2).max(MIN_INTERVAL).min(MAX_INTERVAL);
        interval.saturating_sub(gap(now, self.sent))
    }

    /// Whether a beat is due, which the caller must then send.
    pub fn take_beat(&mut self, now: Timestamp) -> bool {
        let is_due = self.wait(now) == Millis::ZERO;
        self.sent = if is_due { now } else { self.sent };
        is_due
    }

    pub fn on_count(&mut self, count: u64, now: Timestamp) {
        if count >= self.size || gap(now, self.answered) > MAX_INTERVAL * 2 {
            self.confirmed = now;
        }
        if count > self.size || gap(now, self.confirmed) > PATIENCE {
            (self.size, self.changed, self.confirmed) = (count, now, now);
        }
        self.answered = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(answers: &[(u64, u64)]) -> Vec<u64> {
        let mut fleet = Fleet::default();
        let answer = |&(second, count): &(u64, u64)| {
            fleet.on_count(count, Timestamp(second * 1000));
            fleet.size
        };
        answers.iter().map(answer).collect()
    }

    #[test]
    fn the_size_rises_at_once_and_falls_after_five_seconds() {
        let answers = [(1, 2), (2, 4), (3, 1), (5, 1), (7, 3), (8, 3), (9, 4)];
        assert_eq!(sizes(&answers), [2, 4, 4, 4, 4, 3, 4]);
    }

    #[test]
    fn an_outage_is_no_time_in_which_the_fleet_was_smaller() {
        assert_eq!(sizes(&[(1, 4), (60, 1), (62, 2), (64, 2), (66, 2)]), [4, 4, 4, 4, 2]);
    }
}
