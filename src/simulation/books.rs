//! Compares the charges and settlements that Redis has seen with the requests that passed.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::{Checked, Entries, Entry, Exchange, require};
use super::scenario::{Mode, Scenario};

#[derive(Default)]
pub struct Books {
    /// By Envoy process. Charges of some cost that have not been changed.
    standing: BTreeMap<(usize, Entry), u64>,
    /// By process, key, cost and a final cost above 0: how many charges were settled so.
    settled: BTreeMap<(usize, String, u64, u64), u64>,
    /// Each extra charge's time, key and amount.
    extras: Vec<(u64, String, u64)>,
    /// Each charge's time, node, key and cost. A ban's start counts as a charge of nothing.
    history: Vec<(u64, usize, String, u64)>,
    /// By node, since when its replica has had no charge.
    in_step_at: [usize; 3],
    /// By key, the cost that failovers have lost.
    lost: BTreeMap<String, u64>,
    /// By process, its `slidegate_unsettled_charges_total`.
    pub reported: BTreeMap<usize, u64>,
    /// The same for `slidegate_lost_extra_charges_total`.
    pub lost_extras: BTreeMap<usize, u64>,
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
        for charge in entries.charges.into_iter().filter(|charge| charge.cost > 0) {
            self.history.push((now, node, charge.key.clone(), charge.cost));
            *self.standing.entry((process, charge)).or_default() += 1;
        }
        for (charge, final_cost) in entries.settlements {
            let Entry { ref key, cost, .. } = charge;
            if final_cost > cost {
                self.history.push((now, node, key.clone(), final_cost - cost));
                self.extras.push((now, key.clone(), final_cost - cost));
            }
            if final_cost > 0 {
                *self.settled.entry((process, key.clone(), cost, final_cost)).or_default() += 1;
            }
            if cost > 0 {
                let standing = self.standing.entry((process, charge.clone())).or_default();
                require(*standing > 0, "a charge is settled at most once", || {
                    format!("{charge:?}")
                })?;
                *standing -= 1;
            }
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

    /// The extra charges that ran after one time and before another.
    pub fn extras_between(&self, key: &str, after: u64, before: u64) -> u64 {
        let found = self.extras.iter().filter(|it| after < it.0 && it.0 < before && it.1 == key);
        found.map(|(.., amount)| amount).sum()
    }

    /// For when everything has ended. Rules with `prefetch` have books of their own.
    pub fn close(&self, scenario: &Scenario, exchanges: &[Exchange]) -> Checked {
        let (mode, rules) = (scenario.mode, &scenario.rules);
        // By process, key, cost and final cost: the charges that have come to that, that must have,
        // and that may have.
        let mut accounts = BTreeMap::<_, [u64; 3]>::new();
        for ((process, Entry { key, cost, .. }), count) in &self.standing {
            accounts.entry((*process, key.clone(), *cost, *cost)).or_default()[0] += count;
        }
        for (account, count) in &self.settled {
            accounts.entry(account.clone()).or_default()[0] += count;
        }
        for exchange in exchanges.iter().filter(|it| it.passed.is_some() && mode != Mode::Memory) {
            let Exchange { request, process, status, .. } = exchange;
            for rule in rules.iter().filter(|it| it.applies_to(request.user) && !it.is_in_flight())
            {
                let final_cost = match status {
                    Some(500) if rule.refunds => 0,
                    Some(204) if rule.resets => 0,
                    Some(_) => rule.final_cost(request),
                    None => rule.cost(request),
                };
                if final_cost > 0 {
                    let account =
                        (*process, rule.key(request.user), rule.cost(request), final_cost);
                    let [_, must, may] = accounts.entry(account).or_default();
                    *must += u64::from(exchange.was("allowed") && !rule.is_shadow);
                    *may += 1;
                }
            }
        }
        accounts.retain(|(_, key, ..), _| scenario.prefetching(key).is_none());
        // By process: the charges that stand and should not, and the extra ones that are missing.
        let mut faults = BTreeMap::<usize, [u64; 2]>::new();
        for (account @ (process, _, cost, final_cost), [found, must, may]) in &accounts {
            let ([excess, missing], describe) =
                (faults.entry(*process).or_default(), || format!("{account:?}"));
            if cost == final_cost {
                require(found >= must, "what Redis admits stays charged", describe)?;
                *excess += found.saturating_sub(*may);
            } else {
                require(
                    found <= may,
                    "a final cost is the response's, and is charged once",
                    describe,
                )?;
                *missing += if final_cost > cost { must.saturating_sub(*found) } else { 0 };
            }
        }
        faults.retain(|process, _| !self.dead.contains(process));
        faults.into_iter().try_for_each(|(process, [excess, missing])| {
            let [reported, lost] = [&self.reported, &self.lost_extras]
                .map(|it| it.get(&process).copied().unwrap_or(0));
            require(missing <= lost, "every extra charge is made or counted as lost", || {
                format!("process {process} lost {missing}, and counted {lost}")
            })?;
            require(excess <= reported + lost, "every grant is settled or counted as lost", || {
                format!(
                    "process {process} left {excess} charges, and counted {reported} and {lost}"
                )
            })
        })
    }
}
