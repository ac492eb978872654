//! A root context has one timer, which repeats, and setting it is a host call.

use crate::time::{Instant, Millis};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Timer {
    #[default]
    Stopped,
    Set(Instant),
    /// It must be set again or stopped, or it repeats.
    Fired,
}

impl Timer {
    /// One that will fire too early is left alone.
    pub fn is_too_late_for(self, wanted: Option<Instant>) -> bool {
        wanted.is_some_and(|wanted| !matches!(self, Self::Set(time) if time <= wanted))
    }

    /// Returns the period to give Envoy, if that must change. Zero stops the timer.
    pub fn aim_at(&mut self, wanted: Option<Instant>, now: Instant) -> Option<Millis> {
        if !self.is_too_late_for(wanted) && *self != Self::Fired {
            return None;
        }
        *self = wanted.map_or(Self::Stopped, Self::Set);
        Some(wanted.map_or(Millis::ZERO, |wanted| wanted.since(now).max(Millis(1))))
    }
}
