//! The host's one timer, which stands in for all of the engine's.

use super::effect::Effect;
use crate::time::{Instant, Millis};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Timer {
    #[default]
    Stopped,
    Set(Instant),
    /// Envoy's timer repeats, so it must now be set again or stopped.
    Fired,
}

impl Timer {
    /// Setting the timer is a host call, so one that will fire too early is left alone.
    pub fn is_too_late_for(self, wanted: Instant) -> bool {
        !matches!(self, Self::Set(time) if time <= wanted)
    }

    pub fn aim_at(&mut self, wanted: Option<Instant>, now: Instant) -> Option<Effect> {
        match wanted {
            Some(wanted) if self.is_too_late_for(wanted) => {
                *self = Self::Set(wanted);
                // To Envoy, a period of zero means never.
                Some(Effect::SetTimer(wanted.since(now).max(Millis(1))))
            }
            None if *self == Self::Fired => Some(self.stop()),
            _ => None,
        }
    }

    pub fn stop(&mut self) -> Effect {
        *self = Self::Stopped;
        Effect::StopTimer
    }
}
