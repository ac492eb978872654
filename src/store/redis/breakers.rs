//! Circuit breakers, so that an outage does not cost every request the timeout.
//!
//! There is one for Redis as a whole, and one for each primary of a Cluster. On a ring only Envoy
//! knows which node has a key, and its health checks take a dead node out.

use std::collections::{BTreeMap, BTreeSet};

use super::slots::SlotMap;
use crate::config::{Endpoint, Mode};
use crate::time::{Instant, Millis};

/// This many calls in a row must fail slowly.
const FAILURES_TO_OPEN: u32 = 3;
const PROBE_INTERVAL: Millis = Millis(250);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// A standalone Redis; otherwise, whatever keeps a call from being answered at all.
    Whole,
    Primary(Endpoint),
}

struct Breaker {
    failures: u32,
    /// A key that failed. Probes use it to reach the same node.
    key: String,
    /// Unset while the breaker is closed, and while a probe is out.
    probe_at: Option<Instant>,
}

pub struct Breakers {
    mode: Mode,
    slots: SlotMap,
    /// Only the nodes whose last call failed.
    failing: BTreeMap<Node, Breaker>,
}

impl Breakers {
    pub fn new(mode: Mode) -> Self {
        Self { mode, slots: SlotMap::default(), failing: BTreeMap::new() }
    }

    pub fn set_slots(&mut self, slots: SlotMap) {
        self.failing
            .retain(|node, _| !matches!(node, Node::Primary(primary) if !slots.has(primary)));
        self.slots = slots;
    }

    fn node_of(&self, key: &str) -> Option<Node> {
        match self.mode {
            Mode::Standalone => Some(Node::Whole),
            Mode::Cluster => self.slots.primary_of(key).cloned().map(Node::Primary),
            Mode::Ring => None,
        }
    }

    fn is_open(&self, node: &Node) -> bool {
        self.failing.get(node).is_some_and(|breaker| breaker.failures >= FAILURES_TO_OPEN)
    }

    pub fn is_any_open(&self) -> bool {
        self.failing.keys().any(|node| self.is_open(node))
    }

    pub fn blocks(&self, key: &str) -> bool {
        !self.failing.is_empty()
            && (self.is_open(&Node::Whole)
                || self.node_of(key).is_some_and(|node| self.is_open(&node)))
    }

    /// Takes a key of each command of an answered call, and whether that command failed slowly.
    pub fn record_call(&mut self, commands: &[(&str, bool)], now: Instant) {
        if self.mode != Mode::Standalone {
            self.failing.remove(&Node::Whole);
        }
        // One stall fails every command of a call, and counts once.
        let mut counted = BTreeSet::new();
        for (key, failed) in commands {
            if (*failed || !self.failing.is_empty())
                && let Some(node) = self.node_of(key)
                && counted.insert(node.clone())
            {
                self.record(node, key, *failed, now);
            }
        }
    }

    pub fn record(&mut self, node: Node, key: &str, failed: bool, now: Instant) {
        if !failed {
            self.failing.remove(&node);
            return;
        }
        let first = || Breaker { failures: 0, key: key.to_owned(), probe_at: None };
        let breaker = self.failing.entry(node).or_insert_with(first);
        breaker.failures = breaker.failures.saturating_add(1);
        if breaker.failures == FAILURES_TO_OPEN {
            breaker.probe_at = Some(now);
        }
    }

    pub fn record_probe(&mut self, node: &Node, failed: bool, now: Instant) {
        if !failed {
            self.failing.remove(node);
        } else if self.is_open(node)
            && let Some(breaker) = self.failing.get_mut(node)
        {
            breaker.probe_at = Some(now + PROBE_INTERVAL);
        }
    }

    pub fn next_probe_time(&self) -> Option<Instant> {
        self.failing.values().filter_map(|breaker| breaker.probe_at).min()
    }

    /// A node that is due a probe, and a key that it has.
    pub fn take_probe(&mut self, now: Instant) -> Option<(Node, String)> {
        self.failing.iter_mut().find_map(|(node, breaker)| {
            breaker
                .probe_at
                .take_if(|time| *time <= now)
                .map(|_| (node.clone(), breaker.key.clone()))
        })
    }
}
