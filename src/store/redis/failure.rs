//! Why Redis gave no answer, and what an operator can do about it.

use std::fmt::{self, Display};

use crate::config::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The bridge did not answer in time. The commands may have run.
    Timeout,
    /// Redis did not answer redis_proxy. The command may have run.
    Unreachable,
    NoHost,
    Bridge,
    Auth,
    Permission,
    WrongMode,
    ReadOnly,
    OutOfMemory,
    NotReady,
    /// The key's slot is on its way to another node. Nothing ran.
    Moving,
    /// Nothing ran.
    NoScript,
    WrongType,
    Overload,
    Unexpected,
}

impl Cause {
    pub const ALL: [Self; 15] = [
        Self::Timeout,
        Self::Unreachable,
        Self::NoHost,
        Self::Bridge,
        Self::Auth,
        Self::Permission,
        Self::WrongMode,
        Self::ReadOnly,
        Self::OutOfMemory,
        Self::NotReady,
        Self::Moving,
        Self::NoScript,
        Self::WrongType,
        Self::Overload,
        Self::Unexpected,
    ];

    pub fn of_error(text: &str, mode: Mode) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        match text.split(' ').next().unwrap_or_default() {
            "NOSCRIPT" => Self::NoScript,
            "TRYAGAIN" | "MOVED" | "ASK" if mode == Mode::Cluster => Self::Moving,
            "TRYAGAIN" | "MOVED" | "ASK" | "CROSSSLOT" => Self::WrongMode,
            "NOAUTH" | "WRONGPASS" => Self::Auth,
            "NOPERM" => Self::Permission,
            "READONLY" => Self::ReadOnly,
            "OOM" => Self::OutOfMemory,
            "WRONGTYPE" => Self::WrongType,
            "LOADING" | "BUSY" | "CLUSTERDOWN" | "MASTERDOWN" | "NOREPLICAS" | "MISCONF" => {
                Self::NotReady
            }
            _ if says(&["upstream failure"]) => Self::Unreachable,
            _ if says(&["no upstream host"]) => Self::NoHost,
            _ if says(&["readonly replica", "read only replica"]) => Self::ReadOnly,
            _ if says(&["ACL failure", "user executing the script"]) => Self::Permission,
            _ => Self::Unexpected,
        }
    }

    /// Whether such a failure can cost a request its timeout. Only these open a breaker.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Timeout | Self::Unreachable)
    }

    /// The `cause` label of the metric.
    pub fn label(self) -> &'static str {
        self.describe().0
    }

    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Timeout => (
                "timeout",
                "check Envoy's load, and that redis_proxy's op_timeout is at most half of redis.timeout",
            ),
            Self::Unreachable => (
                "unreachable",
                "check that Redis is up and answers within half of redis.timeout, and the TLS settings",
            ),
            Self::NoHost => (
                "no_host",
                "check redis.servers, that Redis is up, and that redis.mode fits it; on a Cluster, \
                 also the password and TLS settings",
            ),
            Self::Bridge => (
                "bridge",
                "add the bridge's cluster and listener from `slidegate render --for snippets`, and \
                 check that redis.bridge_cluster names that cluster",
            ),
            Self::Auth => {
                ("auth", "check redis.username and redis.password; a file's final newline counts")
            }
            Self::Permission => {
                ("permission", "grant the ACL user the commands and keys in docs/operations.md")
            }
            Self::WrongMode => (
                "wrong_mode",
                "this Redis is a Cluster; set `redis.mode: cluster` and render again",
            ),
            Self::ReadOnly => {
                ("read_only", "this is a replica; point redis.servers at the primary")
            }
            Self::OutOfMemory => ("out_of_memory", "raise maxmemory, or shorten the periods"),
            Self::NotReady => {
                ("not_ready", "Redis is loading, busy or without a quorum; see its log")
            }
            Self::Moving => {
                ("slot_moving", "requests for this slot are retried; let the resharding finish")
            }
            Self::NoScript => {
                ("no_script", "check that nothing between Envoy and Redis blocks EVAL")
            }
            Self::WrongType => {
                ("wrong_type", "the key holds another type; delete it, or change redis.key_prefix")
            }
            Self::Overload => {
                ("overload", "too many requests are waiting; add workers or lower redis.timeout")
            }
            Self::Unexpected => ("unexpected", "check that this is Redis 7.0 or later, or Valkey"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct Failure {
    pub cause: Cause,
    pub detail: String,
}

impl Failure {
    pub fn new(cause: Cause, detail: &str) -> Self {
        Self { cause, detail: detail.chars().take(200).collect() }
    }

    pub fn of_error(text: &[u8], mode: Mode) -> Self {
        let text = String::from_utf8_lossy(text);
        Self::new(Cause::of_error(&text, mode), &text)
    }

    pub fn unexpected_reply() -> Self {
        Self::new(Cause::Unexpected, "a reply of the wrong shape")
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, advice) = self.cause.describe();
        write!(out, "Redis failed ({label}): {:?}; {advice}", self.detail)
    }
}
