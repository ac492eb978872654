//! What a counter answers.

use super::quota::Quota;
use crate::time::{Millis, Timestamp};

/// Lets a counter find a charge again, so that it can be refunded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    /// The time of the charge; for a fixed window, the time that the window opened; for a slot,
    /// the time at which it lapses.
    pub at: Timestamp,
    /// What else its algorithm needs, such as the charge's place in a leaky bucket's queue.
    pub mark: u64,
}

/// Whether a counter has room for a cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// It has. A request that was charged in a leaky bucket may go on after `delay`.
    Now { delay: Millis },
    /// It will have after this long.
    After(Millis),
    /// It is banned. After `wait` the ban is over, and it will have room.
    Banned { wait: Millis, is_new: bool },
    /// The cost is more than the counter can ever hold.
    Never,
}

impl Fit {
    pub const AT_ONCE: Self = Self::Now { delay: Millis::ZERO };

    /// Of a refusal that will end.
    pub fn wait(self) -> Option<Millis> {
        if let Self::After(wait) | Self::Banned { wait, .. } = self { Some(wait) } else { None }
    }
}

/// How a window's peak has risen, in percent of its limit. No two decisions get the same part of that
/// way, so whoever gets a share reports it for the whole fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rise {
    pub from: u16,
    pub to: u16,
}

impl Rise {
    pub const NONE: Self = Self { from: 0, to: 0 };

    pub fn crosses(self, share: u16) -> bool {
        self.from < share && share <= self.to
    }
}

/// A tenant's part of a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub size: u64,
    pub used: u64,
    /// What it must leave free in the counter.
    pub kept: u64,
    /// How long until it has more of its share.
    pub reset: Millis,
    /// Whether it has this share together with the other small tenants.
    pub is_pooled: bool,
}

/// A counter's state after a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub fit: Fit,
    /// With the cost, if that was charged.
    pub used: u64,
    /// How long until the counter has more room. Zero if it is empty.
    pub reset: Millis,
    /// What an operator has added to the limit of this window.
    pub granted: u64,
    pub rise: Rise,
    /// Set for a tenant. `fit` allows for it, and `used` and `reset` are the whole counter's.
    pub share: Option<Share>,
}

impl Reading {
    pub const EMPTY: Self = Self {
        fit: Fit::AT_ONCE,
        used: 0,
        reset: Millis::ZERO,
        granted: 0,
        rise: Rise::NONE,
        share: None,
    };
    /// The refusal that needs no counter.
    pub const NEVER: Self = Self { fit: Fit::Never, ..Self::EMPTY };

    /// Of a counter that has no room until all of it comes back.
    pub fn full(used: u64, wait: Millis) -> Self {
        Self { fit: Fit::After(wait), used, reset: wait, ..Self::EMPTY }
    }

    /// Whether there is nothing in its counter to keep.
    pub fn is_empty(&self) -> bool {
        self.used == 0 && self.granted == 0
    }

    /// The client's own: its share, or the limit with what was granted.
    pub fn limit(&self, quota: &Quota) -> u64 {
        self.share.map_or(quota.limit + self.granted, |share| share.size)
    }

    /// What the client itself has used.
    pub fn own_usage(&self) -> u64 {
        self.share.map_or(self.used, |share| share.used)
    }

    /// How long until the client has more room, in its share or in the counter, whichever has less.
    pub fn own_reset(&self, quota: &Quota) -> Millis {
        let Some(Share { size, used, kept, reset, .. }) = self.share else { return self.reset };
        let (in_share, in_counter) = (size.saturating_sub(used), quota.remaining(self.used + kept));
        let of_share = if used > 0 && in_share <= in_counter { reset } else { Millis::ZERO };
        of_share.max(if in_counter <= in_share { self.reset } else { Millis::ZERO })
    }

    /// Whether a request that was admitted at this cost is past the limit.
    pub fn is_overage(&self, quota: &Quota, cost: u64) -> bool {
        quota.overage > 0 && self.used + u64::from(cost == 0) > self.limit(quota)
    }

    pub fn refuses(&self) -> bool {
        !matches!(self.fit, Fit::Now { .. })
    }

    pub fn is_banned(&self) -> bool {
        matches!(self.fit, Fit::Banned { .. })
    }

    /// How many more requests of cost 1 fit.
    pub fn remaining(&self, quota: &Quota) -> u64 {
        match self.share {
            _ if self.is_banned() => 0,
            Some(it) => it.size.saturating_sub(it.used).min(quota.remaining(self.used + it.kept)),
            None => Quota { limit: self.limit(quota), ..*quota }.remaining(self.used),
        }
    }

    /// This reading of a counter whose ban lasts this much longer.
    pub fn banned(self, left: Millis, is_new: bool) -> Self {
        let wait = left.max(self.fit.wait().unwrap_or_default());
        match self.fit {
            Fit::Never => self,
            _ => Self { fit: Fit::Banned { wait, is_new }, reset: wait, ..self },
        }
    }

    /// This reading without the charge that it reports.
    pub fn refunded(self, cost: u64) -> Self {
        let used = self.used.saturating_sub(cost);
        let reset = if used == 0 { Millis::ZERO } else { self.reset };
        let share = self.share.map(|it| Share { used: it.used.saturating_sub(cost), ..it });
        Self { fit: Fit::AT_ONCE, used, reset, share, ..self }
    }

    /// This reading with `final_cost` in place of the charge that it reports.
    pub fn settled(self, cost: u64, final_cost: u64) -> Self {
        match final_cost.checked_sub(cost) {
            Some(extra) => {
                let share = self.share.map(|it| Share { used: it.used + extra, ..it });
                Self { used: self.used + extra, share, ..self }
            }
            None => self.refunded(cost - final_cost),
        }
    }

    /// This reading as it stands `elapsed` later.
    pub fn aged(self, elapsed: Millis) -> Self {
        let fit = match self.fit {
            Fit::After(wait) => Fit::After(wait.saturating_sub(elapsed)),
            Fit::Banned { wait, is_new } => {
                Fit::Banned { wait: wait.saturating_sub(elapsed), is_new }
            }
            other => other,
        };
        let share = self.share.map(|it| Share { reset: it.reset.saturating_sub(elapsed), ..it });
        Self { fit, reset: self.reset.saturating_sub(elapsed), share, ..self }
    }
}
