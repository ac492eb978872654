//! Why Redis gave no answer, and what an operator can do about it.

use std::fmt::{self, Display};

use crate::config::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// The bridge did not answer. The commands may have run.
    Timeout,
    /// Redis did not answer in time, or at all. The command may have run.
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
    /// The server will not say which node has which slot.
    SlotMap,
    Unexpected,
}

impl Cause {
    pub const ALL: [Self; 16] = [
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
        Self::SlotMap,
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
            _ if says(&["Protocol error: unauthenticated"]) => Self::Auth,
            _ if says(&["upstream failure"]) => Self::Unreachable,
            _ if says(&["no upstream host"]) => Self::NoHost,
            _ if says(&["readonly replica", "read only replica"]) => Self::ReadOnly,
            _ if says(&["ACL failure", "user executing the script"]) => Self::Permission,
            _ if says(&["not allowed from script", "Unknown Redis command", "Unknown command"]) => {
                Self::Permission
            }
            _ => Self::Unexpected,
        }
    }

    /// Whether Redis was asked and said nothing. Only that can cost a request its timeout, so only
    /// that opens a breaker.
    pub fn is_silence(self) -> bool {
        matches!(self, Self::Timeout | Self::Unreachable)
    }

    /// Whether a script may have run, in whole or in part. Redis reports the other causes before it
    /// starts one.
    pub fn may_have_run(self) -> bool {
        self.is_silence() || matches!(self, Self::Bridge | Self::Permission | Self::Unexpected)
    }

    /// The `cause` label of the metric.
    pub fn label(self) -> &'static str {
        self.describe().0
    }

    pub fn advice(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Timeout => (
                "timeout",
                "check that redis_proxy's op_timeout is as `slidegate render` writes it",
            ),
            Self::Unreachable => (
                "unreachable",
                "check that Redis is up and answers within redis.timeout, the TLS settings, and that \
                 redis_proxy's op_timeout is well above that timeout",
            ),
            Self::NoHost => (
                "no_host",
                "check redis.servers, that Redis is up, and that redis.mode fits it; on a Cluster, \
                 also the password and TLS settings; under failover, `slidegate top` says why no \
                 server passes as the primary",
            ),
            Self::Bridge => (
                "bridge",
                "add the bridge's cluster and listener from `slidegate render --for snippets`, and \
                 check that redis.bridge_cluster names that cluster",
            ),
            Self::Auth => (
                "auth",
                "check redis.username and redis.password; unless `slidegate run` started Envoy, a \
                 file's final newline counts",
            ),
            Self::Permission => (
                "permission",
                "a command or a key is forbidden; grant the ACL user those in docs/redis.md, or if \
                 the provider forbids it, pick one of the servers listed there",
            ),
            Self::WrongMode => (
                "wrong_mode",
                "this Redis is sharded; set `redis.mode: cluster`, or `ring` with the one address if a \
                 proxy hides the shards, as in Redis Enterprise; then render again",
            ),
            Self::ReadOnly => (
                "read_only",
                "this is a replica; point redis.servers at the primary, or list both and set \
                 `redis.mode: failover`",
            ),
            Self::OutOfMemory => ("out_of_memory", "raise maxmemory, or shorten the periods"),
            Self::NotReady => (
                "not_ready",
                "Redis is loading, busy, or short of replicas or a quorum; see its log",
            ),
            Self::Moving => {
                ("slot_moving", "requests for this slot are retried; let the resharding finish")
            }
            Self::NoScript => {
                ("no_script", "check that nothing between Envoy and Redis blocks EVAL")
            }
            Self::WrongType => (
                "wrong_type",
                "delete the key with DEL, or change redis.key_prefix if others use it",
            ),
            Self::Overload => (
                "overload",
                "too many requests are waiting, so the rest get 503; add workers or Envoys",
            ),
            Self::SlotMap => (
                "slot_map",
                "grant the ACL user +cluster|slots, or upgrade the server; until then calls are \
                 smaller, and no node has a circuit breaker",
            ),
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
        Self { cause, detail: detail.chars().take(600).collect() }
    }

    pub fn of_error(text: &[u8], mode: Mode) -> Self {
        let text = String::from_utf8_lossy(text);
        // Redis quotes the arguments of a command that it does not know, and one can be a credential.
        let shown = text.split(", with args").next().unwrap_or_default();
        Self::new(Cause::of_error(&text, mode), shown)
    }

    pub fn damaged_counter(key: &str) -> Self {
        Self::new(
            Cause::WrongType,
            &format!("{key} is not a counter, so on_error decides its client"),
        )
    }

    pub fn unexpected_reply() -> Self {
        Self::new(Cause::Unexpected, "a reply of the wrong shape")
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, advice) = (self.cause.label(), self.cause.advice());
        write!(out, "Redis failed ({label}): {:?}; {advice}", self.detail)
    }
}
