//! What the engine has a host count.

use std::rc::Rc;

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
    /// Whether `on_error` decides.
    Degraded(bool),
}

/// What is counted with no label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incident {
    /// A client hung up while the filter held its request.
    Abandoned,
    /// A charge may stay in Redis for a request that should have none.
    UnsettledCharge,
    /// A cost beyond a reservation, or what the fallback admitted, may be missing in Redis.
    LostExtraCharge,
    /// A response did not report all of its usage.
    EstimatedUsage,
    /// It told too little even for an estimate, so the reservation stands.
    UnknownUsage,
    /// A policy needed a request's body, and the host could not show it.
    UnreadableBody,
    BrokenInvariant,
    /// The filter answered a request on `quota_path`.
    QuotaRequest,
}

impl Incident {
    pub const ALL: [Self; 8] = [
        Self::Abandoned,
        Self::UnsettledCharge,
        Self::LostExtraCharge,
        Self::EstimatedUsage,
        Self::UnknownUsage,
        Self::UnreadableBody,
        Self::BrokenInvariant,
        Self::QuotaRequest,
    ];

    pub fn metric(self) -> &'static str {
        match self {
            Self::Abandoned => "slidegate_abandoned_total",
            Self::UnsettledCharge => "slidegate_unsettled_charges_total",
            Self::LostExtraCharge => "slidegate_lost_extra_charges_total",
            Self::EstimatedUsage => "slidegate_estimated_responses_total",
            Self::UnknownUsage => "slidegate_unknown_usage_total",
            Self::UnreadableBody => "slidegate_missing_reader_total",
            Self::BrokenInvariant => "slidegate_internal_errors_total",
            Self::QuotaRequest => "slidegate_quota_requests_total",
        }
    }
}
