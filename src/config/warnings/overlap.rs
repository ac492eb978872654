//! Whether a path pattern overlaps any of many, as far as their segments before the first `*` show.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use crate::config::patterns::paths::path_pattern;
use crate::config::patterns::template::parameter;

/// The segments before the first one with a `*`. `None` is a `{name}`.
type Segments = Vec<Option<Vec<u8>>>;

/// Which of a pattern's [`Segments`] are text, and whether a `*` follows them.
#[derive(PartialEq, Eq, Hash)]
struct Shape {
    is_text: Vec<bool>,
    is_open: bool,
}

fn parse(written: &str) -> Option<(Shape, Segments)> {
    let pattern = path_pattern(written).ok()?;
    let closed = pattern.split(|byte| *byte == b'/').take_while(|it| !it.contains(&b'*'));
    let segments: Segments = closed.map(|it| parameter(it).is_none().then(|| it.into())).collect();
    let is_text = segments.iter().map(Option::is_some).collect();
    Some((Shape { is_text, is_open: pattern.contains(&b'*') }, segments))
}

fn pick(segments: &Segments, places: &[bool]) -> Segments {
    segments
        .iter()
        .zip(places)
        .filter(|(_, is_picked)| **is_picked)
        .map(|it| it.0.clone())
        .collect()
}

/// The patterns of one shape.
#[derive(Default)]
struct Group {
    patterns: Vec<Segments>,
    /// For each choice of places that has been compared, what the patterns have there.
    picked: RefCell<HashMap<Vec<bool>, HashSet<Segments>>>,
}

/// Two patterns overlap if their lengths allow it, and they agree wherever both have text. Many patterns
/// have few shapes, and for each shape that is one lookup.
#[derive(Default)]
pub struct PathSet(HashMap<Shape, Group>);

impl PathSet {
    pub fn add(&mut self, written: &str) {
        if let Some((shape, segments)) = parse(written) {
            self.0.entry(shape).or_default().patterns.push(segments);
        }
    }

    /// False only if no path can fit both `written` and one of the set.
    pub fn overlaps(&self, written: &str) -> bool {
        let Some((shape, segments)) = parse(written) else { return true };
        self.0.iter().any(|(other, group)| {
            let can_reach = |one: &Shape, other: &Shape| {
                one.is_open || one.is_text.len() >= other.is_text.len()
            };
            if !can_reach(&shape, other) || !can_reach(other, &shape) {
                return false;
            }
            let places = shape.is_text.iter().zip(&other.is_text).map(|(one, other)| one & other);
            let places: Vec<bool> = places.collect();
            let wanted = pick(&segments, &places);
            let of_group = |places: &Vec<bool>| {
                group.patterns.iter().map(|segments| pick(segments, places)).collect()
            };
            group.picked.borrow_mut().entry(places).or_insert_with_key(of_group).contains(&wanted)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const PATTERN: &str = "[*]|(/(a|b|c|[{]x[}]|a[*]|[*])){1,4}";

    fn are_disjoint(one: &str, other: &str) -> bool {
        let (mut one, mut other) = (one.split('/'), other.split('/'));
        loop {
            match [one.next(), other.next()] {
                [None, None] => return false,
                pair if pair.iter().flatten().any(|segment| segment.contains('*')) => return false,
                [Some(one), Some(other)] if one == other || one == "{x}" || other == "{x}" => {}
                _ => return true,
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn it_agrees_with_a_comparison_of_each_pair(patterns in vec(PATTERN, 1..4), asked in vec(PATTERN, 8)) {
            let mut set = PathSet::default();
            patterns.iter().for_each(|pattern| set.add(pattern));
            for asked in &asked {
                let overlaps = !patterns.iter().all(|pattern| are_disjoint(pattern, asked));
                assert_eq!(set.overlaps(asked), overlaps, "{asked}");
            }
        }
    }
}
