//! The promise that once the faults stop, each counter holds what was served.
//!
//! What each Envoy has sent is held to what it served. Where nothing comes back within a timeline, so
//! is what Redis holds in the end.

use std::collections::BTreeMap;

use super::books::Account;
use super::checker::Checker;
use super::observed::{Checked, Exchange, require};
use super::rule::{LONG, Rule};
use super::scenario::Mode;
use super::server::node_of;

/// The least and the most that a total may be.
#[derive(Clone, Copy, Debug, Default)]
struct Bounds {
    least: u64,
    most: u64,
}

impl Bounds {
    fn add(&mut self, other: Self) {
        *self = Self { least: self.least + other.least, most: self.most + other.most };
    }

    fn hold(self, total: u64, leeway: u64) -> bool {
        (self.least.saturating_sub(leeway)..=self.most + leeway).contains(&total)
    }
}

impl Checker<'_> {
    /// What a request that has passed leaves in a rule's counter.
    fn served(&self, rule: &Rule, exchange: &Exchange) -> Bounds {
        let Exchange { request, status, .. } = exchange;
        let most = match status {
            _ if rule.is_in_flight() => 0,
            Some(500) if rule.refunds => 0,
            Some(_) => rule.final_cost(request),
            None => rule.cost(request),
        };
        // In an outage the tier may be unknown, and on it depend the rules and a reservation.
        let is_certain = !(rule.is_for_pros || (rule.is_tiered && rule.settles));
        let is_counted = exchange.was("allowed")
            || (exchange.was("local_allowed") && rule.on_error == "local" && is_certain);
        let least = match most {
            _ if !is_counted || rule.is_shadow => 0,
            _ if rule.period == LONG => most,
            _ if self.has_healthy_redis(exchange) && !self.has_lost_time => most,
            // What Redis could not be told may have left its window by the time that it can.
            _ if exchange.was("allowed") => most.min(rule.cost(request)),
            _ => 0,
        };
        Bounds { least, most }
    }

    /// Each request that has passed, with each of its rules.
    fn passes(&self) -> impl Iterator<Item = (&Rule, &Exchange)> {
        self.exchanges.iter().filter(|it| it.passed.is_some()).flat_map(|exchange| {
            let rules = self.scenario.editions[exchange.edition].iter();
            rules.filter(|it| it.applies_to(exchange.request.user)).map(move |it| (it, exchange))
        })
    }

    /// For when everything has ended. `held` gives a user's usage under a rule, as Redis has it.
    pub fn close(&self, held: &mut dyn FnMut(&Rule, u8) -> u64) -> Checked {
        for rule in self.scenario.rules().filter(|it| it.is_on_calendar) {
            (0..5)
                .try_for_each(|user| self.has_reported_crossings(rule, user, held(rule, user)))?;
        }
        if self.scenario.mode == Mode::Memory {
            return Ok(());
        }
        let living = self.books.doubts.iter().filter(|it| !self.books.dead.contains(it.0));
        for (process, [doubts, counted]) in living {
            require(doubts == counted, "exactly what is in doubt is counted", || {
                format!("process {process} had {doubts}, and counted {counted}")
            })?;
        }
        let mut rules = self.scenario.rules().filter(|it| it.period == LONG && !it.resets);
        rules.try_for_each(|rule| {
            (0..5).try_for_each(|user| self.holds_what_was_served(rule, user, held(rule, user)))
        })?;
        self.has_sent_what_was_served()
    }

    fn has_sent_what_was_served(&self) -> Checked {
        // By process and key, with whether it must have been cleared.
        let mut served = BTreeMap::<_, (Bounds, bool)>::new();
        served.extend(self.books.accounts.keys().map(|it| (it.clone(), Default::default())));
        for (rule, exchange) in self.passes() {
            let account = (exchange.process, rule.key(exchange.request.user));
            let (bounds, is_cleared) = served.entry(account).or_default();
            bounds.add(self.served(rule, exchange));
            if rule.resets && exchange.status == Some(204) {
                // A clear makes the changes that still wait pointless.
                bounds.most = u64::from(u32::MAX);
                *is_cleared |= exchange.was("allowed") && !rule.is_shadow;
            }
        }
        served.retain(|(process, _), _| !self.books.dead.contains(process));
        served.iter().try_for_each(|(id, (bounds, is_cleared))| {
            let none = Account::default();
            let Account { net, has_cleared, in_doubt, .. } =
                self.books.accounts.get(id).unwrap_or(&none);
            let holds = match bounds.most >= u64::from(u32::MAX) {
                true => *has_cleared || !is_cleared || *in_doubt > 0,
                false => bounds.hold(*net, *in_doubt),
            };
            require(holds, "every change is made", || {
                format!("{id:?} has sent {net} for {bounds:?}, with {in_doubt} in doubt")
            })
        })
    }

    fn holds_what_was_served(&self, rule: &Rule, user: u8, held: u64) -> Checked {
        let (key, scenario) = (rule.key(user), self.scenario);
        let accounts = || self.books.accounts.iter().filter(|((_, it), _)| *it == key);
        // A killed Envoy can have left a charge for a request that never passed.
        let has_died = self
            .exchanges
            .iter()
            .any(|it| self.books.dead.contains(&it.process) && rule.key(it.request.user) == key);
        let is_lost = self.damaged.contains(&key)
            || self.books.set_back.contains(&node_of(&key, scenario.nodes()));
        // Under a short period a bucket drains, and a window is moved back with the clock, which parts
        // its charges from their receipts.
        let was_short = scenario.has_two_periods(rule);
        if has_died
            || is_lost
            || (was_short && (rule.is_bucket() || self.has_redis_clock_gone_back))
        {
            return Ok(());
        }
        let mut bounds = Bounds::default();
        for (its_rule, exchange) in self.passes().filter(|it| it.0.key(it.1.request.user) == key) {
            let served = self.served(its_rule, exchange);
            // Under a short period, it can have gone before a long one came.
            bounds.add(Bounds { least: if its_rule == rule { served.least } else { 0 }, ..served });
        }
        let mut leeway = accounts().map(|(_, account)| account.in_doubt).sum();
        if rule.is_bucket() {
            // What has refilled lowers the level, and can be missing from each refund.
            let refilled =
                u128::from(rule.capacity(user) * self.span) * self.exchanges.len() as u128;
            leeway += refilled.div_ceil(LONG.into()) as u64;
        }
        require(bounds.hold(held, leeway), "each counter holds what was served", || {
            format!("{key} holds {held} for {bounds:?}, with {leeway} in doubt")
        })
    }
}
