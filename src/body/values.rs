//! What a request's body comes to.

use crate::config::AttributeId;

/// Why a body gives no value. Taking that for an absent one would let a client hide a field from
/// the limiter, and still show it to the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BodyProblem {
    /// A known caller has left out a field that a rule requires.
    Missing,
    Repeated,
    NotText,
    LongValue,
    /// Some servers would see the field, and others not.
    Ambiguous,
    Compressed,
    Multipart,
    Charset,
    BrokenJson,
    TooLarge,
    TooSlow,
    /// The client waits for `100 Continue`, which only the upstream can send.
    Withheld,
    /// The worker holds too many bodies.
    Overloaded,
    /// The host cannot show it.
    Unreadable,
}

impl BodyProblem {
    /// The HTTP status, and what the client is told about the attribute `name`.
    pub fn describe(self, name: &str) -> (u16, String) {
        let (status, before, after) = match self {
            Self::Missing => (400, "The request has no ", "."),
            Self::Repeated => (400, "The body has more than one ", "."),
            Self::NotText => (400, "In the body, ", " must be text or a number, and in no list."),
            Self::LongValue => (400, "In the body, ", " is longer than 8 KiB."),
            Self::Ambiguous => {
                (400, "Servers differ on the body's ", "; check its Content-Type and its encoding.")
            }
            Self::Compressed => (400, "The body must not be compressed, since its ", " is needed."),
            Self::Multipart => (400, "The body must not be multipart, since its ", " is needed."),
            Self::Charset => (400, "The body must be in UTF-8, since its ", " is needed."),
            Self::BrokenJson => (400, "The body must be valid JSON, since its ", " is needed."),
            Self::TooLarge => (413, "The body is too large to be read for its ", "."),
            Self::TooSlow => (408, "The body took too long to be read for its ", "."),
            Self::Withheld => {
                (417, "The body must be sent without Expect, since its ", " is needed first.")
            }
            Self::Overloaded | Self::Unreadable => {
                (503, "The body cannot be read for its ", " at the moment.")
            }
        };
        (status, [before, name, after].concat())
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct BodyValues {
    found: Vec<(AttributeId, Result<Vec<u8>, BodyProblem>)>,
    /// One that spoils every value.
    problem: Option<BodyProblem>,
    /// If the body is a prompt, the tokens that it costs unless the response reports them.
    pub prompt: Option<u64>,
}

impl From<BodyProblem> for BodyValues {
    fn from(problem: BodyProblem) -> Self {
        Self { problem: Some(problem), ..Self::default() }
    }
}

impl BodyValues {
    pub fn get(&self, id: AttributeId) -> Result<Option<&[u8]>, BodyProblem> {
        self.problem.map_or(Ok(()), Err)?;
        let found = self.found.iter().find(|(it, _)| *it == id);
        found.map(|(_, value)| value.as_deref().map_err(|problem| *problem)).transpose()
    }

    /// A different value, or anything after a problem, leaves a problem.
    pub(super) fn add(&mut self, id: AttributeId, value: Result<Vec<u8>, BodyProblem>) {
        match self.found.iter_mut().find(|(it, _)| *it == id) {
            Some((_, earlier @ Ok(_))) if *earlier != value => {
                *earlier = value.and(Err(BodyProblem::Repeated))
            }
            Some(_) => {}
            None => self.found.push((id, value)),
        }
    }
}
