//! What a change of policy does to the counters: which start afresh, why, and how to keep them. A
//! counter is found by its key, so it starts afresh when the same client gets another key or server.

mod causes;
mod lifetime;
mod pairing;
mod segment;
mod store;

use std::path::Path;

use serde::Serialize;

use super::load::PolicyFile;
use super::output::lines;
use super::shell::{quoted, quoted_path};
use causes::Cause;
use lifetime::Lifetime;
use pairing::Pairing;
pub use segment::meaning;

pub struct Change<'a> {
    has_redis: bool,
    pairing: Pairing<'a>,
    /// For each of the pairs.
    causes: Vec<Vec<Cause>>,
}

/// The counters of one rule.
#[derive(Serialize)]
pub struct FreshStart {
    rule: String,
    /// The rule's name in the old policy.
    was: String,
    /// Nothing if an attribute gives the period.
    lasts_seconds: Option<u64>,
    /// Whether that can be an hour or more.
    pub is_long: bool,
    causes: Vec<String>,
    /// The edits that would keep the counts. Empty if there are none that can.
    keep: Vec<String>,
    can_migrate: bool,
    #[serde(skip)]
    lifetime: Lifetime,
}

impl<'a> Change<'a> {
    pub fn new(old: &'a PolicyFile, new: &'a PolicyFile) -> Self {
        let (pairing, of_store) = (Pairing::new(old, new), store::causes(&old.config, &new.config));
        let causes_of = |pair| [of_store.clone(), causes::of_rule(pair)].concat();
        let has_redis = old.config.redis.is_some() && new.config.redis.is_some();
        Self { has_redis, causes: pairing.pairs.iter().map(causes_of).collect(), pairing }
    }

    pub fn fresh_starts(&self) -> Vec<FreshStart> {
        let pairs = self.pairing.pairs.iter().zip(&self.causes);
        let fresh_starts =
            pairs.filter(|(_, causes)| !causes.is_empty()).filter_map(|(pair, causes)| {
                let loses_bans = causes.iter().any(|cause| cause.loses_bans);
                let lifetime = Lifetime::of(pair.old.rule, pair.new.rule, loses_bans)?;
                let keep: Option<_> = causes.iter().map(|cause| cause.undo.clone()).collect();
                Some(FreshStart {
                    rule: pair.new.rule.name.clone(),
                    was: pair.old.rule.name.clone(),
                    lasts_seconds: lifetime.seconds(),
                    is_long: lifetime.is_long(),
                    causes: causes.iter().map(|cause| cause.text.clone()).collect(),
                    keep: keep.unwrap_or_default(),
                    can_migrate: self.can_migrate(causes),
                    lifetime,
                })
            });
        fresh_starts.collect()
    }

    fn can_migrate(&self, causes: &[Cause]) -> bool {
        self.has_redis && causes.iter().all(|cause| cause.can_migrate)
    }

    /// The shell command that moves all the counts that can be moved, if there are any.
    pub fn migration(&self, old_file: &Path, new_file: &Path) -> Option<String> {
        if !self.fresh_starts().iter().any(|it| it.can_migrate) {
            return None;
        }
        let (mut flags, mut left) = (String::new(), Vec::new());
        for (pair, causes) in self.pairing.pairs.iter().zip(&self.causes) {
            let (old, new) = (pair.old.rule.name.as_str(), pair.new.rule.name.as_str());
            if !self.can_migrate(causes) {
                left.push(old);
            } else if old != new {
                flags += &rule_flag(old, new);
            }
        }
        // A new rule that takes over nothing from its pair must not get a removed rule's counters.
        if !left.is_empty() {
            left.extend(&self.pairing.removed);
        }
        flags.extend(left.into_iter().map(|old| rule_flag(old, "")));
        let (old_file, new_file) = (quoted_path(old_file), quoted_path(new_file));
        Some(format!("slidegate migrate {new_file} --from {old_file}{flags}"))
    }
}

/// With an empty `new`, the old rule's counters stay where they are.
fn rule_flag(old: &str, new: &str) -> String {
    let separator = if old.starts_with('-') { '=' } else { ' ' };
    format!(" --rule{separator}{}", quoted(&format!("{old}={new}")))
}

impl FreshStart {
    pub fn text(&self) -> String {
        let head = format!("{} would start afresh, and {}:", self.was, self.lifetime);
        let (edits, migrate) = (self.keep.join(", and "), "run `slidegate migrate` as below");
        let keep = match (self.keep.is_empty(), self.can_migrate) {
            (false, true) => format!("To keep the counts, {edits}. Or {migrate}."),
            (false, false) => format!("To keep the counts, {edits}."),
            (true, true) => format!("To keep the counts, {migrate}."),
            (true, false) => "To keep the counts, leave this rule as it was.".to_owned(),
        };
        let causes = self.causes.iter().map(|cause| format!("  - {cause}"));
        lines([head].into_iter().chain(causes).chain([format!("  {keep}")]))
    }
}
