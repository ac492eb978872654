//! What is wrong, and where.

use serde::Serialize;
use strum::IntoStaticStr;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, IntoStaticStr)]
#[serde(into = "&str")]
#[strum(serialize_all = "snake_case")]
pub enum Code {
    Rejected,
    NoLimiter,
    NoBridge,
    Order,
    Outbound,
    Tunnel,
    Twice,
    JwtKey,
    ForgedIp,
    Reader,
    Redis,
}

impl Code {
    pub fn at(self, place: &str, message: impl Into<String>) -> Finding {
        Finding { code: self, place: place.to_owned(), message: message.into() }
    }
}

#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    pub code: Code,
    #[serde(rename = "where")]
    pub place: String,
    /// Says what to change.
    pub message: String,
}
