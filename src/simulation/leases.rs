//! The promises of `prefetch`.

use super::observed::{Checked, Entries, Entry, Exchange, require};
use super::rule::Rule;
use super::scenario::Scenario;

/// For a lease, and so for a ban to take effect.
pub const MAX_LEASE: u64 = 1000;
const MAX_RETURN: u64 = 2000;

pub struct LeaseBooks<'a> {
    scenario: &'a Scenario,
    /// Each lease, after its process and its time.
    leases: Vec<(usize, u64, Entry)>,
    /// When Redis's clock was set, and by how much.
    pub clock_steps: Vec<(u64, i64)>,
    /// The requests that were admitted from leases.
    pub spent: usize,
}

impl<'a> LeaseBooks<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (leases, clock_steps, spent) = Default::default();
        Self { scenario, leases, clock_steps, spent }
    }

    pub fn on_script(&mut self, process: usize, entries: &Entries, now: u64) -> Checked {
        self.leases.extend(entries.leases.iter().map(|lease| (process, now, lease.clone())));
        // Nothing else is refunded as late, and only a sliding window's receipt names a lease.
        let is_calm = self.scenario.faults.is_empty()
            && self.scenario.rules().all(|it| !it.refunds && it.prefetches);
        for refund in entries.refunds.iter().filter(|it| is_calm && it.key.ends_with(":sw")) {
            let mut own = self.leases.iter().filter(|it| it.0 == process);
            let lease = own.find(|(.., it)| (&it.key, it.receipt) == (&refund.key, refund.receipt));
            let is_late = lease.is_some_and(|(_, time, _)| now > time + MAX_RETURN);
            require(!is_late, "unspent permits come back", || format!("{refund:?}"))?;
        }
        Ok(())
    }

    /// For a request that Redis's counters have admitted without asking Redis.
    pub fn on_unpaused(&mut self, rule: &Rule, exchange: &Exchange, clocks: [u64; 2]) -> Checked {
        let ([now, redis_now], key) = (clocks, rule.key(exchange.request.user));
        let is_spendable = |(process, time, lease): &(usize, u64, Entry)| {
            let is_open = rule.algorithm == "sliding_window"
                || !self.clock_steps.is_empty()
                || redis_now < lease.receipt.0 + rule.period;
            (*process, &lease.key) == (exchange.process, &key)
                && now < time + MAX_LEASE.min(rule.period / 50)
                && is_open
        };
        self.spent += 1;
        require(self.leases.iter().any(is_spendable), "a lease is spent in time", || {
            format!("{exchange:?} in {rule:?}")
        })
    }

    /// `neighbours` have passed and keep their charge in one sliding window, whose `allowed` it is.
    pub fn never_over(
        &self,
        rule: &Rule,
        neighbours: &[&Exchange],
        allowed: u64,
        now: u64,
    ) -> Checked {
        // Setting Redis's clock forwards brings permits back early, with or without leases.
        let is_within = |(passed, _): (u64, u64)| {
            let steps = self.clock_steps.iter().filter(|(time, _)| time + rule.period >= passed);
            now - passed + steps.map(|(_, step)| *step.max(&0) as u64).sum::<u64>() < rule.period
        };
        let within =
            neighbours.iter().filter(|it| it.was("allowed") && it.passed.is_some_and(is_within));
        let total: u64 = within.map(|it| it.request.cost).sum();
        require(total <= allowed, "never over, by the times of passing", || {
            format!("{total} until {now} in {rule:?}")
        })
    }
}
