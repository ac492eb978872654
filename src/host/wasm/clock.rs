//! Envoy's two clocks.

use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;

use super::abi;
use crate::invariant::Required;
use crate::time::{Instant, Now, Timestamp};

#[derive(Default)]
pub struct Clock {
    last_steady: Cell<Duration>,
    last: Cell<Option<Now>>,
}

impl Clock {
    /// Each clock is a host call, so the wall clock is read only once in a millisecond.
    pub fn read(&self) -> Now {
        let time = abi::steady_time().required("Envoy tells the time");
        self.last_steady.set(time.unwrap_or(self.last_steady()));
        let steady = Instant(millis(self.last_steady()));
        let known = self.last.get().filter(|last| last.steady == steady);
        let now = known.unwrap_or_else(|| Now { steady, wall: wall() });
        self.last.set(Some(now));
        now
    }

    /// The steady time of the last reading, in full precision.
    pub fn last_steady(&self) -> Duration {
        self.last_steady.get()
    }
}

fn wall() -> Timestamp {
    let time = hostcalls::get_current_time().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    Timestamp(time.required("Envoy tells the time").map_or(0, millis))
}

fn millis(time: Duration) -> u64 {
    time.as_secs() * 1000 + u64::from(time.subsec_millis())
}
