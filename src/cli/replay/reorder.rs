//! Puts lines in order of time. A proxy logs a request when it ends, under the time that it began.

use std::collections::BTreeMap;

use super::line::Logged;
use crate::time::{Millis, Timestamp};

/// However busy the log, no more than this much of it is held back.
const MAX_HELD_BYTES: usize = 16 << 20;

pub struct Reorder {
    span: Millis,
    held: BTreeMap<(Timestamp, u64), Logged>,
    held_bytes: usize,
    pushed: u64,
    /// Of the last line, so that one wrong date does not hurry the rest.
    last_time: Timestamp,
}

impl Reorder {
    pub fn new(span: Millis) -> Self {
        Self { span, held: BTreeMap::new(), held_bytes: 0, pushed: 0, last_time: Timestamp::EPOCH }
    }

    pub fn push(&mut self, logged: Logged) {
        self.pushed += 1;
        self.held_bytes += logged.size;
        self.last_time = logged.time;
        self.held.insert((logged.time, self.pushed), logged);
    }

    /// The earliest line, if no earlier one is expected any more.
    pub fn pop_settled(&mut self) -> Option<Logged> {
        let ((earliest, _), _) = self.held.first_key_value()?;
        let is_settled =
            *earliest + self.span <= self.last_time || self.held_bytes > MAX_HELD_BYTES;
        is_settled.then(|| self.pop())?
    }

    pub fn pop(&mut self) -> Option<Logged> {
        self.held
            .pop_first()
            .map(|(_, logged)| logged)
            .inspect(|logged| self.held_bytes -= logged.size)
    }
}
