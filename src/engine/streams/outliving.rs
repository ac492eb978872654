//! Streams that outlive their policy.

use std::rc::Rc;

use super::Streams;
use crate::config::{Config, RuleId};
use crate::engine::admit::replies::Replies;
use crate::engine::gather::Planner;
use crate::order::sort;

impl Streams {
    /// The rules that the open streams need, in order. Nothing while anything needs the whole policy.
    pub fn rules_in_use(&self) -> Option<Vec<RuleId>> {
        if self.reporter.has_effects() || !self.admitter.leases.is_idle() {
            return None;
        }
        let mut rules = Vec::new();
        for stream in self.streams.values() {
            if stream.phase.is_paused() || stream.postponed.is_some() {
                return None;
            }
            rules.extend(stream.metering.iter().flat_map(|metering| metering.open_rules()));
            for admission in &stream.admissions {
                let verdict = admission.verdict()?;
                rules.extend(verdict.rules().chain(verdict.waived.iter().copied()));
            }
        }
        sort(&mut rules);
        rules.dedup();
        Some(rules)
    }

    /// The caches go with the configuration that they were filled under.
    pub fn set_config(&mut self, config: Rc<Config>, seed: u64) {
        self.planner = Planner::new(config.clone(), self.caps, self.budget.clone());
        self.admitter.set_config(config.clone(), self.caps, seed);
        self.reporter.config = config.clone();
        self.replies = Replies::new(config.clone(), seed);
        self.streams.shrink_to_fit();
        self.config = config;
    }
}
