//! What is counted with no label.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incident {
    /// A client hung up while the filter held its request.
    Abandoned,
    /// A charge may stay in Redis for a request that should have none.
    UnsettledCharge,
    BrokenInvariant,
    /// The filter answered a request on `quota_path`.
    QuotaRequest,
}

impl Incident {
    pub const ALL: [Self; 4] =
        [Self::Abandoned, Self::UnsettledCharge, Self::BrokenInvariant, Self::QuotaRequest];

    pub fn metric(self) -> &'static str {
        match self {
            Self::Abandoned => "slidegate_abandoned_total",
            Self::UnsettledCharge => "slidegate_unsettled_charges_total",
            Self::BrokenInvariant => "slidegate_internal_errors_total",
            Self::QuotaRequest => "slidegate_quota_requests_total",
        }
    }
}
