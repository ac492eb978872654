//! How far a stream has come, as far as its charges depend on that.

#[derive(Clone, Copy)]
pub struct Progress {
    pub status: Option<u16>,
    /// Unset while the stream is open.
    pub ending: Option<Ending>,
}

impl Progress {
    /// Whether it has ended in a way that has a final cost.
    pub fn is_complete(self) -> bool {
        matches!(self.ending, Some(Ending::Forwarded { .. } | Ending::Unauthorized))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The filter answered it.
    Answered,
    /// The filter answered a caller whose key it does not know. The rules on `ip` count that as a 401.
    Unauthorized,
    /// It ended before it was let through.
    Abandoned,
    /// It ended after it was let through.
    Forwarded { status: Option<u16> },
}

impl Ending {
    pub fn status(self) -> Option<u16> {
        match self {
            Self::Forwarded { status } => status,
            Self::Unauthorized => Some(401),
            Self::Answered | Self::Abandoned => None,
        }
    }
}
