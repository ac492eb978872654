//! One request's phase, and what its grants come to.

use std::rc::Rc;

use super::admission::Admission;
use super::delay_queue::Key;
use crate::config::{Config, Enforcement};
use crate::policy::Demand;
use crate::store::{Grant, Settlement, Stores};
use crate::time::Instant;
use crate::verdict::{Decision, Verdict};

/// A stream only moves down this list, though it may skip phases. The request is paused in the
/// first three, and can be read only there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Its checks are not known yet. With a key, it waits for values from Redis.
    Gathering { arrived: Instant, waiting: Option<Key> },
    /// It waits for the verdict of the enforced policies.
    Admitting,
    /// It was admitted, and waits for its turn in a leaky bucket.
    Delayed(Key),
    /// It was let through.
    Upstream { status: Option<u16> },
    /// Nothing that happens to it matters any more. A grant that comes late is settled at once.
    Settled(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The filter answered it.
    Answered,
    /// It ended before it was let through.
    Abandoned,
    /// It ended after it was let through.
    Forwarded { status: Option<u16> },
}

pub struct Stream {
    pub phase: Phase,
    /// The enforced policies' admission, if any of them applies, then one for each shadow policy.
    pub admissions: Vec<Admission>,
    /// Shadow policies see only what the enforced ones let through, so these wait until then.
    pub shadow_demands: Vec<Demand>,
    /// Who the client is, for the log. When a shadow's verdict comes, the request cannot be read.
    pub shadow_client: String,
}

impl Stream {
    pub fn new(arrived: Instant) -> Self {
        let (admissions, shadow_demands, shadow_client) = Default::default();
        Self {
            phase: Phase::Gathering { arrived, waiting: None },
            admissions,
            shadow_demands,
            shadow_client,
        }
    }

    /// The verdict of the enforced policies.
    pub fn verdict(&self) -> Option<&Rc<Verdict>> {
        self.admissions.first().filter(|it| it.enforcement == Enforcement::Enforced)?.verdict()
    }

    /// Settles each grant whose final cost is known by now, in all admissions or in `only` one. No
    /// grant is settled anywhere else.
    pub fn settle(&mut self, only: Option<usize>, config: &Config, stores: &mut Stores) {
        let (first, count) = only.map_or((0, usize::MAX), |index| (index, 1));
        for admission in self.admissions.iter_mut().skip(first).take(count) {
            let Some(decision) = admission.verdict().map(|it| it.decision) else { continue };
            let settlement = |grant: &Grant| settlement(grant, decision, self.phase, config);
            for due in [Settlement::Refund, Settlement::Keep] {
                let grants = admission.grants.extract_if(.., |it| settlement(it) == Some(due));
                grants.for_each(|grant| stores.settle(grant, due));
            }
        }
    }

    /// Whether it can be forgotten.
    pub fn is_over(&self) -> bool {
        // Admissions mostly finish in order, so looking from the end finds an open one at once.
        matches!(self.phase, Phase::Settled(_))
            && self.admissions.iter().rev().all(Admission::is_over)
    }
}

/// What a grant comes to, or nothing if that is not known yet.
fn settlement(
    grant: &Grant,
    decision: Decision,
    phase: Phase,
    config: &Config,
) -> Option<Settlement> {
    let refunds_on = |status| config.rule(grant.rule()).is_some_and(|rule| rule.refunds_on(status));
    match phase {
        _ if decision != Decision::Admit => Some(Settlement::Refund),
        Phase::Upstream { status: Some(status) }
        | Phase::Settled(Ending::Forwarded { status: Some(status) })
            if refunds_on(status) =>
        {
            Some(Settlement::Refund)
        }
        Phase::Settled(_) => Some(Settlement::Keep),
        _ => None,
    }
}
