//! What is counted with no label.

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
    /// A policy needed a request's body, and no reader could give it.
    MissingReader,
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
        Self::MissingReader,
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
            Self::MissingReader => "slidegate_missing_reader_total",
            Self::BrokenInvariant => "slidegate_internal_errors_total",
            Self::QuotaRequest => "slidegate_quota_requests_total",
        }
    }
}
