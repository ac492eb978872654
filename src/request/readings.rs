//! Goes through the readings of a request: one for each way to choose among its attributes' values.
//!
//! Only the upstream knows which value of `?user=a&user=b` it takes, so a policy is evaluated under
//! each. An attribute joins in when the evaluation first asks for it, so one that plays no part in a
//! policy adds no readings there.

use std::cell::{Cell, RefCell};

use super::candidates::{Candidates, MAX_READINGS};
use crate::config::AttributeId;

struct Fork {
    attribute: AttributeId,
    chosen: usize,
    count: usize,
}

#[derive(Default)]
pub struct Readings {
    /// The ambiguous attributes that the current reading has met, in that order.
    forks: RefCell<Vec<Fork>>,
    unclear: Cell<Option<AttributeId>>,
}

impl Readings {
    /// The place of the candidate that the current reading takes. Outside of a visit, the first.
    pub fn choice(&self, attribute: AttributeId, candidates: &Candidates) -> usize {
        if !candidates.is_ambiguous() {
            return 0;
        } else if candidates.is_unclear {
            self.unclear.set(Some(attribute));
            return 0;
        }
        let mut forks = self.forks.borrow_mut();
        let known = forks.iter().find(|fork| fork.attribute == attribute).map(|fork| fork.chosen);
        known.unwrap_or_else(|| {
            forks.push(Fork { attribute, chosen: 0, count: candidates.count() });
            0
        })
    }

    /// Returns how many there were. Fails with an attribute whose values cannot all be visited.
    pub fn visit_each(&self, visit: &mut dyn FnMut()) -> Result<usize, AttributeId> {
        self.forks.take();
        self.unclear.take();
        let mut visited = 0;
        let result = loop {
            visit();
            visited += 1;
            match (self.unclear.take(), self.advance()) {
                (Some(attribute), _) => break Err(attribute),
                (None, None) => break Ok(visited),
                (None, Some(attribute)) if visited == MAX_READINGS => break Err(attribute),
                (None, Some(_)) => {}
            }
        };
        self.forks.take();
        result
    }

    /// Like an odometer. Returns the attribute that takes its next value, unless all have been seen.
    fn advance(&self) -> Option<AttributeId> {
        let mut forks = self.forks.borrow_mut();
        while forks.pop_if(|fork| fork.chosen + 1 == fork.count).is_some() {}
        let fork = forks.last_mut()?;
        fork.chosen += 1;
        Some(fork.attribute)
    }
}
