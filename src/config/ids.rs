//! References to the policies, rules and listed values of one `Config`.

/// A policy's place in the document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId(pub(super) usize);

impl PolicyId {
    pub fn index(self) -> usize {
        self.0
    }
}

/// A rule's place among the rules of all policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(pub(super) usize);

impl RuleId {
    /// For a counter that no document describes.
    #[cfg(any(test, feature = "benchmark", feature = "fuzzing"))]
    pub const FIRST: Self = Self(0);
}

/// Something that lists values: an alternative of a `match` or an `except`, a case, or a path template.
/// Those of one list have consecutive ids, in its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId(u32);

impl EntryId {
    pub const FIRST: Self = Self(0);

    pub fn plus(self, offset: usize) -> Self {
        Self(self.0 + offset as u32)
    }

    pub fn offset_from(self, first: Self) -> usize {
        self.0.saturating_sub(first.0) as usize
    }

    /// The first of the `sorted` ids from this one on, or `known` if that comes before it.
    #[inline(always)]
    pub fn earliest_in(self, sorted: &[Self], known: Option<Self>) -> Option<Self> {
        let first = match sorted {
            [] => return known,
            [first, ..] if first.0 >= self.0 => Some(first),
            _ => sorted.get(sorted.partition_point(|id| id.0 < self.0)),
        };
        earliest(first.copied(), known)
    }
}

#[inline(always)]
pub fn earliest(one: Option<EntryId>, other: Option<EntryId>) -> Option<EntryId> {
    match (one, other) {
        (Some(one), Some(other)) => Some(EntryId(one.0.min(other.0))),
        _ => one.or(other),
    }
}
