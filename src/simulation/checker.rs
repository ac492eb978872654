//! The promises, stated on what clients see. Nothing here asks the engine what is right.

use std::collections::BTreeSet;

use super::books::Books;
use super::leases::{LeaseBooks, MAX_LEASE};
use super::observed::{Checked, Entries, Exchange, Wait, require};
use super::rule::{LONG, Rule};
use super::scenario::{ACCOUNTS_KEY, Mode, Scenario, TIERS_KEY};
use super::server::node_of;
use crate::engine::Caps;
use crate::verdict::Verdict;

pub struct Checker<'a> {
    pub scenario: &'a Scenario,
    pub exchanges: Vec<Exchange>,
    pub books: Books,
    pub leases: LeaseBooks<'a>,
    /// The nodes that have failed at some time, and the keys that were damaged.
    pub troubled: BTreeSet<usize>,
    pub damaged: BTreeSet<String>,
    /// The processes that have counted an `overload`.
    pub overloaded: BTreeSet<usize>,
    pub has_redis_clock_gone_back: bool,
    /// Whether a worker has stalled or a clock has jumped, so that what is short-lived can lapse.
    pub has_lost_time: bool,
    /// How long the timeline has lasted on Redis's clock, without its steps backwards.
    pub span: u64,
    /// The lines at `warn`, each with its process.
    pub log: Vec<(usize, String)>,
    /// Each ban's counter, and the exchange that started it with the time of its answer.
    bans: Vec<(String, usize, u64)>,
}

