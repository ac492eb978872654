//! Keeps a flood of requests from becoming a flood of log lines.

use crate::time::{Instant, Millis};

const WINDOW: Millis = Millis::seconds(10);

pub struct Throttle {
    lines_per_window: u32,
    window_ends: Instant,
    lines_left: u32,
    suppressed: u64,
}

impl Throttle {
    /// Allows this many lines in ten seconds.
    pub fn new(lines_per_window: u32) -> Self {
        Self { lines_per_window, window_ends: Instant::default(), lines_left: 0, suppressed: 0 }
    }

    /// Builds the line only if it may be logged, and adds how many were not.
    pub fn pass(&mut self, now: Instant, line: impl FnOnce() -> String) -> Option<String> {
        if now >= self.window_ends {
            (self.window_ends, self.lines_left) = (now + WINDOW, self.lines_per_window);
        }
        if self.lines_left == 0 {
            self.suppressed += 1;
            return None;
        }
        self.lines_left -= 1;
        Some(match std::mem::take(&mut self.suppressed) {
            0 => line(),
            count => format!("{} ({count} earlier lines suppressed)", line()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suppressed_lines_are_counted_in_the_next() {
        let mut throttle = Throttle::new(1);
        let lines =
            [0, 1, 9_999, 10_000].map(|now| throttle.pass(Instant(now), || "line".to_owned()));
        let lines = lines.each_ref().map(Option::as_deref);
        assert_eq!(lines, [Some("line"), None, None, Some("line (2 earlier lines suppressed)")]);
    }
}
