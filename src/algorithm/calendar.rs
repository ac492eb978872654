//! Where a calendar's windows end. Twin of `lua/calendar.lua`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::dates::{DAY, first_day_of, month_of, weekday_of};
use super::zone::Zone;
use crate::time::{Millis, Timestamp};

/// A unit of the calendar. Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Calendar")]
pub enum Unit {
    Minute = 1,
    Hour = 2,
    Day = 3,
    Week = 4,
    Month = 5,
    Year = 6,
}

impl Unit {
    /// The longest that it can be in UTC.
    pub fn longest(self) -> Millis {
        match self {
            Self::Minute => Millis::seconds(60),
            Self::Hour => Millis::seconds(3600),
            Self::Day => Millis::DAY,
            Self::Week => Millis::DAY * 7,
            Self::Month => Millis::DAY * 31,
            Self::Year => Millis::DAY * 366,
        }
    }

    /// No window ends sooner than this after the one before it, so a change of a client's calendar brings
    /// no early quota. It leaves room for summer time, and for a move to a zone nearby.
    pub fn shortest(self) -> Millis {
        match self {
            Self::Minute => Millis::seconds(30),
            Self::Hour => Millis::seconds(55 * 60),
            Self::Day => Millis::seconds(22 * 3600),
            Self::Week => Millis::DAY * 6,
            Self::Month => Millis::DAY * 27,
            Self::Year => Millis::DAY * 364,
        }
    }
}

/// What a client's calendar has of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Anchor {
    /// The day on which a month starts. A shorter month starts on its last.
    pub renews: u8,
    pub zone: Zone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Calendar {
    pub unit: Unit,
    /// Unset in a rule that has neither `renews` nor `zone`.
    pub anchor: Option<Anchor>,
}

impl Calendar {
    pub const fn plain(unit: Unit) -> Self {
        Self { unit, anchor: None }
    }

    /// Whether all of its windows are as long as its unit's longest.
    pub fn is_even(self) -> bool {
        match self.unit {
            Unit::Minute | Unit::Hour => true,
            Unit::Day | Unit::Week => !self.anchor.is_some_and(|it| it.zone.has_summer_time()),
            Unit::Month | Unit::Year => false,
        }
    }

    /// The first boundary after `time`.
    pub fn next_boundary(self, Timestamp(time): Timestamp) -> Timestamp {
        let time = time as i64;
        let local = time + self.offset(time);
        let today = local.div_euclid(DAY);
        let day = match self.unit {
            Unit::Minute | Unit::Hour => {
                let length = self.unit.longest().0 as i64;
                return Timestamp((time + length - local.rem_euclid(length)) as u64);
            }
            Unit::Day => today + 1,
            Unit::Week => today + 7 - weekday_of(today - 1),
            Unit::Month => {
                let (month, renews) = (month_of(today), self.anchor.map_or(1, |it| it.renews));
                let renewal = |month| {
                    (first_day_of(month) + i64::from(renews)).min(first_day_of(month + 1)) - 1
                };
                renewal(month + i64::from(renewal(month) <= today))
            }
            Unit::Year => first_day_of(month_of(today) / 12 * 12 + 12),
        };
        Timestamp(self.first_instant_of(day) as u64)
    }

    /// The end of a window that opens `now`, after one that closed at that time.
    pub fn end_after(self, closed: Timestamp, now: Timestamp) -> Timestamp {
        self.next_boundary(now.max(closed + self.unit.shortest() - Millis(1)))
    }

    /// The first of two midnights, or the moment at which the clocks skip it.
    fn first_instant_of(self, day: i64) -> i64 {
        let midnight = day * DAY;
        let by_old_offset = midnight - self.offset(midnight - DAY);
        let offset = self.offset(by_old_offset);
        if self.offset(midnight - offset) == offset { midnight - offset } else { by_old_offset }
    }

    fn offset(self, time: i64) -> i64 {
        self.anchor.map_or(0, |it| it.zone.offset(time))
    }
}
