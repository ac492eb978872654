//! The machine's two clocks, and its randomness.

use std::sync::LazyLock;
use std::time::{self, Duration, SystemTime};

use crate::invariant::Required;
use crate::time::{Instant, Now, Timestamp};

/// In full precision. It starts well after zero, which the engine takes for long ago.
#[expect(clippy::disallowed_methods, reason = "a host reads the clock")]
pub fn steady_time() -> Duration {
    static START: LazyLock<time::Instant> = LazyLock::new(time::Instant::now);
    START.elapsed() + Duration::from_hours(24)
}

#[expect(clippy::disallowed_methods, reason = "a host reads the clock")]
pub fn now() -> Now {
    let wall = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Now {
        steady: Instant(steady_time().as_millis() as u64),
        wall: Timestamp(wall.as_millis() as u64),
    }
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).ok().required("the system gives random bytes");
    bytes
}
