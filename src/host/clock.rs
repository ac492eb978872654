//! Envoy's two clocks.

use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;

use super::abi;
use crate::invariant::Required;
use crate::time::{Instant, Millis, Now, Timestamp};

/// Each clock is a host call. Between readings of the wall clock, it moves with the steady one.
const WALL_INTERVAL: Millis = Millis(100);

#[derive(Default)]
pub struct Clock {
    last_steady: Cell<Duration>,
    /// Both clocks, when the wall clock was last read.
    last_pair: Cell<Option<(Duration, Duration)>>,
}

impl Clock {
    pub fn read(&self) -> Now {
        let steady = abi::steady_time().required("Envoy tells the time");
        let steady = steady.unwrap_or(self.last_steady());
        self.last_steady.set(steady);
        let is_recent = |(then, _): &(_, _)| millis(steady.saturating_sub(*then)) < WALL_INTERVAL.0;
        let (then, wall) =
            self.last_pair.get().filter(is_recent).unwrap_or_else(|| (steady, wall()));
        self.last_pair.set(Some((then, wall)));
        let wall = wall + steady.saturating_sub(then);
        Now { steady: Instant(millis(steady)), wall: Timestamp(millis(wall)) }
    }

    /// The steady time of the last reading, in full precision.
    pub fn last_steady(&self) -> Duration {
        self.last_steady.get()
    }
}

fn wall() -> Duration {
    let time = hostcalls::get_current_time().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    time.required("Envoy tells the time").unwrap_or_default()
}

fn millis(time: Duration) -> u64 {
    time.as_secs() * 1000 + u64::from(time.subsec_millis())
}
