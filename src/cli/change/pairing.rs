//! Which rule of the new policy stands for each rule of the old one.

use std::collections::HashSet;

use super::segment::{Meaning, meaning};
use crate::cli::load::PolicyFile;
use crate::config::{Config, Rule, Shape};
use crate::time::Millis;

/// A rule in its policy file.
#[derive(Clone)]
pub struct Version<'a> {
    pub config: &'a Config,
    pub rule: &'a Rule,
    pub policy_id: &'a str,
    pub segment: Vec<Meaning>,
    pub algorithm: &'static str,
    period: Option<Millis>,
    limit: Option<String>,
}

pub struct Pair<'a> {
    pub old: Version<'a>,
    pub new: Version<'a>,
}

pub struct Pairing<'a> {
    /// In the order of the old policy.
    pub pairs: Vec<Pair<'a>>,
    /// The names of the old rules that nothing stands for.
    pub removed: Vec<&'a str>,
}

impl<'a> Pairing<'a> {
    /// The pairs that are most alike are made first.
    pub fn new(old: &'a PolicyFile, new: &'a PolicyFile) -> Self {
        let (olds, news) = (versions(old), versions(new));
        let names = |config: &'a Config| config.rules().map(|(_, rule)| &rule.name).collect();
        let [old_names, new_names]: [HashSet<_>; 2] = [&old.config, &new.config].map(names);
        let is_added = Vec::from_iter(news.iter().map(|it| !old_names.contains(&it.rule.name)));
        let mut candidates = Vec::new();
        for (old_index, old) in olds.iter().enumerate() {
            let is_gone = !new_names.contains(&old.rule.name);
            for (new_index, (new, is_added)) in news.iter().zip(&is_added).enumerate() {
                let likeness = likeness(old, new, is_gone && *is_added);
                candidates.extend(likeness.map(|it| (std::cmp::Reverse(it), old_index, new_index)));
            }
        }
        candidates.sort_unstable();
        let (mut successors, mut taken) = (vec![None; olds.len()], HashSet::new());
        for (_, old_index, new_index) in candidates {
            if let Some(successor @ None) = successors.get_mut(old_index)
                && taken.insert(new_index)
            {
                *successor = news.get(new_index).cloned();
            }
        }
        let mut pairing = Self { pairs: Vec::new(), removed: Vec::new() };
        for (old, successor) in olds.into_iter().zip(successors) {
            match successor {
                Some(new) => pairing.pairs.push(Pair { old, new }),
                None => pairing.removed.push(&old.rule.name),
            }
        }
        pairing
    }
}

/// The weightiest trait first. Nothing if `new` cannot stand for `old`.
///
/// Counting the same clients over the same time weighs more than the name: an unnamed rule that is
/// given an `id` can leave its old name to a rule that was added beside it.
fn likeness(old: &Version, new: &Version, may_replace: bool) -> Option<[bool; 7]> {
    let (has_name, has_policy) = (old.rule.name == new.rule.name, old.policy_id == new.policy_id);
    let (has_period, has_algorithm) = (old.period == new.period, old.algorithm == new.algorithm);
    let has_segment = || old.segment == new.segment;
    let is_twin = has_policy && has_period && has_algorithm && has_segment();
    (is_twin || has_name || may_replace).then(|| {
        let has_limit = old.limit == new.limit;
        [is_twin, has_name, has_segment(), has_period, has_algorithm, has_policy, has_limit]
    })
}

fn versions(file: &PolicyFile) -> Vec<Version<'_>> {
    let (config, mut versions) = (&file.config, Vec::new());
    for (_, policy) in config.policies() {
        versions.extend(config.rules_of(policy).map(|(_, rule)| {
            // These are what a key tells apart, so a calendar is a fixed window.
            let algorithm = match &rule.shape {
                Shape::SlidingWindow { .. } => "sliding_window",
                Shape::FixedWindow { .. } | Shape::Calendar(_) => "fixed_window",
                Shape::TokenBucket { .. } => "token_bucket",
                Shape::LeakyBucket { .. } => "leaky_bucket",
                Shape::InFlight { .. } => "in_flight",
            };
            let period = rule.shape.period().filter(|_| !rule.is_in_flight());
            let segment = rule.segment.iter().map(|id| meaning(file, *id)).collect();
            let limit = rule.limit.constant().map(|limit| limit.to_string());
            Version { config, rule, policy_id: &policy.id, segment, algorithm, period, limit }
        }));
    }
    versions
}
