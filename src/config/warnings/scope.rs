//! Which requests a policy's rules can meet. It is worked out once, however many rules ask.

use std::cell::RefCell;
use std::collections::HashMap;

use super::overlap::PathSet;
use crate::config::validated::Config;
use crate::config::validated::attribute::{AttributeId, Source};
use crate::config::validated::matcher::{Alternative, Matcher};
use crate::config::validated::policy::Policy;

/// What is the same for all policies.
pub struct Shared<'a> {
    config: &'a Config,
    /// Of each attribute that comes from templates alone.
    templates: HashMap<AttributeId, PathSet>,
    exempt_if_present: Vec<AttributeId>,
}

impl<'a> Shared<'a> {
    pub fn new(config: &'a Config) -> Self {
        let mut templates = HashMap::<_, PathSet>::new();
        for (id, attribute) in config.attributes.iter() {
            if let [Source::Path(own)] = attribute.sources() {
                let set = templates.entry(id).or_default();
                (0..own.len()).for_each(|index| set.add(own.written(index)));
            }
        }
        Self { config, templates, exempt_if_present: with_any_value(config, &config.except) }
    }

    /// Whether an attribute comes from templates alone, and the alternative rules out all that those fit.
    pub fn excludes(&self, alternative: Alternative, id: AttributeId) -> bool {
        self.templates.get(&id).is_some_and(|templates| {
            let paths = paths(self.config, alternative);
            !paths.is_empty() && !paths.iter().any(|path| templates.overlaps(path))
        })
    }
}

/// None if it has no condition on the path.
pub fn paths(config: &Config, alternative: Alternative) -> Vec<String> {
    config.attributes.listed(AttributeId::PATH).written(alternative.id)
}

/// The attributes for which an alternative asks only that they have a value.
fn with_any_value(config: &Config, matcher: &Matcher) -> Vec<AttributeId> {
    let mut found = Vec::new();
    for Alternative { id, attributes } in matcher.alternatives() {
        if let [only] = attributes
            && config.attributes.listed(*only).written(id).iter().any(|it| it == "*")
        {
            AttributeId::add_new(&mut found, attributes);
        }
    }
    found
}

pub struct Scope<'a> {
    pub shared: &'a Shared<'a>,
    /// Those of its `match`.
    pub alternatives: Vec<Alternative<'a>>,
    /// The attributes of which any value makes one of the two `except`s hold.
    pub excepted_if_present: Vec<AttributeId>,
    /// All that it matches, unless an alternative takes any path.
    paths: Option<PathSet>,
    excluded: RefCell<HashMap<AttributeId, bool>>,
}

impl<'a> Scope<'a> {
    pub fn new(shared: &'a Shared, policy: &'a Policy) -> Self {
        let (config, alternatives) = (shared.config, policy.matches.alternatives());
        let has_paths = alternatives.iter().all(|it| it.attributes.contains(&AttributeId::PATH));
        let paths = has_paths.then(|| {
            let mut set = PathSet::default();
            alternatives.iter().flat_map(|it| paths(config, *it)).for_each(|path| set.add(&path));
            set
        });
        let mut excepted_if_present = with_any_value(config, &policy.except);
        excepted_if_present.extend(&shared.exempt_if_present);
        Self { shared, alternatives, excepted_if_present, paths, excluded: RefCell::default() }
    }

    /// Whether `match` rules out every path that fits this pattern.
    pub fn excludes_path(&self, pattern: &str) -> bool {
        self.paths.as_ref().is_some_and(|paths| !paths.overlaps(pattern))
    }

    /// As [`Shared::excludes`], for all alternatives.
    pub fn excludes(&self, id: AttributeId) -> bool {
        let by_all = || self.alternatives.iter().all(|it| self.shared.excludes(*it, id));
        *self.excluded.borrow_mut().entry(id).or_insert_with(by_all)
    }
}
