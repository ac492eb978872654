//! The IANA time zones, each by its current rule. `build/zones.rs` writes the table.

use std::fmt::{self, Display};

use super::dates::{DAY, MINUTE, first_day_of, month_of, weekday_of};

/// Times and offsets from UTC are in minutes:
///
/// - The time since which the rule holds, and the offset before that
/// - The standard offset, and that of the summer
/// - For the start of summer time and then for its end: the month from 1, the week from 1 to 5 for the
///   last, the weekday from 0 for Sunday, and the time after that day's midnight in UTC
pub type Rule = [i32; 12];

include!(concat!(env!("OUT_DIR"), "/zones.rs"));

/// A place in the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Zone(pub u16);

impl Zone {
    pub const UTC: Self = Self(UTC);

    /// In any letter case.
    pub fn named(name: &str) -> Option<Self> {
        fn folded(text: &str) -> impl Iterator<Item = u8> {
            text.bytes().map(|byte| byte.to_ascii_lowercase())
        }
        let place = NAMES.binary_search_by(|(known, _)| folded(known).cmp(folded(name))).ok()?;
        Some(Self(place as u16))
    }

    #[cfg(test)]
    pub fn all() -> impl Iterator<Item = Self> {
        (0..NAMES.len() as u16).map(Self)
    }

    pub fn rule(self) -> &'static Rule {
        let rule = NAMES.get(usize::from(self.0)).and_then(|it| RULES.get(usize::from(it.1)));
        rule.unwrap_or(&[0; 12])
    }

    pub fn has_summer_time(self) -> bool {
        let [_, _, standard, summer, ..] = self.rule();
        standard != summer
    }

    /// How far its clocks are ahead of UTC at a time, both in milliseconds.
    pub fn offset(self, time: i64) -> i64 {
        let [since, earlier, standard, summer, changes @ ..] = self.rule().map(i64::from);
        let january = month_of(time / DAY) / 12 * 12;
        let has_changed = |[month, week, weekday, minutes]: [i64; 4]| {
            let (first, next) = (first_day_of(january + month - 1), first_day_of(january + month));
            let day = first + (weekday - weekday_of(first)).rem_euclid(7) + 7 * (week - 1);
            time >= (if day < next { day } else { day - 7 }) * DAY + minutes * MINUTE
        };
        let minutes = match changes.as_chunks().0 {
            _ if time < since * MINUTE => earlier,
            // In the south, summer time ends in an earlier month than it starts.
            [start, end] if standard != summer => {
                let is_between = has_changed(*start) != has_changed(*end);
                if is_between == (start < end) { summer } else { standard }
            }
            _ => standard,
        };
        minutes * MINUTE
    }
}

impl Display for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(NAMES.get(usize::from(self.0)).map_or("", |(name, _)| name))
    }
}
