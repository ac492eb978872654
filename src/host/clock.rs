//! Envoy's clock.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;

use crate::algorithm::Millis;
use crate::limiter::Now;

#[derive(Default)]
pub struct Clock {
    last: Duration,
    /// How far the wall clock has been set back in all.
    set_back: Duration,
}

impl Clock {
    pub fn read(&mut self) -> Now {
        let time = hostcalls::get_current_time()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let wall = time.unwrap_or(self.last);
        self.set_back += self.last.saturating_sub(wall);
        self.last = wall;
        Now { steady: millis(self.last_steady()), wall: millis(wall) }
    }

    /// The steady time of the last reading, in full precision.
    pub fn last_steady(&self) -> Duration {
        self.last + self.set_back
    }
}

fn millis(time: Duration) -> Millis {
    time.as_secs() * 1000 + Millis::from(time.subsec_millis())
}
