//! What the engine may expect of a store.

use std::ops::Range;
use std::rc::Rc;
use std::task::Poll;

use super::grant::{Amendment, Grant, Priority};
use crate::algorithm::{Reading, Receipt, Rise};
use crate::config::RuleId;
use crate::id::{AccountId, AdmissionId};
use crate::invariant::Required;
use crate::policy::{Check, CounterKey};
use crate::time::{Instant, Now, Timestamp};

/// A place that keeps counters, on these terms:
///
/// 1. **All or nothing.** A query is charged in all of its checks or in none. It is charged if that is
///    its [`Intent`], and every check has room and no ban. No other query, on any worker, gets that
///    room too.
/// 2. **A grant for each charge.** A result has a reading for each check, in order, and a [`Grant`]
///    for each that was charged.
/// 3. **One result for each query**: at once, or later from [`Store::take_result`]. It comes even if
///    nobody waits for it any more, and the grants in it must be settled.
/// 4. **Once.** An amendment that is known not to have run is sent again until it has. What may have
///    run is never run again, and is counted. After [`StoreError::Lost`] a query may thus have been
///    charged with no grant to show for it.
/// 5. **Refunds go first.** A query finds the room of the refunds that were made before it, unless
///    they are still on their way. A refund gives back only what cannot lead to admitting too much.
/// 6. **The store's own clock** dates the charges. Readings hold lengths of time, so the caller's
///    clock need not agree with it.
/// 7. **[`Priority::Low`] work** shares no call with other work, cannot use up the calls that this
///    needs, and never displaces its counters.
///
/// `store/tests/contract.rs` runs the same queries on every store. What only a failing Redis shows
/// is in `engine/tests/`.
pub trait Store {
    /// Which checks may share a query.
    fn grouping(&self) -> Grouping;

    fn decide(&mut self, query: Query, now: Now) -> Poll<QueryResult>;

    /// The result of a query that was pending.
    fn take_result(&mut self) -> Option<(Query, QueryResult)>;

    /// Only `Stores::settle` calls this. It queues the change, which a later run of the engine makes.
    fn amend(&mut self, amendment: Amendment);
}

/// Which counters a store can change in one atomic step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    All,
    /// Those with one hash tag, since the others may be on another node.
    ByHashTag,
}

/// Equal for checks that may share a query. The group of everybody's counters sorts last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group<'a> {
    pub is_for_everybody: bool,
    tag: &'a str,
}

impl Grouping {
    pub fn group_of(self, check: &Check) -> Group<'_> {
        match self {
            Self::All => Group::default(),
            Self::ByHashTag => {
                Group { is_for_everybody: check.key.is_for_everybody(), tag: check.key.tag() }
            }
        }
    }
}

/// What a query is to do, besides reading its counters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Intent {
    Read,
    Charge,
    /// Start a ban on each check that refuses, unless the request would be refused in any case: by
    /// a rule that has no ban, by a ban that is running, or for a cost that never fits.
    Ban,
    ChargeOrBan,
    /// Charge one check whether or not it has room, in place of this earlier charge.
    Renew(Option<Receipt>),
    /// Charge one check for requests that are yet to come, if it has [`ROOM_PER_LEASE`] times the
    /// room that this takes.
    Lease,
}

/// The store itself holds a lease to this share of the room, since a worker knows only how much
/// there was. `lua/decide.lua` has the same number.
pub const ROOM_PER_LEASE: u64 = 8;

impl Intent {
    pub fn charges(self) -> bool {
        !matches!(self, Self::Read | Self::Ban)
    }

    pub fn bans(self) -> bool {
        matches!(self, Self::Ban | Self::ChargeOrBan)
    }
}

/// Who waits for a query's result, and gets its grants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Admission(AdmissionId),
    Account(AccountId),
}

/// One group of an admission's checks, or a lease.
#[derive(Clone)]
pub struct Query {
    pub owner: Owner,
    pub all_checks: Rc<[Check]>,
    pub group: Range<usize>,
    pub intent: Intent,
    pub priority: Priority,
    /// A time before the store charged it. A store that lets it wait moves this to when it is sent.
    pub asked: Instant,
    /// When it was made, on the clock that workers share. It cannot be worked out from `asked`,
    /// since the two clocks are not read at one moment.
    pub made: Timestamp,
}

impl Query {
    pub fn admission(&self) -> Option<AdmissionId> {
        if let Owner::Admission(id) = self.owner { Some(id) } else { None }
    }

    pub fn checks(&self) -> &[Check] {
        let checks = self.all_checks.get(self.group.clone());
        checks.required("a query's group is among its checks").unwrap_or_default()
    }

    /// A key of the group, all of which are on one node.
    pub fn key(&self) -> &str {
        self.checks().first().required("a query has a check").map_or("", |it| it.key.as_str())
    }
}

/// A rise of a counter's peak, which may have crossed some of its rule's shares.
pub struct Crossing {
    pub rule: RuleId,
    pub key: CounterKey,
    pub rise: Rise,
}

impl Crossing {
    pub(super) fn of(check: &Check, rise: Rise) -> Option<Self> {
        (rise != Rise::NONE).then(|| Self { rule: check.rule, key: check.key.clone(), rise })
    }

    pub(super) fn among<'a>(
        checks: impl IntoIterator<Item = &'a Check>,
        results: &[(Reading, Option<Receipt>)],
    ) -> impl Iterator<Item = Self> {
        checks.into_iter().zip(results).filter_map(|(check, (it, _))| Self::of(check, it.rise))
    }
}

pub type Readings = Vec<(Reading, Option<Grant>)>;

pub type QueryResult = Result<Readings, StoreError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreError {
    /// Nothing ran. The counters are intact, and on their way to another node.
    TryAgain,
    /// It has waited out the timeout, behind a call that is late. A query was never sent.
    TimedOut,
    /// Nothing ran.
    Unavailable,
    /// It may have run.
    Lost,
    /// The fault is Envoy's, and not the store's. Traffic can cause that, so it must admit nothing.
    /// It may have run.
    Overloaded,
}
