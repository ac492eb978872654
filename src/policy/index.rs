//! Finds the few policies that may match, without trying each of hundreds.

use super::matching::seek_match;
use crate::config::{AttributeId, Config, EntryId, Matcher, PolicyId};
use crate::order::sort;
use crate::request::Attributes;

pub struct Index {
    /// The `match` of all policies as one.
    matcher: Matcher,
    /// Each policy with the id of its first alternative, in order.
    starts: Vec<(EntryId, PolicyId)>,
}

impl Index {
    pub fn new(config: &Config) -> Self {
        let (mut matchers, mut starts) = (Vec::new(), Vec::new());
        for (id, policy) in config.policies() {
            matchers.push(&policy.matches);
            starts.extend(policy.matches.first_id().map(|first| (first, id)));
        }
        // Candidates are needed before Redis is asked for any value, or the body is read.
        let table = &config.attributes;
        let is_known = |id| table.redis_value(id).is_none() && !table.is_of_body(id);
        Self { matcher: Matcher::union(&matchers, &is_known), starts }
    }

    /// All policies that match under some reading, and maybe some that do not, in order.
    pub fn candidates(&self, attributes: &Attributes) -> Vec<PolicyId> {
        let mut found = Vec::new();
        self.matcher.visit(&|id, from| seek(id, from, attributes), &mut |alternative| {
            let next = self.starts.partition_point(|(start, _)| *start <= alternative);
            found.extend(self.starts.get(next.wrapping_sub(1)).map(|(_, policy)| *policy));
            self.starts.get(next).map(|(start, _)| *start)
        });
        sort(&mut found);
        found.dedup();
        found
    }

    pub fn has_candidate(&self, attributes: &Attributes) -> bool {
        self.matcher.find(&|id, from| seek(id, from, attributes)).is_some()
    }
}

fn seek(id: AttributeId, from: EntryId, attributes: &Attributes) -> Option<EntryId> {
    // A request has one address, which need not be spelled out to know that.
    match id != AttributeId::IP && attributes.is_ambiguous(id) {
        true => Some(from),
        false => seek_match(id, from, attributes),
    }
}
