//! Requests over time, in a fixed number of rows however long the log.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::output::table;
use crate::time::{Millis, Timestamp};

const MAX_ROWS: u64 = 24;
const BAR_WIDTH: u64 = 40;
/// From a second to 5 s, 10 s, 30 s, a minute, and so on to a day. After that, rows double.
const GROWTH: [u64; 11] = [5, 2, 3, 2, 5, 2, 3, 2, 3, 2, 4];

#[derive(Default, Serialize)]
pub struct TimelineRow {
    pub from: String,
    pub admitted: u64,
    pub refused: u64,
}

#[derive(Default)]
pub struct Timeline {
    widenings: usize,
    rows: BTreeMap<u64, TimelineRow>,
}

fn growth(widening: usize) -> u64 {
    GROWTH.get(widening).copied().unwrap_or(2)
}

impl Timeline {
    fn width(&self) -> Millis {
        Millis::seconds((0..self.widenings).map(growth).product())
    }

    fn row_of(&self, time: Timestamp) -> u64 {
        time.0 / self.width().0
    }

    /// `time` moves backwards only for a request that was held.
    pub fn add(&mut self, time: Timestamp, is_admitted: bool) {
        while self
            .rows
            .first_key_value()
            .is_some_and(|(first, _)| self.row_of(time).saturating_sub(*first) >= MAX_ROWS)
        {
            for (index, narrow) in std::mem::take(&mut self.rows) {
                let wide = self.rows.entry(index / growth(self.widenings)).or_default();
                wide.admitted += narrow.admitted;
                wide.refused += narrow.refused;
            }
            self.widenings += 1;
        }
        let row = self.rows.entry(self.row_of(time)).or_default();
        *if is_admitted { &mut row.admitted } else { &mut row.refused } += 1;
    }

    pub fn into_rows(mut self) -> Vec<TimelineRow> {
        let width = self.width();
        let ends = self.rows.keys().next().copied().zip(self.rows.keys().next_back().copied());
        let row = |index: u64| {
            let from = jiff::Timestamp::from_millisecond((width * index).0 as i64)
                .unwrap_or_default()
                .to_string();
            TimelineRow { from, ..self.rows.remove(&index).unwrap_or_default() }
        };
        ends.into_iter().flat_map(|(first, last)| first..=last).map(row).collect()
    }
}

pub fn draw(rows: &[TimelineRow]) -> String {
    let most = rows.iter().map(|row| row.admitted + row.refused).max().unwrap_or(1);
    let bar = |mark: &str, count: u64| mark.repeat((count * BAR_WIDTH).div_ceil(most) as usize);
    let row = |TimelineRow { from, admitted, refused }: &TimelineRow| {
        [
            from.clone(),
            admitted.to_string(),
            refused.to_string(),
            bar("░", *admitted) + &bar("█", *refused),
        ]
    };
    table(["FROM", "ADMITTED", "REFUSED", "░ admitted  █ refused"], rows.iter().map(row))
}
