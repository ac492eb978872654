//! One Redis command of a call.

use super::nodes::Node;
use super::resp::write_command;
use super::script::Script;
use super::wire::{Operation, ScriptCall};
use crate::invariant::Required;
use crate::policy::Lookup;
use crate::store::contract::Query;
use crate::store::grant::Amendment;
use crate::time::{Instant, Timestamp};

const READ_TOPOLOGY: &[u8] = include_bytes!("../../../lua/topology.lua");
const HEARTBEAT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/heartbeat.lua"));

/// How a call's scripts are sent.
pub struct Sending<'a> {
    pub script: &'a Script,
    /// Whether the script goes as its text, and not as its SHA-1.
    pub with_source: bool,
    /// After this time on Redis's clock, no query is run.
    pub deadline: Option<Timestamp>,
    pub now: Timestamp,
}

pub enum Command {
    /// Queries of one group, in one run of the script.
    Decide(Vec<Query>),
    Amend(Vec<Amendment>),
    Lookup(Lookup),
    /// Finds out whether a node answers.
    Probe {
        node: Node,
        key: String,
    },
    /// Finds out which node of a Cluster has which hash slot.
    Topology {
        key: String,
    },
    /// Notes that this Envoy is alive, and counts those that are.
    Heartbeat {
        key: String,
        envoy: u64,
    },
    /// Makes a node close Envoy's connection if that is not authenticated. Envoy sends AUTH only when
    /// it connects, so a connection whose password was refused would stay useless for good.
    Reconnect {
        key: String,
    },
}

impl Command {
    /// The key by which redis_proxy routes the command.
    pub fn key(&self) -> &str {
        let check = match self {
            Self::Decide(queries) => queries.first().and_then(|query| query.checks().first()),
            Self::Amend(amendments) => amendments.first().map(|it| &it.check),
            Self::Lookup(lookup) => return &lookup.key,
            Self::Probe { key, .. }
            | Self::Topology { key }
            | Self::Heartbeat { key, .. }
            | Self::Reconnect { key } => return key,
        };
        check.required("a script has a key").map_or("", |check| check.key.as_str())
    }

    pub fn queries(&self) -> &[Query] {
        if let Self::Decide(queries) = self { queries } else { &[] }
    }

    pub fn on_send(&mut self, now: Instant) {
        if let Self::Decide(queries) = self {
            queries.iter_mut().for_each(|query| query.asked = now);
        }
    }

    /// Roughly what it costs Redis, in checks. A command itself counts as one.
    pub fn work(&self) -> usize {
        1 + match self {
            Self::Decide(queries) => queries.iter().map(|query| query.group.len()).sum(),
            Self::Amend(amendments) => amendments.len(),
            _ => 0,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, sending: &Sending) {
        let Sending { script, with_source, deadline, now } = *sending;
        match self {
            Self::Decide(queries) => {
                let mut call = ScriptCall::new(Operation::Decide, self.work());
                call.deadline = deadline;
                queries.iter().for_each(|query| call.add_request(query.checks(), query.intent));
                call.write(out, script, with_source);
            }
            Self::Amend(amendments) => {
                let mut call = ScriptCall::new(Operation::Amend, amendments.len());
                amendments.iter().for_each(|it| call.add_amendment(&it.check, it.delta, now));
                call.write(out, script, with_source);
            }
            Self::Lookup(lookup) => write_command(out, &lookup.command()),
            // Envoy would answer a PING itself.
            Self::Probe { key, .. } => write_command(out, &[b"PTTL", key.as_bytes()]),
            Self::Topology { key } => {
                write_command(out, &[b"EVAL", READ_TOPOLOGY, b"1", key.as_bytes()])
            }
            Self::Heartbeat { key, envoy } => {
                let envoy = hex::encode(envoy.to_be_bytes());
                write_command(out, &[b"EVAL", HEARTBEAT, b"1", key.as_bytes(), envoy.as_bytes()])
            }
            // Redis hangs up on a command of more than ten words, unless its client is authenticated.
            Self::Reconnect { key } => {
                let script: &[&[u8]] = &[b"EVAL", b"return 0", b"1", key.as_bytes()];
                write_command(out, &[script, &[b"".as_slice(); 7]].concat());
            }
        }
    }
}
