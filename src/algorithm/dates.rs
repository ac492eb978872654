//! The Gregorian calendar, in days since 1 January 1970 and months since January of the year 0.
//!
//! `lua/calendar.lua` needs the same sums, and the module is smaller without a library for them.

pub const MINUTE: i64 = 60_000;
pub const DAY: i64 = 86_400_000;

pub fn first_day_of(month: i64) -> i64 {
    // In a year that starts in March, the leap day comes last.
    let (year, month) = ((month - 2) / 12, (month - 2) % 12);
    365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 719_468
}

pub fn month_of(day: i64) -> i64 {
    // 400 years have 146,097 days.
    let mut month = 1970 * 12 + day * 4800 / 146_097 + 1;
    while first_day_of(month) > day {
        month -= 1;
    }
    month
}

/// From 0 for Sunday.
pub fn weekday_of(day: i64) -> i64 {
    (day + 4).rem_euclid(7)
}
