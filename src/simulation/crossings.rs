//! The promise that the fleet logs each share of `notify` once.

use super::checker::Checker;
use super::observed::{Checked, require};
use super::rule::{Rule, SHARES};
use super::scenario::Mode;
use super::server::node_of;

impl Checker<'_> {
    /// For when everything has ended, and Redis holds this much of a user's usage.
    pub fn has_reported_crossings(&self, rule: &Rule, user: u8, held: u64) -> Checked {
        let (key, scenario) = (rule.key(user), self.scenario);
        let has_restarted = rule.resets
            || self.damaged.contains(&key)
            || self.books.set_back.contains(&node_of(&key, scenario.nodes()));
        // The reply that tells of a crossing can be lost.
        let is_in_doubt = !self.books.dead.is_empty()
            || self
                .books
                .accounts
                .iter()
                .any(|((_, it), account)| *it == key && account.has_lost_reply);
        let client = match rule.segment {
            "" => r#"client="everybody""#.to_owned(),
            name => format!(r#"{name}="{}""#, rule.tag(user)),
        };
        SHARES.iter().filter(|_| !has_restarted).try_for_each(|share| {
            let line = format!("crossed rule={} share={share}% {client}", rule.name);
            let loggers = self.log.iter().filter(|(_, it)| it.ends_with(&line)).map(|it| it.0);
            let loggers = Vec::from_iter(loggers);
            let is_repeated = |(place, process)| match scenario.mode {
                Mode::Memory => loggers[..place].contains(process),
                _ => place > 0,
            };
            let describe = || format!("{line} by {loggers:?}, with {held} used");
            require(
                !loggers.iter().enumerate().any(is_repeated),
                "a crossing is reported once",
                describe,
            )?;
            let is_due = 100 * held >= share * rule.limit_for(user, true) && !is_in_doubt;
            require(!is_due || !loggers.is_empty(), "a crossing is reported", describe)
        })
    }
}
