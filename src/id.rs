//! The ids by which the host, the engine and the stores refer to work in progress.

/// One HTTP request and its response. The host chooses it, and does not use it again soon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StreamId(pub u32);

/// One of a stream's admissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AdmissionId {
    pub stream: StreamId,
    pub index: usize,
}

/// One worker's leases on one counter, under one quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AccountId(pub u64);

/// One call to Redis, until its reply is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(pub usize);
