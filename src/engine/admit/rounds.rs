//! An admission's progress: which groups of checks to ask when, and what their results add up to.

use std::ops::Range;
use std::rc::Rc;

use crate::algorithm::{Fit, Reading};
use crate::config::{Config, OnError};
use crate::invariant::Required;
use crate::policy::Check;
use crate::store::{Grouping, Intent};
use crate::time::{Millis, Timestamp};
use crate::verdict::{CheckResult, Decision, Verdict};

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unasked,
    Asked,
    /// The store gave no result, and `on_error` has yet to be applied.
    Failed,
    Done(CheckResult),
}

impl Progress {
    fn result(&self) -> Option<CheckResult> {
        if let Self::Done(result) = self { Some(*result) } else { None }
    }
}

/// What the stores are being asked for.
enum Goal {
    Admit,
    /// To start the bans of a refusal that had these results.
    Ban(Vec<Progress>),
    Inform,
}

pub struct Rounds {
    goal: Goal,
    /// The decision if every check has room.
    pub if_room: Decision,
    /// Sorted by group.
    pub checks: Rc<[Check]>,
    /// One for each check.
    progress: Vec<Progress>,
    /// Groups whose hash slot is moving. Redis still has their counters, so the fallback must not
    /// grant a second limit.
    moving: Vec<Range<usize>>,
    /// Set if the request gets 503, unless a check refuses it.
    is_denied: bool,
    /// Set once Redis has had all the time that the request can give it.
    is_closed: bool,
    /// Whether a refusal may be held for room, and not be final.
    is_patient: bool,
}

impl Rounds {
    pub fn new(checks: Rc<[Check]>, if_room: Decision) -> Self {
        // A limit of 0 needs no counter, and makes the other checks pointless.
        let is_blocked = checks.iter().any(|check| check.quota.refuses_all());
        let progress =
            if is_blocked { Progress::Done(CheckResult::Unknown) } else { Progress::Unasked };
        Self::start(Goal::Admit, if_room, vec![progress; checks.len()], checks)
    }

    /// For a request that only asks what the counters hold.
    pub fn informing(checks: Rc<[Check]>) -> Self {
        let progress = |check: &Check| match check.quota.refuses_all() {
            true => Progress::Done(CheckResult::Unknown),
            false => Progress::Unasked,
        };
        Self::start(Goal::Inform, Decision::Inform, checks.iter().map(progress).collect(), checks)
    }

    fn start(goal: Goal, if_room: Decision, progress: Vec<Progress>, checks: Rc<[Check]>) -> Self {
        Self {
            is_patient: if_room != Decision::Inform
                && checks.iter().any(|it| it.wait > Millis::ZERO),
            goal,
            if_room,
            checks,
            progress,
            moving: Vec::new(),
            is_denied: false,
            is_closed: false,
        }
    }

    pub fn has(&self, progress: Progress) -> bool {
        self.progress.contains(&progress)
    }

    /// Whether the request is known not to pass. Its other checks are then read, not charged.
    fn cannot_pass(&self) -> bool {
        self.is_denied || self.is_refused() || self.checks.iter().any(Check::can_never_fit)
    }

    pub fn is_refused(&self) -> bool {
        self.progress.iter().filter_map(Progress::result).any(|result| result.refuses())
    }

    /// Whether its results are still to be shown to the lines. From then on, a refusal is final.
    pub fn take_patience(&mut self) -> bool {
        std::mem::take(&mut self.is_patient) && !self.is_denied
    }

    /// Takes the refusals that are known without asking.
    pub fn refuse_unasked(&mut self, refusal_of: &mut dyn FnMut(&Check) -> Option<CheckResult>) {
        for (check, progress) in self.checks.iter().zip(&mut self.progress) {
            if self.is_patient && *progress == Progress::Unasked {
                *progress = refusal_of(check).map_or(*progress, Progress::Done);
            }
        }
    }

    pub fn set_results(&mut self, results: &[CheckResult]) {
        self.progress = results.iter().copied().map(Progress::Done).collect();
    }

    /// For a query of this many checks.
    pub fn intent(&self, checks: usize) -> Intent {
        let waits_before_ban = |check: &Check| check.ban.is_some() && check.wait > Millis::ZERO;
        match self.goal {
            Goal::Ban(_) => Intent::Ban,
            Goal::Admit if self.cannot_pass() => Intent::Read,
            Goal::Admit if self.checks.iter().any(waits_before_ban) => Intent::Charge,
            // Only a query that has all checks can tell that no other rule refuses.
            Goal::Admit if checks == self.checks.len() => Intent::ChargeOrBan,
            Goal::Admit => Intent::Charge,
            Goal::Inform => Intent::Read,
        }
    }

    /// Once all results are in, begins a round that starts bans, if only rules with a ban refuse.
    ///
    /// The store looks at their counters again. Those may have been full only of other requests' charges
    /// that await their refund, since another node refused. That is no fault of this client's.
    pub fn begin_bans(&mut self) {
        let results = || self.checks.iter().zip(self.progress.iter().filter_map(Progress::result));
        let mut refusing = results().filter(|(_, result)| result.refuses()).peekable();
        let may_ban = |(check, result): (&Check, CheckResult)| {
            check.ban.is_some()
                && result.reading().is_some_and(|it| matches!(it.fit, Fit::After(_)))
        };
        if !matches!(self.goal, Goal::Admit)
            || refusing.peek().is_none()
            || !refusing.all(may_ban)
            || self.checks.iter().any(Check::can_never_fit)
        {
            return;
        }
        let ask_again = |progress: &Progress| match progress {
            Progress::Done(CheckResult::Read(reading)) if reading.refuses() && !self.is_closed => {
                Progress::Unasked
            }
            Progress::Done(CheckResult::Fallback(reading)) if reading.refuses() => Progress::Failed,
            other => *other,
        };
        let next = self.progress.iter().map(ask_again).collect();
        self.goal = Goal::Ban(std::mem::replace(&mut self.progress, next));
    }

