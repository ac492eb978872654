//! References to the policies and rules of one `Config`.

/// A policy's place in the document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId(pub(super) usize);

/// A rule's place among the rules of all policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(pub(super) usize);

impl RuleId {
    /// For a counter that no document describes.
    #[cfg(any(test, feature = "benchmark", feature = "fuzzing"))]
    pub const FIRST: Self = Self(0);
}
