//! What a counter allows.

use super::calendar::Calendar;
use crate::time::{Millis, Timestamp};

/// The largest limit, burst, queue or constant cost. The Lua arithmetic is exact up to here.
pub const MAX_COUNT: u64 = 1_000_000_000_000;
/// A debt stops here, and so does `overage: unlimited`. That keeps every algorithm's sums exact as
/// Lua's doubles.
pub const MAX_USED: u64 = 10 * MAX_COUNT;
/// The highest share that `notify` can have, in percent.
pub const MAX_PEAK: u64 = 1000;
/// The longest period: 366 days.
pub const MAX_PERIOD: Millis = Millis(366 * Millis::DAY.0);
/// The longest that a leaky bucket holds a request.
pub const MAX_DELAY: Millis = Millis::seconds(60);
/// From this period on, the Envoys divide what is left of a limit among them in an outage. Dividing a
/// short limit would refuse clients that stay on one Envoy, and its excess is soon forgotten.
pub const LONG_PERIOD: Millis = Millis::seconds(3600);

/// How a counter gives permits back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// Each permit returns one period after it was taken.
    SlidingWindow,
    /// All permits return one period after the first was taken.
    FixedWindow,
    /// All permits return at the next boundary of the calendar.
    Calendar(Calendar),
    /// Permits return at a constant rate, and up to `burst` can be saved.
    TokenBucket { burst: u64 },
    /// Requests leave at a constant rate, and up to `queue` can wait.
    LeakyBucket { queue: u64 },
    /// A permit is a slot. It returns when it is released, or within one period unless it is renewed.
    InFlight,
    /// Not a rule's algorithm, but that of the record of a ban.
    Ban,
}

/// One of those among whom a sliding window's limit is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tenant {
    /// From 1 to 2^53. It stands for the tenant's name in memory.
    pub id: u64,
    pub weight: u64,
}

/// A limit with all of its dynamic parts resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub algorithm: Algorithm,
    pub limit: u64,
    /// On a calendar, the longest that its unit can be.
    pub period: Millis,
    /// What a window, or a limit in flight, admits past its limit.
    pub overage: u64,
    /// Whether a calendar's window keeps its peak, for `notify`.
    pub notifies: bool,
    /// Whether a calendar's costs are reservations that its counter cuts to fit, since only that knows of a grant.
    pub cuts_costs: bool,
    /// Set if the request gets only a share of the limit.
    pub tenant: Option<Tenant>,
}

impl Quota {
    pub const BAN: Self = Self::new(Algorithm::Ban, 1, Millis::ZERO);

    pub const fn new(algorithm: Algorithm, limit: u64, period: Millis) -> Self {
        Self {
            algorithm,
            limit,
            period,
            overage: 0,
            notifies: false,
            cuts_costs: false,
            tenant: None,
        }
    }

    pub fn calendar(&self) -> Option<Calendar> {
        if let Algorithm::Calendar(calendar) = self.algorithm { Some(calendar) } else { None }
    }

    /// Whether that is known without a counter. Only a calendar's can have a grant.
    pub fn refuses_all(&self) -> bool {
        self.capacity() == 0 && self.calendar().is_none()
    }

    /// The most that the counter can hold.
    pub fn capacity(&self) -> u64 {
        match self.algorithm {
            _ if self.limit == 0 => self.overage,
            Algorithm::TokenBucket { burst } => burst,
            // The request whose turn it is does not wait.
            Algorithm::LeakyBucket { queue } => queue + 1,
            _ => self.limit + self.overage,
        }
    }

    /// Its capacity without the overage.
    pub fn allowance(&self) -> u64 {
        self.capacity() - self.overage
    }

    /// What a cost comes to in a counter with this grant.
    pub fn fitted(&self, cost: u64, granted: u64) -> u64 {
        if self.cuts_costs { cost.min((self.capacity() + granted).max(1)) } else { cost }
    }

    /// How many more requests of cost 1 fit in the limit itself while `used` is spent.
    pub fn remaining(&self, used: u64) -> u64 {
        let mut room = self.allowance();
        if self.holds_requests() {
            // A place whose turn is further off than the longest delay cannot be taken.
            room = room.min(MAX_DELAY.0 * self.limit / self.period.0.max(1) + 1);
        }
        room.saturating_sub(used)
    }

    pub fn is_long(&self) -> bool {
        self.period >= LONG_PERIOD && !self.is_in_flight()
    }

    /// How far back usage that comes late is charged. A bucket remembers no times, and to a calendar they
    /// matter only once the window has ended.
    pub fn age_of_usage(&self, served: Option<Timestamp>, now: Timestamp) -> Millis {
        let is_dated = |served: &Timestamp| match self.algorithm {
            Algorithm::Calendar(calendar) => calendar.next_boundary(*served) <= now,
            other => matches!(other, Algorithm::SlidingWindow | Algorithm::FixedWindow),
        };
        now.since(served.filter(is_dated).unwrap_or(now))
    }

    pub fn is_bucket(&self) -> bool {
        matches!(self.algorithm, Algorithm::TokenBucket { .. } | Algorithm::LeakyBucket { .. })
    }

    pub fn is_in_flight(&self) -> bool {
        self.algorithm == Algorithm::InFlight
    }

    /// Whether an admitted request may have to wait for its turn.
    pub fn holds_requests(&self) -> bool {
        matches!(self.algorithm, Algorithm::LeakyBucket { .. })
    }
}
