//! What can be seen from outside an engine, and what the checker makes of it.

use super::request::Request;

/// A promise that did not hold.
#[derive(Debug)]
pub struct Violation {
    pub promise: &'static str,
    pub detail: String,
}

pub type Checked = Result<(), Violation>;

pub fn require(holds: bool, promise: &'static str, detail: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Violation { promise, detail: detail() }) }
}

/// A charge that a script has made or has been asked to refund, as Redis's `MONITOR` shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub key: String,
    pub cost: u64,
    pub receipt: (u64, u64),
}

#[derive(Default)]
pub struct Entries {
    pub charges: Vec<Entry>,
    /// Those among the charges that are leases.
    pub leases: Vec<Entry>,
    /// Each with the amount as its cost. A renewal refunds the charge that it replaces.
    pub refunds: Vec<Entry>,
    /// The key and amount of each charge that needed no room.
    pub additions: Vec<(String, u64)>,
    pub clears: Vec<String>,
    /// The keys of the counters on which a ban has started.
    pub bans: Vec<String>,
}

/// One request, as its client and the access log see it.
#[derive(Debug)]
pub struct Exchange {
    pub request: Request,
    /// Which life of which Envoy has it.
    pub process: usize,
    /// That of the policy which decides it.
    pub edition: usize,
    pub arrived: u64,
    /// The same on the clock of whoever keeps the counters, without its steps backwards.
    pub arrived_by_store: u64,
    /// The refusal after which this is the retry.
    pub retry_of: Option<usize>,
    /// The access log's `verdict`.
    pub outcome: Option<&'static str>,
    /// When it went to the upstream, and the same on the store's clock.
    pub passed: Option<(u64, u64)>,
    /// The header of that name, as the upstream got it.
    pub overage: Option<std::rc::Rc<str>>,
    /// The upstream's, once the filter has seen it.
    pub status: Option<u16>,
    pub has_ended: bool,
}

impl Exchange {
    pub fn was(&self, outcome: &str) -> bool {
        self.outcome == Some(outcome)
    }
}

/// How long a request has been paused, without the time in which its worker was busy.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub millis: u64,
    /// Whether any call of its worker has been answered meanwhile.
    pub has_heard: bool,
}
