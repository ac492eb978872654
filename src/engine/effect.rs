//! What the engine asks a host to do.

use std::rc::Rc;

use crate::config::RuleId;
use crate::id::StreamId;
use crate::reply::LocalReply;
use crate::store::redis::{Call, Cause};
use crate::telemetry::{Annotation, Incident};
use crate::time::Millis;
use crate::verdict::Verdict;

/// What to do with a request that has just arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    /// No enforced rule applies.
    Continue,
    /// It was admitted on the spot. Note this for access logs, and let it go on.
    Admit(Annotation),
    /// Unless the stream ends first, exactly one [`Effect::Resume`] or [`Effect::Reply`] follows.
    Pause,
}

#[derive(Debug)]
pub enum Effect {
    /// Note what stands for a paused request, for access logs.
    Annotate(StreamId, Annotation),
    /// Let a paused request go to the upstream.
    Resume(StreamId),
    /// Answer a paused request in place of the upstream.
    Reply(StreamId, Rc<LocalReply>),
    /// Send Redis commands to the bridge.
    Call(Call),
    /// Send `Event::Timer` after this long, in place of any that was asked for before.
    SetTimer(Millis),
    StopTimer,
    /// Count what each rule made of a request.
    CountVerdict(Rc<Verdict>),
    CountFailure(Cause),
    Count(Incident, u64),
    /// Add this to the gauge of the slots that open streams hold in a rule.
    CountSlots(RuleId, i64),
    /// Count what a request has cost in the end, in a rule with `settle`.
    CountCost(RuleId, u64),
    /// Set the gauge that shows whether `on_error` decides.
    SetDegraded(bool),
    Log(log::Level, String),
    /// The engine was retired, and dropping it now loses nothing.
    Retired,
}
