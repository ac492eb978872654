//! `match` and `except`.
//!
//! An alternative's values are in the tables of its attributes, under its id. So the search for one
//! that holds leaps: where a condition fails, it goes on at the next id that lists the request's value.

use super::attribute::AttributeId;
use crate::config::ids::EntryId;
use crate::order::{sort, sort_by};

/// Gives an id back if that entry's condition on the attribute holds. Otherwise it gives a later id,
/// before which no such condition holds, or nothing if no later one does.
pub type Seek<'a> = &'a dyn Fn(AttributeId, EntryId) -> Option<EntryId>;

/// Holds when all of its conditions do.
#[derive(Clone, Copy)]
pub struct Alternative<'a> {
    pub id: EntryId,
    /// It has a condition on each, and they are tried in this order.
    pub attributes: &'a [AttributeId],
}

/// The alternatives that name the same attributes.
#[derive(Debug)]
struct Group {
    attributes: Vec<AttributeId>,
    /// In order, and never empty.
    ids: Vec<EntryId>,
}

impl Group {
    /// `Ok` if the alternative holds, and otherwise the next of the group that may.
    fn test(&self, id: EntryId, seek: Seek) -> Result<(), Option<EntryId>> {
        for attribute in &self.attributes {
            let next = seek(*attribute, id).ok_or(None)?;
            if next != id {
                return Err(next.earliest_in(&self.ids, None));
            }
        }
        Ok(())
    }
}

/// Holds when one of its alternatives does.
#[derive(Debug, Default)]
pub struct Matcher {
    /// In the order of their first alternatives.
    groups: Vec<Group>,
    /// Those of all groups, each once.
    attributes: Vec<AttributeId>,
}

impl Matcher {
    pub(in crate::config) fn new(alternatives: Vec<(EntryId, Vec<AttributeId>)>) -> Self {
        Self::merged(
            alternatives
                .into_iter()
                .map(|(id, attributes)| Group { attributes, ids: vec![id] })
                .collect(),
        )
    }

    /// All alternatives of these, without the conditions on attributes that are not `kept`.
    pub fn union(matchers: &[&Self], kept: &dyn Fn(AttributeId) -> bool) -> Self {
        let mut groups = Vec::new();
        for group in matchers.iter().flat_map(|matcher| &matcher.groups) {
            let mut attributes = group.attributes.clone();
            attributes.retain(|attribute| kept(*attribute));
            // It rules out the most, and so spares a request the reading of other attributes.
            if let Some(path) = attributes.iter().position(|it| *it == AttributeId::PATH) {
                attributes.swap(0, path);
            }
            groups.push(Group { attributes, ids: group.ids.clone() });
        }
        Self::merged(groups)
    }

    fn merged(mut groups: Vec<Group>) -> Self {
        sort_by(&mut groups, |one, other| one.attributes.cmp(&other.attributes));
        groups.dedup_by(|later, earlier| {
            let is_alike = later.attributes == earlier.attributes;
            if is_alike {
                earlier.ids.extend_from_slice(&later.ids);
            }
            is_alike
        });
        groups.shrink_to_fit();
        sort_by(&mut groups, |one, other| one.ids.first().cmp(&other.ids.first()));
        let mut attributes = Vec::new();
        for group in &mut groups {
            sort(&mut group.ids);
            group.ids.shrink_to_fit();
            AttributeId::add_new(&mut attributes, &group.attributes);
        }
        Self { groups, attributes }
    }

    pub fn attributes(&self) -> impl Iterator<Item = AttributeId> {
        self.attributes.iter().copied()
    }

    pub fn first_id(&self) -> Option<EntryId> {
        self.groups.first()?.ids.first().copied()
    }

    /// In order. This is for explanations and warnings: a request needs only [`Matcher::find`].
    pub fn alternatives(&self) -> Vec<Alternative<'_>> {
        let mut all = Vec::new();
        for Group { attributes, ids } in &self.groups {
            ids.iter().for_each(|id| all.push(Alternative { id: *id, attributes }));
        }
        sort_by(&mut all, |one, other| one.id.cmp(&other.id));
        all
    }

    /// The first alternative that holds.
    ///
    /// It asks about just the attributes that trying each alternative in turn would, and first meets them
    /// in the same order. That matters, since to ask about an ambiguous one adds readings.
    pub fn find(&self, seek: Seek) -> Option<Alternative<'_>> {
        let mut unstarted = self.groups.as_slice();
        // The groups that have leapt ahead, with the nearest last.
        let mut waiting = Vec::<(EntryId, &Group)>::new();
        loop {
            let start = unstarted.first().and_then(|group| Some((*group.ids.first()?, group)));
            let resumed = waiting.pop_if(|(id, _)| start.is_none_or(|(first, _)| *id < first));
            if resumed.is_none() {
                unstarted = unstarted.get(1..)?;
            }
            let (id, group) = resumed.or(start)?;
            match group.test(id, seek) {
                Ok(()) => return Some(Alternative { id, attributes: &group.attributes }),
                Err(Some(next)) => {
                    waiting.insert(waiting.partition_point(|(id, _)| *id > next), (next, group))
                }
                Err(None) => {}
            }
        }
    }

    /// Visits the alternatives that hold, in no set order. Each visit names the id from which to go on.
    pub fn visit(&self, seek: Seek, visit: &mut dyn FnMut(EntryId) -> Option<EntryId>) {
        for group in &self.groups {
            let mut next = group.ids.first().copied();
            while let Some(id) = next {
                next = match group.test(id, seek) {
                    Ok(()) => visit(id).and_then(|from| from.earliest_in(&group.ids, None)),
                    Err(next) => next,
                };
            }
        }
    }
}
