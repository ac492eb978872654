//! Compares the charges and refunds that Redis has seen with the requests that passed.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::{Checked, Entries, Entry, Exchange, require};
use super::scenario::{Mode, Rule};

#[derive(Default)]
pub struct Books {
    /// By Envoy process. Charges that have not been refunded.
    standing: BTreeMap<(usize, Entry), u64>,
    /// Each charge's time, node, key and cost. A ban's start counts as a charge of nothing.
    history: Vec<(u64, usize, String, u64)>,
    /// By node, since when its replica has had no charge.
    in_step_at: [usize; 3],
    /// By key, the cost that failovers have lost.
    lost: BTreeMap<String, u64>,
    /// By process, its `slidegate_unsettled_charges_total`.
    pub reported: BTreeMap<usize, u64>,
    /// Processes that were killed, and could settle nothing more.
    pub dead: BTreeSet<usize>,
}

impl Books {
    pub fn on_script(
        &mut self,
        process: usize,
        node: usize,
        entries: Entries,
        now: u64,
    ) -> Checked {
        self.history.extend(entries.bans.into_iter().map(|key| (now, node, key, 0)));
        for charge in entries.charges {
            self.history.push((now, node, charge.key.clone(), charge.cost));
            *self.standing.entry((process, charge)).or_default() += 1;
        }
        for refund in entries.refunds {
            let standing = self.standing.entry((process, refund.clone())).or_default();
            require(*standing > 0, "a charge is refunded at most once", || format!("{refund:?}"))?;
            *standing -= 1;
        }
        Ok(())
    }

    pub fn on_failover(&mut self, node: usize, is_in_step: bool) {
        let since = std::mem::replace(&mut self.in_step_at[node], self.history.len());
        for (.., key, cost) in self.history[since..].iter().filter(|it| it.1 == node && !is_in_step)
        {
            *self.lost.entry(key.clone()).or_default() += cost;
        }
    }

    /// How much more than its limit a counter may admit: what it lost, and as much again for the
    /// refunds of lost charges, which lower others.
    pub fn leeway(&self, key: &str) -> u64 {
        2 * self.lost.get(key).copied().unwrap_or(0)
    }

    pub fn has_charge_since(&self, key: &str, time: u64) -> bool {
        self.history.iter().rev().take_while(|it| it.0 >= time).any(|it| it.2 == key)
    }

    /// For when everything has ended.
    pub fn close(&self, mode: Mode, rules: &[Rule], exchanges: &[Exchange]) -> Checked {
        // By process, key and cost: the charges that stand, that must, and that may.
        let mut accounts = BTreeMap::<_, [u64; 3]>::new();
        for ((process, Entry { key, cost, .. }), count) in &self.standing {
            accounts.entry((*process, key.clone(), *cost)).or_default()[0] += count;
        }
        for exchange in exchanges.iter().filter(|it| it.passed.is_some() && mode != Mode::Memory) {
            let Exchange { request, process, status, .. } = exchange;
            let is_kept = |rule: &&Rule| match status {
                _ if rule.is_in_flight() => false,
                Some(500) => !rule.refunds,
                Some(204) => !rule.resets,
                _ => true,
            };
            for rule in rules.iter().filter(|it| it.applies_to(request.user)).filter(is_kept) {
                let account = accounts.entry((*process, rule.key(request.user), request.cost));
                let [_, must, may] = account.or_default();
                *must += u64::from(exchange.was("allowed") && !rule.is_shadow);
                *may += 1;
            }
        }
        let mut excess = BTreeMap::<usize, u64>::new();
        for (account, [standing, must, may]) in accounts {
            require(standing >= must, "what Redis admits stays charged", || {
                format!("{account:?}")
            })?;
            *excess.entry(account.0).or_default() += standing.saturating_sub(may);
        }
        excess.into_iter().try_for_each(|(process, excess)| {
            let reported = self.reported.get(&process).copied().unwrap_or(0);
            require(
                excess <= reported || self.dead.contains(&process),
                "every grant is settled or counted as lost",
                || format!("process {process} left {excess} charges, and counted {reported}"),
            )
        })
    }
}