    /// The next group of this round.
    ///
    /// A group is charged before the others' results are known, and refunded if one of them
    /// refuses. On a counter that everybody shares, one abuser's refused requests could keep it
    /// full in this way. So that group goes in a second round, once the others have passed.
    pub fn next_group(&self, grouping: Grouping) -> Option<Range<usize>> {
        let start = self.progress.iter().position(|progress| *progress == Progress::Unasked)?;
        let unasked = self.checks.iter().zip(&self.progress).skip(start);
        let unasked = unasked.take_while(|(_, progress)| **progress == Progress::Unasked);
        let mut groups = unasked.map(|(check, _)| grouping.group_of(check));
        let group = groups.next()?;
        if group.is_for_everybody && (self.has(Progress::Asked) || self.has(Progress::Failed)) {
            return None;
        }
        Some(start..start + 1 + groups.take_while(|it| *it == group).count())
    }

    pub fn mark(&mut self, group: Range<usize>, progress: Progress) {
        self.of_group(group).fill(progress);
    }

    pub fn record(&mut self, group: Range<usize>, readings: Vec<Reading>) {
        self.moving.retain(|moving| *moving != group);
        for (progress, reading) in self.of_group(group).iter_mut().zip(readings) {
            *progress = Progress::Done(CheckResult::Read(reading));
        }
    }

    fn of_group(&mut self, group: Range<usize>) -> &mut [Progress] {
        self.progress.get_mut(group).required("a group is among its checks").unwrap_or_default()
    }

    pub fn retry_later(&mut self, group: Range<usize>) {
        if !self.moving.contains(&group) {
            self.moving.push(group.clone());
        }
        self.mark(group, Progress::Unasked);
    }

    /// Marks whatever has not been asked.
    pub fn ask_no_more(&mut self, as_if: Progress) {
        self.is_closed = true;
        self.progress.iter_mut().filter(|it| **it == Progress::Unasked).for_each(|it| *it = as_if);
    }

    /// The request gets 503 whatever `on_error` says, unless a check refuses it.
    pub fn shed(&mut self) {
        self.is_denied = true;
        self.ask_no_more(Progress::Failed);
    }

    /// Lets the strictest `on_error` among the failed checks decide them. `count_locally` gets the
    /// checks and what to do with them.
    pub fn fall_back(
        &mut self,
        config: &Config,
        count_locally: impl FnOnce(&[&Check], Intent) -> Vec<Reading>,
    ) {
        if !self.has(Progress::Failed) {
            return;
        }
        let failed: Vec<_> = (self.checks.iter().zip(&self.progress))
            .filter_map(|(check, progress)| (*progress == Progress::Failed).then_some(check))
            .collect();
        let on_error = config.strictest_on_error(failed.iter().map(|check| check.rule));
        self.is_denied |= !self.moving.is_empty() || on_error == OnError::Deny;
        let counts = on_error == OnError::Local && !self.is_denied;
        let intent = self.intent(failed.len());
        let readings = if counts { count_locally(&failed, intent) } else { Vec::new() };
        let mut results = readings.into_iter().map(CheckResult::Fallback);
        for progress in self.progress.iter_mut().filter(|it| **it == Progress::Failed) {
            *progress = Progress::Done(results.next().unwrap_or(CheckResult::Unknown));
        }
    }

    /// What has been read so far, for a request that nobody waits for.
    pub fn no_verdict(&self, now: Timestamp) -> Verdict {
        let results = self.progress.iter().map(|it| it.result().unwrap_or(CheckResult::Unknown));
        let (checks, results) = (self.checks.clone(), results.collect());
        Verdict { decision: Decision::Unavailable, checks, results, waived: Vec::new(), at: now }
    }

    /// Any refusal wins.
    pub fn verdict(&self, now: Timestamp) -> Verdict {
        let result = |(check, progress): (&Check, &Progress)| match progress
            .result()
            .required("a verdict follows its last check")
        {
            Some(CheckResult::Unknown) if check.exceeds_quota() => {
                CheckResult::Read(Reading::NEVER)
            }
            result => result.unwrap_or(CheckResult::Unknown),
        };
        let mut results: Vec<_> = self.checks.iter().zip(&self.progress).map(result).collect();
        if let Goal::Ban(before) = &self.goal {
            // The refusal stands, even if its counter has since got room or failed.
            for (result, before) in results.iter_mut().zip(before).filter(|it| !it.0.refuses()) {
                *result = before.result().unwrap_or(*result);
            }
        }
        let is_informing = matches!(self.goal, Goal::Inform);
        let mut refusing = self.checks.iter().zip(&results).filter(|(_, it)| it.refuses());
        let decision = if refusing.any(|(check, _)| check.is_guard || !is_informing) {
            Decision::Refuse
        } else if self.is_denied && !is_informing {
            Decision::Unavailable
        } else {
            self.if_room
        };
        Verdict { decision, checks: self.checks.clone(), results, waived: Vec::new(), at: now }
    }
}
