//! Where a stream is on its way.

use crate::engine::delay_queue::Key;
use crate::engine::settle::{Ending, Metering, Progress};
use crate::time::Instant;

/// A stream only moves down this list, though it may skip phases. The request is paused in the
/// first three, and can be read only there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Its checks are not known yet. It may wait for values from Redis, or for its body.
    Gathering,
    /// It waits for the verdict of the enforced policies, and with that maybe for room.
    Admitting,
    /// It was admitted, and waits for its turn in a leaky bucket.
    Delayed(Key),
    /// It was let through. The status is read only if a rule needs it.
    Upstream { since: Instant, has_response: bool, status: Option<u16> },
    /// Nothing that happens to it matters any more. A grant that comes late is settled at once.
    Settled(Ending),
}

impl Phase {
    pub(super) fn progress(self, metering: Option<&Metering>) -> Progress<'_> {
        let status = match self {
            Self::Upstream { status, .. } | Self::Settled(Ending::Forwarded { status }) => status,
            Self::Settled(Ending::Unauthorized) => Some(401),
            _ => None,
        };
        let ending = if let Self::Settled(ending) = self { Some(ending) } else { None };
        Progress { status, ending, final_costs: metering.map(Metering::final_costs) }
    }
}
