//! One Redis command of a call.

use super::nodes::Node;
use super::resp::write_command;
use super::script::Script;
use super::wire::{Operation, ScriptCall};
use crate::invariant::Required;
use crate::policy::Lookup;
use crate::store::contract::Query;
use crate::store::grant::Amendment;
use crate::time::Instant;

const READ_SLOTS: &[u8] = include_bytes!("../../../lua/slots.lua");

pub enum Command {
    /// Queries of one group, in one run of the script.
    Decide(Vec<Query>),
    Amend(Vec<Amendment>),
    Lookup(Lookup),
    /// Finds out whether a node whose breaker is open answers again.
    Probe {
        node: Node,
        key: String,
    },
    /// Finds out which node of a Cluster has which hash slot.
    Slots {
        key: String,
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
            Self::Amend(amendments) => amendments.first().map(|it| &it.charge.check),
            Self::Lookup(lookup) => return &lookup.key,
            Self::Probe { key, .. } | Self::Slots { key } | Self::Reconnect { key } => return key,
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
            Self::Lookup(_) | Self::Probe { .. } | Self::Slots { .. } | Self::Reconnect { .. } => 0,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, script: &Script, with_source: bool) {
        match self {
            Self::Decide(queries) => {
                let mut call = ScriptCall::new(Operation::Decide, self.work());
                queries.iter().for_each(|query| call.add_request(query.checks(), query.intent));
                call.write(out, script, with_source);
            }
            Self::Amend(amendments) => {
                let mut call = ScriptCall::new(Operation::Amend, amendments.len());
                for Amendment { charge, change, .. } in amendments {
                    call.add_amendment(&charge.check, charge.receipt, *change);
                }
                call.write(out, script, with_source);
            }
            Self::Lookup(lookup) => write_command(out, &lookup.command()),
            // Envoy would answer a PING itself.
            Self::Probe { key, .. } => write_command(out, &[b"PTTL", key.as_bytes()]),
            Self::Slots { key } => write_command(out, &[b"EVAL", READ_SLOTS, b"1", key.as_bytes()]),
            // Redis hangs up on a command of more than ten words, unless its client is authenticated.
            Self::Reconnect { key } => {
                let script: &[&[u8]] = &[b"EVAL", b"return 0", b"1", key.as_bytes()];
                write_command(out, &[script, &[b"".as_slice(); 7]].concat());
            }
        }
    }
}
