//! Boundaries of the UTC calendar. Twin of `lua/calendar.lua`.

use jiff::{Timestamp, ToSpan, tz::Offset};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Millis;

const DAY: Millis = 86_400_000;

/// A unit of the UTC calendar. Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Calendar {
    Minute = 1,
    Hour = 2,
    Day = 3,
    Week = 4,
    Month = 5,
    Year = 6,
}

impl Calendar {
    /// The longest that this unit can be.
    pub fn longest(self) -> Millis {
        match self {
            Self::Minute => 60_000,
            Self::Hour => 3_600_000,
            Self::Day => DAY,
            Self::Week => 7 * DAY,
            Self::Month => 31 * DAY,
            Self::Year => 366 * DAY,
        }
    }

    /// The first boundary after `time`.
    pub fn next_boundary(self, time: Millis) -> Millis {
        let length = self.longest();
        match self {
            Self::Minute | Self::Hour | Self::Day => time - time % length + length,
            // 1 January 1970 came three days after a Monday.
            Self::Week => time + length - (time + 3 * DAY) % length,
            Self::Month | Self::Year => self.next_first_day(time).unwrap_or(time + length),
        }
    }

    fn next_first_day(self, time: Millis) -> Option<Millis> {
        let instant = Timestamp::from_millisecond(time.try_into().ok()?).ok()?;
        let today = Offset::UTC.to_datetime(instant).date();
        let last = if self == Self::Year { today.last_of_year() } else { today.last_of_month() };
        let first = last.checked_add(1.day()).ok()?;
        Offset::UTC.to_timestamp(first.into()).ok()?.as_millisecond().try_into().ok()
    }
}
