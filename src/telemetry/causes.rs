//! What an operator can do about each way in which Redis fails.

use std::fmt::{self, Display};

use crate::store::redis::{Cause, Failure};

impl Cause {
    /// The `cause` label of the metric.
    pub fn label(self) -> &'static str {
        self.describe().0
    }

    pub fn advice(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Timeout => {
                ("timeout", "check that Redis is up, and that the worker is not overloaded")
            }
            Self::Unreachable => (
                "unreachable",
                "check that Redis is up and answers within redis.timeout, and the TLS settings",
            ),
            Self::NoHost => (
                "no_host",
                "check redis.servers, that Redis is up, and that redis.mode fits it; on a Cluster, \
                 also the password and TLS settings; under failover, `slidegate top` says why no \
                 server passes as the primary",
            ),
            Self::Transport | Self::Unsent => (
                "bridge",
                "add the listener and the clusters from `slidegate render --for snippets`, and check \
                 that redis.bridge_cluster, or the native filter's filter_name, leads there",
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
            Self::Topology => (
                "slot_map",
                "grant the ACL user +cluster|slots, or upgrade the server; until then calls are \
                 smaller, and no node has a circuit breaker",
            ),
            Self::Unexpected => ("unexpected", "check that this is Redis 7.0 or later, or Valkey"),
        }
    }
}

impl Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (label, advice) = (self.cause.label(), self.cause.advice());
        write!(out, "Redis failed ({label}): {:?}; {advice}", self.detail)
    }
}
