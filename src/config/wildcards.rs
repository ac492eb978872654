//! Patterns with `*`, all of which are matched in one pass over a value.
//!
//! A pattern is a prefix, inner pieces and a suffix. Only the inner pieces need a search, and taking
//! the first place of each in turn is always right. One automaton finds the pieces of all patterns,
//! and each pattern waits for its next one.

use std::collections::BTreeMap;

use aho_corasick::Input;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::noncontiguous::NFA;

use crate::invariant::Required;

#[derive(Debug)]
pub struct Wildcard {
    pub prefix: Vec<u8>,
    inner: Vec<Vec<u8>>,
    suffix: Vec<u8>,
    /// Its place in the scanner, if it has inner pieces.
    track: Option<usize>,
}

/// For each of a scanner's patterns, where its last inner piece ends in a value.
pub type Scan = Vec<Option<usize>>;

impl Wildcard {
    pub fn new(pattern: &[u8]) -> Self {
        let mut pieces = pattern.split(|byte| *byte == b'*').map(<[u8]>::to_vec);
        let (prefix, suffix) = (pieces.next(), pieces.next_back());
        let inner = pieces.filter(|piece| !piece.is_empty()).collect();
        let (prefix, suffix) = (prefix.unwrap_or_default(), suffix.unwrap_or_default());
        Self { prefix, inner, suffix, track: None }
    }

    /// `scan` is called only if the value's two ends leave the answer open.
    pub fn matches<'a>(&self, value: &[u8], scan: impl FnOnce() -> &'a [Option<usize>]) -> bool {
        let Some(before_suffix) = value.strip_suffix(&*self.suffix) else { return false };
        before_suffix.starts_with(&self.prefix)
            && (self.inner.is_empty() || {
                let end = self.track.and_then(|track| scan().get(track).copied());
                let end = end.required("a pattern with inner pieces is in a scanner").flatten();
                end.is_some_and(|end| end <= before_suffix.len())
            })
    }
}

/// A pattern on its way through a value.
#[derive(Clone, Copy, Debug)]
struct Seeker {
    track: usize,
    /// How many of its inner pieces have been found.
    found: usize,
    /// The next one may not start before this.
    from: usize,
}

#[derive(Debug)]
pub struct Scanner {
    automaton: NFA,
    /// For each pattern, the automaton's numbers of its inner pieces.
    tracks: Vec<Vec<usize>>,
    /// For each piece, the patterns that wait for it at the start.
    starters: Vec<Vec<Seeker>>,
}

impl Scanner {
    /// Gives each pattern its place. Nothing if none has inner pieces.
    pub fn new<'a>(
        wildcards: impl Iterator<Item = &'a mut Wildcard>,
    ) -> Result<Option<Self>, String> {
        let (mut numbers, mut pieces) = (BTreeMap::new(), Vec::new());
        let (mut tracks, mut starters) = (Vec::new(), Vec::<Vec<Seeker>>::new());
        for wildcard in wildcards.filter(|it| !it.inner.is_empty()) {
            let mut number_of = |piece: &Vec<u8>| {
                *numbers.entry(piece.clone()).or_insert_with(|| {
                    pieces.push(piece.clone());
                    pieces.len() - 1
                })
            };
            let track: Vec<usize> = wildcard.inner.iter().map(&mut number_of).collect();
            starters.resize(pieces.len(), Vec::new());
            if let Some(starters) = track.first().and_then(|first| starters.get_mut(*first)) {
                starters.push(Seeker {
                    track: tracks.len(),
                    found: 0,
                    from: wildcard.prefix.len(),
                });
            }
            wildcard.track = Some(tracks.len());
            tracks.push(track);
        }
        if tracks.is_empty() {
            return Ok(None);
        }
        // Dense states are faster, but a megabyte of patterns could have gigabytes of them.
        let automaton = NFA::builder().dense_depth(1).prefilter(false).build(&pieces);
        let automaton = automaton.map_err(|_| "the patterns are too large".to_owned())?;
        Ok(Some(Self { automaton, tracks, starters }))
    }

    pub fn scan(&self, value: &[u8]) -> Scan {
        let mut ends = vec![None; self.tracks.len()];
        // A piece's starters join when it is first found, so a short value costs little.
        let mut waiting = vec![(false, Vec::<Seeker>::new()); self.starters.len()];
        let finds = self.automaton.try_find_overlapping_iter(Input::new(value)).ok();
        for find in finds.required("the automaton can search").into_iter().flatten() {
            let piece = find.pattern().as_usize();
            let Some((has_started, seekers)) = waiting.get_mut(piece) else { continue };
            if !std::mem::replace(has_started, true) {
                seekers.extend(self.starters.get(piece).into_iter().flatten());
            }
            if seekers.is_empty() {
                continue;
            }
            let served: Vec<Seeker> =
                seekers.extract_if(.., |it| it.from <= find.start()).collect();
            for Seeker { track, found, .. } in served {
                let next = self.tracks.get(track).and_then(|pieces| pieces.get(found + 1));
                if let Some((_, seekers)) = next.and_then(|next| waiting.get_mut(*next)) {
                    seekers.push(Seeker { track, found: found + 1, from: find.end() });
                } else if let Some(end) = ends.get_mut(track) {
                    *end = Some(find.end());
                }
            }
        }
        ends
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn one_pass_agrees_with_a_regex_for_each_pattern(patterns in vec("[ab]{0,2}([*][ab]{0,3}){1,4}", 1..8), value in "[ab]{0,12}") {
            let mut wildcards: Vec<_> = patterns.iter().map(|it| Wildcard::new(it.as_bytes())).collect();
            let scan = Scanner::new(wildcards.iter_mut()).unwrap().map(|it| it.scan(value.as_bytes()));
            for (pattern, wildcard) in patterns.iter().zip(&wildcards) {
                let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
                let matches = wildcard.matches(value.as_bytes(), || scan.as_ref().unwrap());
                assert_eq!(matches, regex.is_match(&value), "{pattern}");
            }
        }
    }
}
