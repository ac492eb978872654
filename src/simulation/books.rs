//! What the scripts have done to each counter, as Redis's `MONITOR` shows it.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::{Checked, Entries, require};

/// One Envoy process's dealings with one counter.
#[derive(Default)]
pub struct Account {
    /// Its charges, less its refunds.
    pub net: u64,
    pub has_cleared: bool,
    /// The amounts in the commands of which it could not learn whether they ran.
    pub in_doubt: u64,
    /// Whether there was such a command. One for a cost of 0 adds no amount.
    pub has_lost_reply: bool,
}

#[derive(Default)]
pub struct Books {
    /// By process and key.
    pub accounts: BTreeMap<(usize, String), Account>,
    /// By process, key and receipt: the cost that has not been refunded.
    standing: BTreeMap<(usize, String, (u64, u64)), u64>,
    /// The time, key and amount of each charge that needed no room.
    additions: Vec<(u64, String, u64)>,
    /// Each charge's time, node, key and cost. A ban's start counts as a charge of nothing.
    history: Vec<(u64, usize, String, u64)>,
    /// By node, since when its replica has had no charge.
    in_step_at: [usize; 3],
    /// By key, the cost that failovers have lost.
    lost: BTreeMap<String, u64>,
    /// The nodes that a failover has set back.
    pub set_back: BTreeSet<usize>,
    /// By process, how many charges and changes were in doubt, and how many its metrics own up to.
    pub doubts: BTreeMap<usize, [u64; 2]>,
    /// Processes that were killed, and could settle nothing more.
    pub dead: BTreeSet<usize>,
}

impl Books {
    fn account(&mut self, process: usize, key: &str) -> &mut Account {
        self.accounts.entry((process, key.to_owned())).or_default()
    }

    pub fn on_script(
        &mut self,
        process: usize,
        node: usize,
        entries: Entries,
        now: u64,
    ) -> Checked {
        self.history.extend(entries.bans.into_iter().map(|key| (now, node, key, 0)));
        for charge in entries.charges.into_iter().filter(|charge| charge.cost > 0) {
            self.account(process, &charge.key).net += charge.cost;
            self.history.push((now, node, charge.key.clone(), charge.cost));
            *self.standing.entry((process, charge.key, charge.receipt)).or_default() += charge.cost;
        }
        for (key, amount) in entries.additions {
            self.account(process, &key).net += amount;
            self.history.push((now, node, key.clone(), amount));
            self.additions.push((now, key, amount));
        }
        for refund in entries.refunds {
            let standing =
                self.standing.entry((process, refund.key.clone(), refund.receipt)).or_default();
            require(*standing >= refund.cost, "a charge is refunded at most once", || {
                format!("{refund:?}")
            })?;
            *standing -= refund.cost;
            self.account(process, &refund.key).net -= refund.cost;
        }
        entries.clears.iter().for_each(|key| self.account(process, key).has_cleared = true);
        Ok(())
    }

    /// For a charge or a change whose reply did not say whether it ran.
    pub fn on_doubt(&mut self, process: usize, key: &str, amount: u64) {
        self.account(process, key).in_doubt += amount;
        self.account(process, key).has_lost_reply = true;
        self.doubts.entry(process).or_default()[0] += 1;
    }

    pub fn on_failover(&mut self, node: usize, is_in_step: bool) {
        let since = std::mem::replace(&mut self.in_step_at[node], self.history.len());
        self.set_back.extend((!is_in_step).then_some(node));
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

    /// The charges that needed no room, and ran after one time and before another.
    pub fn additions_between(&self, key: &str, after: u64, before: u64) -> u64 {
        let found = self.additions.iter().filter(|it| after < it.0 && it.0 < before && it.1 == key);
        found.map(|(.., amount)| amount).sum()
    }
}
