//! Reads fixed windows as they are stored, since the script tells nothing of one that has closed.

use std::ops::Range;

use anyhow::{Context, Result};

use super::rows::Row;
use crate::algorithm::{Calendar, FixedWindow, Quota, Window};
use crate::cli::census::{Found, Page, Part};
use crate::cli::redis::{Answer, Request, command};
use crate::policy::StoredKey;
use crate::store::redis::Cause;
use crate::store::redis::resp::{self, Reply};
use crate::time::{Millis, Timestamp};

/// One for each client that has used or was granted something in the window that is asked for.
pub fn rows(found: &[Found], previous: bool, now: Timestamp, page: &mut Page) -> Result<Vec<Row>> {
    let requests = found.iter().flat_map(|it| {
        let own = it.counter.as_str().to_owned();
        let other =
            if previous { StoredKey::previous(&it.counter) } else { StoredKey::inner(&own) };
        [own, other].map(|key| Request::Plain(command(&[b"GET", key.as_bytes()])))
    });
    let answers = page.servers.ask_each(page.server, &Vec::from_iter(requests))?;
    let mut rows = Vec::new();
    for (found, [own, other]) in found.iter().zip(answers.as_chunks().0) {
        let (Some(own), Some(other)) = (windows(own, page)?, windows(other, page)?) else {
            page.left_out.add_damaged(found.counter.clone());
            continue;
        };
        // The counter's own key stands for both, unless a reset has deleted it.
        if found.part == Part::Previous && !own.is_empty() {
            continue;
        }
        let (quota, check) = found.check().context("a rule has a quota")?;
        let calendar = check.quota.calendar();
        let known = calendar.filter(|_| found.client.unknown_of_calendar(found.rule).is_none());
        let window = match previous {
            true => last_closed(&[own, other].concat(), &check.quota, known, now),
            false => open(own, other, &check.quota, now),
        };
        if let Some(window @ Window { used, granted, .. }) =
            window.filter(|it| it.used + it.granted > 0)
        {
            let granted = if calendar.is_some() { granted } else { 0 };
            let span = span(&window, &check.quota, known);
            rows.push(Row::new(found, quota, (used, granted), Some(span)));
        }
    }
    Ok(rows)
}

/// Nothing if the key holds something else.
fn windows(answer: &Answer, page: &mut Page) -> Result<Option<Vec<Window>>> {
    let bytes = match answer {
        Err(failure) if failure.cause == Cause::WrongType => return Ok(None),
        Err(failure) => return page.tolerate(failure.clone()).map(|()| Some(Vec::new())),
        Ok(bytes) => bytes,
    };
    Ok(match resp::parse(bytes)?.0 {
        Reply::Bytes(packed) => FixedWindow::from_redis(packed).map(|it| it.windows),
        _ => Some(Vec::new()),
    })
}

fn open(mut own: Vec<Window>, inner: Vec<Window>, quota: &Quota, now: Timestamp) -> Option<Window> {
    let outer = own.first()?.opened;
    own.extend(inner.into_iter().filter(|window| window.opened > outer));
    FixedWindow { windows: own }.own(quota, now).copied()
}

/// Keys outlast the next window by a few days, since they are kept for the longest that it can be.
fn last_closed(
    windows: &[Window],
    quota: &Quota,
    calendar: Option<Calendar>,
    now: Timestamp,
) -> Option<Window> {
    let unit = quota.calendar()?.unit;
    let last = windows.iter().find(|it| it.closes <= now && it.is_of(unit))?;
    let next_ends =
        calendar.map_or(last.closes + quota.period, |it| it.end_after(last.closes, last.closes));
    let in_current = windows.first().filter(|it| now < it.closes).map_or(now, |it| it.opened);
    (in_current < next_ends).then_some(*last)
}

/// Only its first request is stored, so the start is worked out, if the window is of this calendar.
fn span(window: &Window, quota: &Quota, calendar: Option<Calendar>) -> Range<Timestamp> {
    let end = window.closing_time(quota);
    let start = calendar.filter(|it| it.next_boundary(window.opened) == end).and_then(|calendar| {
        let earlier = window.opened - quota.period - quota.period.min(Millis::DAY);
        let boundaries =
            std::iter::successors(Some(earlier), |it| Some(calendar.next_boundary(*it)));
        boundaries.skip(1).take_while(|boundary| *boundary <= window.opened).last()
    });
    start.unwrap_or(window.opened)..end
}
