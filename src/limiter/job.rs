//! One Redis command, and who waits for its reply.

use std::ops::Range;
use std::rc::Rc;

use super::breakers::Node;
use crate::algorithm::{Millis, Receipt};
use crate::config::Config;
use crate::policy::{Check, Lookup};
use crate::redis::resp::write_command;
use crate::redis::{Operation, Script, ScriptCall};

/// redis_proxy passes on no `CLUSTER` command, but it does pass on a script.
const READ_SLOTS: &[u8] = b"return redis.call('CLUSTER','SLOTS')";

/// One group of one request's checks.
pub struct Ask {
    pub ticket: usize,
    pub all_checks: Rc<[Check]>,
    pub group: Range<usize>,
    pub charge: bool,
    pub deadline: Millis,
}

impl Ask {
    pub fn checks(&self) -> &[Check] {
        self.all_checks.get(self.group.clone()).unwrap_or_default()
    }
}

pub struct Refund {
    pub check: Check,
    pub receipt: Receipt,
}

pub enum Job {
    Decide(Vec<Ask>),
    Refund(Vec<Refund>),
    Lookup(Lookup),
    Probe { node: Node, key: String },
    Slots { key: String },
}

impl Job {
    /// The key by which redis_proxy routes the command.
    pub fn key<'a>(&'a self, config: &'a Config) -> &'a str {
        let key = match self {
            Self::Decide(asks) => {
                asks.first().and_then(|ask| ask.checks().first()).map(|it| it.key.as_str())
            }
            Self::Refund(refunds) => refunds.first().map(|refund| refund.check.key.as_str()),
            Self::Lookup(lookup) => Some(lookup.key(config)),
            Self::Probe { key, .. } | Self::Slots { key } => Some(key.as_str()),
        };
        key.unwrap_or_default()
    }

    pub fn requests(&self) -> usize {
        if let Self::Decide(asks) = self { asks.len() } else { 0 }
    }

    /// Shadow policies must change nothing for the others, so they neither pace calls nor open a
    /// breaker.
    pub fn is_enforced_decision(&self) -> bool {
        let is_enforced = |ask: &Ask| ask.checks().iter().any(|check| !check.shadow);
        matches!(self, Self::Decide(asks) if asks.iter().any(is_enforced))
    }

    pub fn write(&self, out: &mut Vec<u8>, config: &Config, script: &Script, with_source: bool) {
        let key = self.key(config).as_bytes();
        match self {
            Self::Decide(asks) => {
                let checks = asks.iter().map(|ask| ask.group.len()).sum();
                let mut call = ScriptCall::new(Operation::Decide, checks);
                asks.iter().for_each(|ask| call.add_request(ask.checks(), ask.charge));
                call.write(out, script, with_source);
            }
            Self::Refund(refunds) => {
                let mut call = ScriptCall::new(Operation::Refund, refunds.len());
                refunds.iter().for_each(|refund| call.add_refund(&refund.check, refund.receipt));
                call.write(out, script, with_source);
            }
            Self::Lookup(lookup) => write_command(out, &lookup.command(config)),
            // Envoy would answer a PING itself.
            Self::Probe { .. } => write_command(out, &[b"PTTL", key]),
            Self::Slots { .. } => write_command(out, &[b"EVAL", READ_SLOTS, b"1", key]),
        }
    }
}
