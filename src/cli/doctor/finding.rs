//! What is wrong, and where.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    pub fn label(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::NoLimiter => "no_limiter",
            Self::NoBridge => "no_bridge",
            Self::Order => "order",
            Self::Outbound => "outbound",
            Self::Tunnel => "tunnel",
            Self::Twice => "twice",
            Self::JwtKey => "jwt_key",
            Self::ForgedIp => "forged_ip",
            Self::Reader => "reader",
            Self::Redis => "redis",
        }
    }

    pub fn at(self, place: &str, message: impl Into<String>) -> Finding {
        Finding { code: self, place: place.to_owned(), message: message.into() }
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.label())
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
