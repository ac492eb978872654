//! Finds the few policies that may match, without trying each of hundreds.

use std::collections::BTreeSet;

use crate::config::{AttributeId, Condition, Config, PolicyId, Subject, Test};
use crate::order::sort;
use crate::request::Attributes;

/// Enough to tell policies apart, and it bounds the trie's depth.
const MAX_PREFIX: usize = 96;

/// Policies by the start of a value.
#[derive(Default)]
struct Trie {
    policies: Vec<PolicyId>,
    children: Vec<(u8, Trie)>,
}

impl Trie {
    fn insert(&mut self, prefix: &[u8], policy: PolicyId) {
        let Some((first, rest)) = prefix.split_first() else { return self.policies.push(policy) };
        if let Some((_, child)) = self.children.iter_mut().find(|(byte, _)| byte == first) {
            return child.insert(rest, policy);
        }
        let mut child = Self::default();
        child.insert(rest, policy);
        self.children.reserve_exact(1);
        self.children.push((*first, child));
    }

    fn collect_all(&self, found: &mut Vec<PolicyId>) {
        found.extend(&self.policies);
        self.children.iter().for_each(|(_, child)| child.collect_all(found));
    }

    fn collect(&self, value: &[u8], found: &mut Vec<PolicyId>) {
        let (mut node, mut bytes) = (Some(self), value.iter());
        while let Some(Self { policies, children }) = node {
            found.extend(policies);
            let child =
                bytes.next().and_then(|next| children.iter().find(|(byte, _)| byte == next));
            node = child.map(|(_, child)| child);
        }
    }
}

pub struct Index {
    unindexed: Vec<PolicyId>,
    tries: Vec<(AttributeId, Trie)>,
}

impl Index {
    /// Files each alternative of each `match` under the attribute whose values vary most.
    pub fn new(config: &Config) -> Self {
        let prefixes = |condition: &Condition| match &condition.test {
            // Candidates are needed before Redis is asked for any value, or the body is read.
            Test::Text(patterns)
                if config.attributes.redis_value(condition.attribute).is_none()
                    && !config.attributes.is_of_body(condition.attribute) =>
            {
                Some((condition.attribute, patterns.prefixes()))
            }
            _ => None,
        };
        let mut variety = vec![BTreeSet::new(); config.attributes.iter().len()];
        let alternatives = config.policies().flat_map(|(_, policy)| &policy.matches.alternatives);
        for (attribute, prefixes) in alternatives.flatten().filter_map(prefixes) {
            variety
                .get_mut(attribute.index())
                .into_iter()
                .for_each(|it| it.extend(prefixes.clone()));
        }

        let tries = config.attributes.iter().map(|(id, _)| (id, Trie::default())).collect();
        let mut index = Self { unindexed: Vec::new(), tries };
        for (id, policy) in config.policies() {
            for conditions in &policy.matches.alternatives {
                let choices = conditions.iter().filter_map(prefixes);
                match choices
                    .max_by_key(|(attribute, _)| variety.get(attribute.index()).map(BTreeSet::len))
                {
                    None => index.unindexed.push(id),
                    Some((attribute, prefixes)) => {
                        let Some((_, trie)) = index.tries.get_mut(attribute.index()) else {
                            continue;
                        };
                        for prefix in prefixes {
                            trie.insert(prefix.get(..MAX_PREFIX).unwrap_or(&prefix), id);
                        }
                    }
                }
            }
        }
        index.tries.retain(|(_, trie)| !trie.policies.is_empty() || !trie.children.is_empty());
        index
    }

    /// All policies that match, and maybe some that do not, in order.
    pub fn candidates(&self, attributes: &Attributes) -> Vec<PolicyId> {
        let mut found = self.unindexed.clone();
        for (attribute, trie) in &self.tries {
            if attributes.is_ambiguous(*attribute) {
                trie.collect_all(&mut found);
                continue;
            }
            for item in attributes.subject(*attribute).into_iter().flat_map(Subject::items) {
                trie.collect(item.text(), &mut found);
            }
            if *attribute == AttributeId::PATH {
                attributes
                    .other_paths()
                    .iter()
                    .for_each(|(_, it)| trie.collect(it.text(), &mut found));
            }
        }
        sort(&mut found);
        found.dedup();
        found
    }
}
