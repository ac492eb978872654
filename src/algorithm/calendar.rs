//! Boundaries of the UTC calendar. Twin of `lua/calendar.lua`.

use jiff::{ToSpan, tz::Offset};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::time::{Millis, Timestamp};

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
            Self::Minute => Millis::seconds(60),
            Self::Hour => Millis::seconds(3600),
            Self::Day => Millis::DAY,
            Self::Week => Millis::DAY * 7,
            Self::Month => Millis::DAY * 31,
            Self::Year => Millis::DAY * 366,
        }
    }

    /// The first boundary after `time`.
    pub fn next_boundary(self, time: Timestamp) -> Timestamp {
        let length = self.longest();
        match self {
            Self::Minute | Self::Hour | Self::Day => time.rounded_down(length) + length,
            // Counted from 1 January 1970, weeks would start on Thursday, four days before Monday.
            Self::Week => (time + Millis::DAY * 3).rounded_down(length) + Millis::DAY * 4,
            Self::Month | Self::Year => self.next_first_day(time).unwrap_or(time + length),
        }
    }

    fn next_first_day(self, time: Timestamp) -> Option<Timestamp> {
        let instant = jiff::Timestamp::from_millisecond(time.0.try_into().ok()?).ok()?;
        let today = Offset::UTC.to_datetime(instant).date();
        let last = if self == Self::Year { today.last_of_year() } else { today.last_of_month() };
        let first = last.checked_add(1.day()).ok()?;
        Offset::UTC.to_timestamp(first.into()).ok()?.as_millisecond().try_into().ok().map(Timestamp)
    }
}
