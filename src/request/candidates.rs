//! The values that servers could take one attribute of a request to have.

use crate::config::Subject;

/// Each one can cost a counter in every rule, and a lookup.
pub const MAX_READINGS: usize = 16;

pub struct Candidate {
    /// Unset if the attribute is absent to such a server.
    pub value: Option<Subject>,
    /// Whether an honest client can send it beside its real value, as a browser does a stale cookie.
    pub is_incidental: bool,
}

/// Nearly always one, or none.
#[derive(Default)]
pub struct Candidates {
    first: Option<Candidate>,
    others: Vec<Candidate>,
    /// A server could see a value that is not among these.
    pub is_unclear: bool,
    /// Whether the request's body has no say in it.
    pub is_final: bool,
}

impl Candidates {
    pub fn only(value: Option<Subject>) -> Self {
        let first = Some(Candidate { value, is_incidental: false });
        Self { first, is_final: true, ..Self::default() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Candidate> {
        self.first.iter().chain(&self.others)
    }

    pub fn count(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.len()
    }

    pub fn is_ambiguous(&self) -> bool {
        self.is_unclear || !self.others.is_empty()
    }

    pub fn has(&self, value: Option<&Subject>) -> bool {
        // A text can spell a list's.
        let spelling = |value| Option::map(value, |it: &Subject| (it.is_list(), it.text()));
        self.iter().any(|known| spelling(known.value.as_ref()) == spelling(value))
    }

    pub fn add(&mut self, value: Option<Subject>, is_incidental: bool) {
        if self.first.is_none() {
            self.first = Some(Candidate { value, is_incidental });
        } else if self.is_unclear || self.has(value.as_ref()) {
        } else if self.count() == MAX_READINGS {
            self.is_unclear = true;
        } else {
            self.others.push(Candidate { value, is_incidental });
        }
    }
}