impl<'a> Checker<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (exchanges, books, troubled, damaged, overloaded) = Default::default();
        let has_redis_clock_gone_back = false;
        Self {
            scenario,
            exchanges,
            books,
            leases: LeaseBooks::new(scenario),
            troubled,
            damaged,
            overloaded,
            has_redis_clock_gone_back,
            has_lost_time: false,
            span: 0,
            log: Vec::new(),
            bans: Vec::new(),
        }
    }

    fn rules_for(&self, exchange: &Exchange) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let (user, rules) = (exchange.request.user, &self.scenario.editions[exchange.edition]);
        rules.iter().filter(move |rule| !rule.is_shadow && rule.applies_to(user))
    }

    /// The requests that have passed and keep their charge in the same counter as `exchange`, under
    /// the same rule.
    fn neighbours(&self, rule: &Rule, exchange: &Exchange) -> Vec<&Exchange> {
        let (tag, is_local) = (rule.tag(exchange.request.user), self.scenario.mode == Mode::Memory);
        let shares = |it: &&Exchange| {
            it.passed.is_some()
                && !(rule.refunds && it.request.status == 500)
                && !(is_local && it.process != exchange.process)
                && rule.applies_to(it.request.user)
                && (it.edition == exchange.edition
                    || self.scenario.editions[it.edition].contains(rule))
                && rule.tag(it.request.user) == tag
        };
        self.exchanges.iter().filter(shares).collect()
    }

    /// Whether everything in Redis that the request can need has always worked.
    pub fn has_healthy_redis(&self, exchange: &Exchange) -> bool {
        let (mode, rules) = (self.scenario.mode, &self.scenario.editions[exchange.edition]);
        let needs_tier = rules.iter().any(|it| !it.is_shadow && (it.is_tiered || it.is_for_pros));
        let keys = self.rules_for(exchange).map(|rule| rule.key(exchange.request.user));
        let hashes = [(TIERS_KEY, true), (ACCOUNTS_KEY, self.scenario.is_chained)];
        let hashes = hashes.into_iter().filter(|(_, is_read)| needs_tier && *is_read);
        keys.chain(hashes.map(|(key, _)| key.to_owned())).all(|key| {
            // A ring's nodes share calls.
            let is_troubled = match mode {
                Mode::Ring => !self.troubled.is_empty(),
                _ => self.troubled.contains(&node_of(&key, self.scenario.nodes())),
            };
            !is_troubled && !self.damaged.contains(&key)
        })
    }

    pub fn on_script(
        &mut self,
        process: usize,
        node: usize,
        entries: Entries,
        now: u64,
    ) -> Checked {
        self.leases.on_script(process, &entries, now)?;
        self.books.on_script(process, node, entries, now)
    }

    /// For a request that was `allowed` without a pause. `clocks` are the world's and Redis's.
    pub fn on_unpaused(&mut self, index: usize, clocks: [u64; 2]) -> Checked {
        let exchange = &self.exchanges[index];
        let mut rules = self.rules_for(exchange).filter(|_| self.scenario.mode != Mode::Memory);
        rules.try_for_each(|rule| self.leases.on_unpaused(rule, exchange, clocks))
    }

    /// For a verdict that is counted in the metrics, which name the rules whose bans it starts.
    pub fn on_counted(&mut self, index: usize, verdict: &Verdict, now: u64) -> Checked {
        for rule in verdict.new_bans() {
            let has_ban = |key: &str| {
                let user = self.exchanges[index].request.user;
                self.scenario.rules().any(|it| it.key(user) == key && it.ban.is_some())
            };
            let mut refusing = verdict.each().filter(|(_, result)| result.refuses());
            let is_deserved = refusing.all(|(check, _)| has_ban(check.key.as_str()));
            require(is_deserved, "another rule's refusal starts no ban", || {
                format!("{verdict:?}")
            })?;
            self.bans.extend(
                verdict
                    .read_checks()
                    .find(|it| it.rule == rule)
                    .map(|it| (it.key.as_str().into(), index, now)),
            );
        }
        Ok(())
    }

    /// For a request on the quota path that has just got this status.
    pub fn on_inquiry(&self, index: usize, status: u16) -> Checked {
        let exchange = &self.exchanges[index];
        let may_fail =
            !self.has_healthy_redis(exchange) || self.overloaded.contains(&exchange.process);
        require(status == 200 || (status == 503 && may_fail), "a quota can be read", || {
            format!("{status} for {exchange:?}")
        })
    }

    /// For a request that has just been let through or answered.
    pub fn on_answer(&self, index: usize) -> Checked {
        let exchange = &self.exchanges[index];
        let describe = || format!("{exchange:?}");
        let is_shed = exchange.was("error_denied") && self.overloaded.contains(&exchange.process);
        let is_usual = exchange.outcome.is_none_or(|it| ["allowed", "refused"].contains(&it));
        let is_healthy = self.has_healthy_redis(exchange);
        require(
            is_usual || is_shed || !is_healthy,
            "on_error is for a Redis that fails",
            describe,
        )?;

        if exchange.passed.is_none() {
            return self.retry_after_is_true(exchange, is_healthy);
        }
        require(!exchange.request.is_inquiry, "a quota can be read", describe)?;
        self.rules_for(exchange).try_for_each(|rule| {
            require(exchange.outcome.is_some(), "no request passes unseen", describe)?;
            let is_decided = exchange.was("allowed") || rule.on_error != "deny";
            let is_one_group = self.scenario.mode == Mode::Standalone;
            let is_waived = exchange.was("error_allowed");
            require(
                is_decided || is_waived || !is_one_group,
                "deny admits nothing uncounted",
                describe,
            )?;
            self.ban_holds(rule, exchange, is_healthy)?;
            if rule.is_in_flight() {
                return self.never_more_open(rule, exchange, is_healthy);
            }
            self.never_over_by_passing(rule, exchange, is_healthy)?;
            self.never_over(rule, exchange)?;
            self.fallback_goes_on(rule, exchange)
        })
    }

    /// A ban started after its request arrived, and before that was answered.
    fn ban_holds(&self, rule: &Rule, exchange: &Exchange, is_healthy: bool) -> Checked {
        let (Some(length), Some((_, passed))) = (rule.ban, exchange.passed) else { return Ok(()) };
        let key = rule.key(exchange.request.user);
        let covers = |(banned, starter, answered): &&(String, usize, u64)| {
            let starter = &self.exchanges[*starter];
            *banned == key
                && *answered < exchange.arrived
                && passed < starter.arrived_by_store + length
                && (self.scenario.mode != Mode::Memory || starter.process == exchange.process)
        };
        let ban = self.bans.iter().find(covers).filter(|_| is_healthy);
        require(ban.is_none(), "a ban holds everywhere", || format!("{ban:?} and {exchange:?}"))
    }

    fn never_more_open(&self, rule: &Rule, exchange: &Exchange, is_healthy: bool) -> Checked {
        let neighbours = self.neighbours(rule, exchange);
        let open = neighbours.iter().filter(|it| {
            !it.has_ended && it.was("allowed") && !self.books.dead.contains(&it.process)
        });
        let open: u64 = open.map(|it| it.request.cost).sum();
        let is_excused = !is_healthy || self.has_lost_time;
        require(
            open <= rule.capacity(exchange.request.user) || is_excused,
            "never more open",
            || format!("{open} are open in {rule:?}"),
        )
    }

    /// How often a counter can have started afresh.
    fn lives(&self, rule: &Rule, exchange: &Exchange) -> u64 {
        let tag = rule.tag(exchange.request.user);
        let resets = |it: &&Exchange| it.status == Some(204) && rule.tag(it.request.user) == tag;
        1 + self.exchanges.iter().filter(|it| rule.resets && resets(it)).count() as u64
    }

    /// The most that a counter may admit within `span`.
    fn allowance(&self, rule: &Rule, user: u8, span: u64) -> u64 {
        let (capacity, periods) = (rule.capacity(user), span / rule.period);
        let editions = self.scenario.rules().filter(|it| it.key(user) == rule.key(user));
        match rule.algorithm {
            "sliding_window" => capacity * (periods + 1),
            "fixed_window" => capacity * (periods + if rule.period == LONG { 1 } else { 2 }),
            // A bucket drains at the rate of its last request.
            _ => capacity + capacity * span / editions.map(|it| it.period).min().unwrap(),
        }
    }

    /// Each request was decided between its arrival and its passing, so all that have arrived since
    /// one of them did were decided within the span from then until now.
    fn never_over(&self, rule: &Rule, exchange: &Exchange) -> Checked {
        let (user, (_, now)) = (exchange.request.user, exchange.passed.unwrap());
        let (mut total, mut unmarked, lives) = (0, 0, self.lives(rule, exchange));
        let without_overage = Rule { overage: 0, ..rule.clone() };
        for earlier in self.neighbours(rule, exchange).iter().rev().filter(|it| it.was("allowed")) {
            total += rule.least_cost(&earlier.request);
            // A lease was taken before its requests arrived, and its window allows for that.
            let steps = self.leases.clock_steps.iter().filter(|(time, _)| {
                rule.prefetches && (*time..time + MAX_LEASE).contains(&earlier.arrived)
            });
            let skipped: u64 = steps.map(|(_, step)| *step.max(&0) as u64).sum();
            let span = now - earlier.arrived_by_store + skipped;
            let allowed =
                lives * self.allowance(rule, user, span) + self.books.leeway(&rule.key(user));
            require(total <= allowed, "never over", || {
                format!("{total} in {span} ms of {rule:?}")
            })?;
            let is_marked = earlier.overage.iter().any(|it| it.contains(&rule.name));
            unmarked += if is_marked { 0 } else { rule.least_cost(&earlier.request) };
            let within_limit = lives * self.allowance(&without_overage, user, span)
                + self.books.leeway(&rule.key(user));
            let is_right = unmarked <= within_limit && (rule.overage > 0 || !is_marked);
            require(is_right, "past its limit, a request is marked", || {
                format!("{unmarked} unmarked in {span} ms of {rule:?}")
            })?;
            // Where nothing has come back, a debt that Redis had before this request takes room too.
            let debt =
                self.books.additions_between(&rule.key(user), earlier.arrived, exchange.arrived);
            let is_short = rule.period != LONG || self.scenario.has_two_periods(rule);
            let is_excused = is_short || lives > 1 || !self.has_healthy_redis(exchange);
            require(total + debt <= allowed || is_excused, "a debt is waited out", || {
                format!("{total} and a debt of {debt} in {rule:?}")
            })?;
        }
        Ok(())
    }

    fn never_over_by_passing(&self, rule: &Rule, exchange: &Exchange, is_healthy: bool) -> Checked {
        let is_held = self.scenario.rules().any(|it| it.algorithm == "leaky_bucket");
        if !rule.prefetches || rule.algorithm != "sliding_window" || is_held || !is_healthy {
            return Ok(());
        }
        let (user, (now, _)) = (exchange.request.user, exchange.passed.unwrap());
        self.leases.never_over(rule, &self.neighbours(rule, exchange), rule.capacity(user), now)
    }

    /// An Envoy's fallback admits only what that Envoy has not seen used, and one limit in all.
    fn fallback_goes_on(&self, rule: &Rule, exchange: &Exchange) -> Checked {
        if !exchange.was("local_allowed") || rule.on_error != "local" || rule.period != LONG {
            return Ok(());
        }
        // What Redis says of a short fixed window takes the long one's place.
        if rule.algorithm == "fixed_window" && self.scenario.has_two_periods(rule) {
            return Ok(());
        }
        let (user, neighbours) = (exchange.request.user, self.neighbours(rule, exchange));
        let cost_of = |counts: &dyn Fn(&Exchange) -> bool| -> u64 {
            let own = neighbours.iter().filter(|it| it.process == exchange.process && counts(it));
            own.map(|it| rule.least_cost(&it.request)).sum()
        };
        let seen = cost_of(&|it| it.was("allowed") && it.passed.unwrap().0 < exchange.arrived);
        let is_one_group = self.scenario.mode == Mode::Standalone;
        let locally = cost_of(&|it| is_one_group && it.was("local_allowed"));
        // A bucket refills a little even in a short timeline.
        let allowed = self.lives(rule, exchange) * self.allowance(rule, user, LONG / 500)
            + self.books.leeway(&rule.key(user));
        require(
            (seen + rule.cost(&exchange.request)).max(locally) <= allowed,
            "the fallback goes on from what is known",
            || format!("{seen} seen and {locally} admitted locally in {rule:?}; {exchange:?}"),
        )
    }

    fn retry_after_is_true(&self, retry: &Exchange, is_healthy: bool) -> Checked {
        let Some(refusal) = retry.retry_of.map(|index| &self.exchanges[index]) else {
            return Ok(());
        };
        // The refusal may be a remembered one, and up to a second older.
        let since = refusal.arrived.saturating_sub(1000);
        let is_room_taken = self.rules_for(retry).any(|rule| {
            // A bucket drains at the rate of its last request.
            let may_slow =
                rule.is_bucket() && (rule.is_by_model || self.scenario.has_two_periods(rule));
            // A share shrinks as others are refused.
            rule.is_in_flight()
                || rule.is_shared
                || may_slow
                || self.books.has_charge_since(&rule.key(retry.request.user), since)
        });
        // A ban that is repeated to a flood knows of no other rule's wait.
        let others =
            self.exchanges.iter().filter(|it| (since..=refusal.arrived).contains(&it.arrived));
        let is_flood = others.count() > 8 && self.rules_for(retry).any(|rule| rule.ban.is_some());
        let is_excused = is_room_taken
            || is_flood
            || retry.edition != refusal.edition
            || !is_healthy
            || self.has_redis_clock_gone_back
            || self.scenario.mode == Mode::Memory;
        require(!retry.was("refused") || is_excused, "Retry-After is true", || format!("{retry:?}"))
    }

    /// For a request that has just been refused, with its `Retry-After`.
    pub fn on_refusal(&self, index: usize, seconds: u64) -> Checked {
        let exchange = &self.exchanges[index];
        // A debt can last for many periods, and an outage can leave one.
        let has_debt = self.scenario.rules().any(|it| it.is_bucket() && it.settles)
            || !self.has_healthy_redis(exchange);
        // A bucket can hold twice this request's limit, and a step of the clock can cost a period.
        let longest = |rule: &Rule| {
            rule.wait.next_multiple_of(1000) + 2 * rule.ban.unwrap_or(0) + 3 * rule.period.max(1000)
        };
        let longest = self.scenario.rules().map(longest).max().unwrap_or(0);
        require(has_debt || 1000 * seconds <= longest, "no clock locks a client out", || {
            format!("{seconds} s for {exchange:?}")
        })
    }

    /// For a request that is still paused.
    pub fn on_wait(&self, index: usize, wait: Wait) -> Checked {
        let timeout = self.scenario.timeout;
        let is_held = self.scenario.rules().any(|rule| rule.algorithm == "leaky_bucket");
        // Each value, a script that is missing, a slot that moves and each further round take a call.
        let calls = if wait.has_heard { 10 } else { 1 };
        // A request that waits for room asks again before its wait is over.
        let for_room = self.scenario.rules().map(|rule| rule.wait).max().unwrap_or(0);
        let calls = calls * if for_room > 0 { 2 } else { 1 };
        let patience = for_room + calls * (timeout + 10) + if is_held { 60_000 } else { 0 };
        require(wait.millis <= patience, "always an answer", || {
            format!("{wait:?} for {:?}", self.exchanges[index])
        })
    }

    /// `paused` is by the host's count, and `held` by the engine's.
    pub fn on_run(&self, paused: usize, held: Caps) -> Checked {
        let Caps { waiting, delayed, refusals, accounts, lookups, .. } = self.scenario.caps;
        let holds = paused <= waiting + delayed
            && held.waiting <= waiting
            && held.delayed <= delayed
            && held.refusals <= refusals
            && held.accounts <= accounts
            && held.lookups <= lookups;
        require(holds, "the caps hold", || format!("{paused} are paused, with {held:?}"))
    }
}
