//! The promises of `prefetch`. A lease is spent in parts, so its books are kept in permits.

use std::collections::BTreeMap;

use super::books::Books;
use super::observed::{Checked, Entries, Entry, Exchange, require};
use super::scenario::{Rule, Scenario};

/// For a lease, and so for a ban to take effect.
pub const MAX_LEASE: u64 = 1000;
const MAX_RETURN: u64 = 2000;

pub struct LeaseBooks<'a> {
    scenario: &'a Scenario,
    /// By process, key and receipt: the permits that stand.
    standing: BTreeMap<(usize, String, u64), u64>,
    /// Each lease, after its process and its time.
    leases: Vec<(usize, u64, Entry)>,
    /// When Redis's clock was set, and by how much.
    pub clock_steps: Vec<(u64, i64)>,
    /// The requests that were admitted from leases.
    pub spent: usize,
}

impl<'a> LeaseBooks<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (standing, leases, clock_steps, spent) = Default::default();
        Self { scenario, standing, leases, clock_steps, spent }
    }

    /// Takes the settlements of rules with `prefetch` out of the entries.
    pub fn on_script(&mut self, process: usize, entries: &mut Entries, now: u64) -> Checked {
        let rule_of = |entry: &Entry| self.scenario.prefetching(&entry.key);
        let account = |entry: &Entry| (process, entry.key.clone(), entry.receipt.0);
        self.leases.extend(entries.leases.drain(..).map(|lease| (process, now, lease)));
        for charge in entries.charges.iter().filter(|it| rule_of(it).is_some()) {
            *self.standing.entry(account(charge)).or_default() += charge.cost;
        }
        for (refund, _) in entries.settlements.extract_if(.., |(it, _)| rule_of(it).is_some()) {
            let (standing, describe) =
                (self.standing.entry(account(&refund)).or_default(), || format!("{refund:?}"));
            require(*standing >= refund.cost, "a charge is settled at most once", describe)?;
            *standing -= refund.cost;

            // Nothing else is refunded as late, and only a sliding window's receipt names a lease.
            let is_calm = self.scenario.faults.is_empty()
                && self.scenario.rules.iter().all(|it| !it.refunds && it.prefetches)
                && rule_of(&refund).is_some_and(|it| it.algorithm == "sliding_window");
            let mut own = self.leases.iter().filter(|it| it.0 == process);
            let lease = own.find(|(.., lease)| account(lease) == account(&refund));
            let is_late = is_calm && lease.is_some_and(|(_, time, _)| now > time + MAX_RETURN);
            require(!is_late, "unspent permits come back", describe)?;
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

    /// For when everything has ended.
    pub fn close(&self, exchanges: &[Exchange], books: &Books) -> Checked {
        // By process and key: the permits that stand, that must, and that may.
        let mut accounts = BTreeMap::<_, [u64; 3]>::new();
        for ((process, key, _), permits) in &self.standing {
            accounts.entry((*process, key.clone())).or_default()[0] += permits;
        }
        for exchange in exchanges.iter().filter(|it| it.passed.is_some()) {
            let Exchange { request, process, status, .. } = exchange;
            let is_kept = |rule: &&Rule| {
                rule.prefetches
                    && rule.applies_to(request.user)
                    && !(rule.refunds && *status == Some(500))
            };
            for rule in self.scenario.rules.iter().filter(is_kept) {
                let [_, must, may] =
                    accounts.entry((*process, rule.key(request.user))).or_default();
                *must += if exchange.was("allowed") && !rule.is_shadow { request.cost } else { 0 };
                *may += request.cost;
            }
        }
        accounts.iter().try_for_each(|(account @ (process, _), permits @ [found, must, may])| {
            let describe = || format!("{account:?} has {permits:?}");
            require(found >= must, "what Redis admits stays charged", describe)?;
            let is_excused = books.dead.contains(process) || books.reported.contains_key(process);
            require(found <= may || is_excused, "a lease is settled to what it spent", describe)
        })
    }
}
