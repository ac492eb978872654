//! Envoy's clock. It gives only the wall time, so a steady time is made from that.

use std::cell::Cell;
use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;

use crate::invariant::Required;
use crate::time::{Instant, Now, Timestamp};

#[derive(Default)]
pub struct Clock {
    last: Cell<Duration>,
    /// How far the wall clock has been set back in all.
    set_back: Cell<Duration>,
}

impl Clock {
    pub fn read(&self) -> Now {
        let time = hostcalls::get_current_time()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let wall = time.required("Envoy tells the time").unwrap_or(self.last.get());
        self.set_back.set(self.set_back.get() + self.last.replace(wall).saturating_sub(wall));
        Now { steady: Instant(millis(self.last_steady())), wall: Timestamp(millis(wall)) }
    }

    /// The steady time of the last reading, in full precision.
    pub fn last_steady(&self) -> Duration {
        self.last.get() + self.set_back.get()
    }
}

fn millis(time: Duration) -> u64 {
    time.as_secs() * 1000 + u64::from(time.subsec_millis())
}
