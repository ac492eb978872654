//! What the engine has a host count.

use std::rc::Rc;

use strum::{IntoStaticStr, VariantArray};

use crate::config::RuleId;
use crate::store::redis::Cause;
use crate::verdict::Verdict;

#[derive(Debug)]
pub enum Metric {
    /// What each rule made of a request.
    Verdict(Rc<Verdict>),
    Failure(Cause),
    Incident(Incident, u64),
    /// A change in the slots that open streams hold in a rule.
    Slots(RuleId, i64),
    /// What a request has cost in the end, in a rule with `settle`.
    Cost(RuleId, u64),
    /// A counter has crossed this share of its limit, in percent, which is in its rule's `notify`.
    Crossing(RuleId, #[allow(dead_code, reason = "only the command needs it")] u16),
    /// Whether `on_error` decides.
    Degraded(bool),
}

/// What is counted with no label, each under its metric's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
pub enum Incident {
    /// A client hung up while the filter held its request.
    #[strum(serialize = "slidegate_abandoned_total")]
    Abandoned,
    /// A request was held for room, by its rule's `wait`.
    #[strum(serialize = "slidegate_waited_total")]
    Waited,
    /// A charge may stay in Redis for a request that should have none.
    #[strum(serialize = "slidegate_unsettled_charges_total")]
    UnsettledCharge,
    /// A cost beyond a reservation, or what the fallback admitted, may be missing in Redis.
    #[strum(serialize = "slidegate_lost_extra_charges_total")]
    LostExtraCharge,
    /// A response did not report all of its usage.
    #[strum(serialize = "slidegate_estimated_responses_total")]
    EstimatedUsage,
    /// It told too little even for an estimate, so the reservation stands.
    #[strum(serialize = "slidegate_unknown_usage_total")]
    UnknownUsage,
    /// A policy needed a request's body, and the host could not show it.
    #[strum(serialize = "slidegate_missing_reader_total")]
    UnreadableBody,
    #[strum(serialize = "slidegate_internal_errors_total")]
    BrokenInvariant,
    /// The filter answered a request on `quota_path`.
    #[strum(serialize = "slidegate_quota_requests_total")]
    QuotaRequest,
}
