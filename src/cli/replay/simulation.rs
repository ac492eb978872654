//! Runs logged requests through the policies, on the memory store's algorithms.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::line::Logged;
use super::report::{Report, RuleTally, Unreadable};
use super::timeline::Timeline;
use super::top_clients::TopClients;
use crate::algorithm::{Millis, Reading};
use crate::config::{AttributeId, Config, Rule};
use crate::memory::{Store, Table};
use crate::policy::{Check, Evaluator, Rejection};

pub struct Simulation {
    config: Rc<Config>,
    evaluator: Evaluator,
    table: Table,
    now: Millis,
    /// The attributes that rules read, and that no line has had so far.
    unseen: BTreeSet<AttributeId>,
    rules: Vec<RuleTally>,
    top_clients: TopClients,
    timeline: Timeline,
    late_lines: u64,
}

fn needs(config: &Config, rule: &Rule) -> BTreeSet<AttributeId> {
    let policy = config.policies.get(rule.policy).into_iter();
    let matched =
        policy.flat_map(|policy| [&policy.matches, &policy.except]).flat_map(|it| it.attributes());
    matched.chain(config.except.attributes()).chain(rule.attributes()).collect()
}

impl Simulation {
    pub fn new(config: Rc<Config>) -> Self {
        let tally = |(id, rule): (_, &Rule)| RuleTally {
            rule: rule.name.clone(),
            shadow: config.is_shadow(id),
            ..RuleTally::default()
        };
        Self {
            evaluator: Evaluator::new(config.clone()),
            table: Table::default(),
            now: 0,
            unseen: config.rules.iter().flat_map(|rule| needs(&config, rule)).collect(),
            rules: config.rules.iter().enumerate().map(tally).collect(),
            top_clients: TopClients::default(),
            timeline: Timeline::default(),
            late_lines: 0,
            config,
        }
    }

    pub fn run(&mut self, logged: &Logged) {
        self.late_lines += u64::from(logged.time < self.now);
        self.now = self.now.max(logged.time);
        let attributes = logged.request.attributes(&self.config);
        self.unseen.retain(|id| attributes.value(*id).is_none());
        let plan = self.evaluator.checks(&attributes);

        let is_admitted = self.decide(plan.enforced, logged.status);
        self.timeline.add(self.now, is_admitted);
        for shadow in plan.shadows.into_iter().filter(|_| is_admitted) {
            self.decide(shadow, logged.status);
        }
    }

    fn decide(&mut self, checks: Result<Vec<Check>, Rejection>, status: Option<u16>) -> bool {
        let checks = match checks {
            Ok(checks) => checks,
            Err(rejection) => {
                self.rules
                    .get_mut(rejection.rule())
                    .into_iter()
                    .for_each(|tally| tally.rejected += 1);
                return false;
            }
        };
        let readings = self.table.decide(&checks.iter().collect::<Vec<_>>(), true, self.now);
        for (check, reading) in checks.iter().zip(&readings) {
            let Some((rule, tally)) =
                self.config.rules.get(check.rule).zip(self.rules.get_mut(check.rule))
            else {
                continue;
            };
            tally.requests += 1;
            if reading.refuses() {
                tally.refused += 1;
                self.top_clients.add(check.rule, check.key.tag());
            }
            if let Some(receipt) =
                reading.receipt().filter(|_| status.is_some_and(|it| rule.refunds_on(it)))
            {
                self.table.refund(check, receipt, self.now);
            }
        }
        !readings.iter().any(Reading::refuses)
    }

    pub fn into_report(mut self, unreadable: Unreadable) -> Report {
        for (rule, tally) in self.config.rules.iter().zip(&mut self.rules) {
            let lacking =
                needs(&self.config, rule).into_iter().filter(|id| self.unseen.contains(id));
            tally.lacks = lacking.map(|id| self.config.attributes.name(id).to_owned()).collect();
        }
        let timeline = self.timeline.into_rows();
        Report {
            requests: timeline.iter().map(|row| row.admitted + row.refused).sum(),
            refused: timeline.iter().map(|row| row.refused).sum(),
            rules: self.rules,
            clients: self.top_clients.into_rows(&self.config),
            timeline,
            late_lines: self.late_lines,
            unreadable,
        }
    }
}
