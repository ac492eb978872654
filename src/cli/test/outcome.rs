//! What became of one request.

use std::rc::Rc;

use crate::cli::playback::Headers;
use crate::config::{Config, RuleId};
use crate::reply::LocalReply;
use crate::time::Millis;
use crate::verdict::{Decision, Verdict};

pub struct Outcome {
    pub verdicts: Vec<Rc<Verdict>>,
    /// Set if the filter answered in place of the upstream.
    pub reply: Option<Rc<LocalReply>>,
    pub status: u16,
    /// Those that the filter has set.
    pub headers: Headers,
    pub held_for: Millis,
    /// The header of that name, as the upstream got it.
    pub overage: Option<Rc<str>>,
    /// What its counters hold once it is answered.
    pub used: Vec<(RuleId, u64)>,
    pub crossings: Vec<(RuleId, u16)>,
}

impl Outcome {
    pub fn is_refused(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| reply.is_refusal())
    }

    pub fn counting(&self, config: &Config) -> Vec<RuleId> {
        self.verdicts.iter().flat_map(|it| it.rules()).filter(|id| !config.is_shadow(*id)).collect()
    }

    pub fn refusing(&self, are_shadows: bool, config: &Config) -> Vec<RuleId> {
        let mut rules = Vec::new();
        for verdict in &self.verdicts {
            if let Decision::Reject(rejection) = verdict.decision {
                rules.push(rejection.rule());
            }
            rules
                .extend(verdict.each().filter(|(_, it)| it.refuses()).map(|(check, _)| check.rule));
        }
        rules.retain(|id| config.is_shadow(*id) == are_shadows);
        rules.sort();
        rules.dedup();
        rules
    }

    pub fn summary(&self, config: &Config) -> String {
        let status = self.status;
        match &self.reply {
            None => format!(
                "admitted, counted by {}, with status {status}",
                names(&self.counting(config), config)
            ),
            _ if self.is_refused() => {
                format!(
                    "refused by {}, with status {status}",
                    names(&self.refusing(false, config), config)
                )
            }
            Some(_) => format!("answered on quota_path, with status {status}"),
        }
    }
}

pub fn names(rules: &[RuleId], config: &Config) -> String {
    let names: Vec<_> = rules.iter().map(|id| config.rule_name(*id)).collect();
    if names.is_empty() { "no rule".to_owned() } else { names.join(" and ") }
}
