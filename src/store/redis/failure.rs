//! Why Redis gave no answer. `telemetry/causes.rs` has the advice for each cause.

use crate::config::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::VariantArray)]
pub enum Cause {
    /// The host gave up on the call. The commands may have run.
    Timeout,
    /// Redis did not answer in time, or at all. The command may have run.
    Unreachable,
    NoHost,
    /// The call broke off on the host's way to Redis. The commands may have run.
    Transport,
    /// The host could not make the call. Nothing ran.
    Unsent,
    Auth,
    Permission,
    WrongMode,
    ReadOnly,
    OutOfMemory,
    NotReady,
    /// The key's hash slot is on its way to another node. Nothing ran.
    Moving,
    /// Nothing ran.
    NoScript,
    WrongType,
    Overload,
    /// The server will not say which node has which hash slot.
    Topology,
    Unexpected,
}

impl Cause {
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
        self.is_silence() || matches!(self, Self::Transport | Self::Permission | Self::Unexpected)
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
