//! A request of a scenario. Times are in milliseconds.

#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub envoy: usize,
    pub worker: usize,
    pub user: u8,
    /// Whether it names the large model.
    pub is_large: bool,
    pub cost: u64,
    /// Set if the cost is in the body, and not in a header: how long that takes to arrive.
    pub body_takes: Option<u64>,
    /// What the response says that it has cost.
    pub spent: Option<u64>,
    pub hangs_up_after: Option<u64>,
    pub upstream_takes: u64,
    pub status: u16,
    pub is_redirected: bool,
    /// Whether the client comes back after `Retry-After`.
    pub retries: bool,
    /// Whether it only asks for its quotas.
    pub is_inquiry: bool,
}
