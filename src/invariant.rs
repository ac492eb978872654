//! What must always hold, and what happens if it does not.
//!
//! A panic in the module would take every request of an Envoy worker with it. So a broken invariant
//! panics only in debug builds, where it fails the test. Elsewhere it is noted for the engine to
//! log and count, and the caller goes on in the safest way that it has.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::panic::Location;

/// The invariants that were broken since they were last taken.
#[derive(Clone, Copy, Debug)]
pub struct Broken {
    pub count: u64,
    first: &'static str,
    location: &'static Location<'static>,
}

impl Display for Broken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, location, .. } = self;
        write!(out, "internal error at {location}: expected that {first}; please report this")
    }
}

thread_local! {
    static BROKEN: Cell<Option<Broken>> = const { Cell::new(None) };
    static PANICS: Cell<bool> = const { Cell::new(true) };
}

/// `invariant` says what should have held, as in "every rule has a policy".
#[cold]
#[track_caller]
pub fn broken(invariant: &'static str) {
    let first = Broken { count: 0, first: invariant, location: Location::caller() };
    let broken = BROKEN.get().unwrap_or(first);
    BROKEN.set(Some(Broken { count: broken.count + 1, ..broken }));
    // A second panic would abort, and hide the first.
    debug_assert!(!PANICS.get() || std::thread::panicking(), "{first}");
}

pub trait Required {
    /// Passes the value on, and reports `invariant` as broken if there is none.
    fn required(self, invariant: &'static str) -> Self;
}

impl<T> Required for Option<T> {
    #[track_caller]
    fn required(self, invariant: &'static str) -> Self {
        if self.is_none() {
            broken(invariant);
        }
        self
    }
}

pub fn is_any_broken() -> bool {
    BROKEN.get().is_some()
}

pub fn take_broken() -> Option<Broken> {
    BROKEN.take()
}

/// Lets the rest of a test see what happens in Envoy.
#[cfg(test)]
pub fn survive() {
    PANICS.set(false);
}

/// For what a test does that no host could, such as ending a process.
#[cfg(test)]
pub fn excused(act: impl FnOnce()) {
    let panics = PANICS.replace(false);
    act();
    PANICS.set(panics);
    BROKEN.take();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "expected that there is a value"]
    fn a_broken_invariant_fails_a_test() {
        None::<()>.required("there is a value");
    }

    #[test]
    fn otherwise_all_are_counted_and_the_first_is_named() {
        survive();
        assert_eq!(Some(1).required("this holds"), Some(1));
        ["one thing holds", "another holds"].into_iter().for_each(broken);
        let broken = take_broken().unwrap();
        assert_eq!((broken.count, broken.first), (2, "one thing holds"));
        assert!(!is_any_broken());
    }
}
