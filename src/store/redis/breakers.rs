//! Circuit breakers, so that an outage does not cost every request the timeout.
//!
//! There is one for each node that the filter can tell from the others. A ring has none, and Envoy's
//! health checks take a dead node out.

use super::nodes::{Node, Nodes};
use crate::time::{Instant, Millis};

/// This many calls in a row must find the node unreachable. One that is late is enough, since the
/// next would only queue behind it.
const FAILURES_TO_OPEN: u32 = 3;
const PROBE_INTERVAL: Millis = Millis(250);

struct Breaker {
    node: Node,
    failures: u32,
    /// A key that failed. Probes use it to reach the same node.
    key: String,
    is_open: bool,
    /// Whether the node's last word was an answer, however late.
    is_answering: bool,
    /// Unset while the breaker is closed, and while a probe is out and not late.
    probe_at: Option<Instant>,
}

#[derive(Default)]
pub struct Breakers {
    /// Only the nodes whose last call failed.
    failing: Vec<Breaker>,
}

impl Breakers {
    fn get(&self, node: &Node) -> Option<&Breaker> {
        self.failing.iter().find(|breaker| breaker.node == *node)
    }

    fn get_mut(&mut self, node: &Node) -> Option<&mut Breaker> {
        self.failing.iter_mut().find(|breaker| breaker.node == *node)
    }

    /// After a failover or a resharding, a probe would reach another node than the one that failed.
    pub fn forget_moved(&mut self, nodes: &Nodes) {
        self.failing.retain(|breaker| nodes.of(&breaker.key) == breaker.node);
    }

    pub fn is_open(&self, node: &Node) -> bool {
        self.get(node).is_some_and(|it| it.is_open)
    }

    /// Whether even work that nobody waits for should be held back.
    pub fn is_silent(&self, node: &Node) -> bool {
        self.get(node).is_some_and(|it| it.is_open && !it.is_answering)
    }

    pub fn is_any_open(&self) -> bool {
        self.failing.iter().any(|breaker| breaker.is_open)
    }

    /// The node has answered a call or a probe in time.
    pub fn on_success(&mut self, node: &Node) {
        self.failing.retain(|breaker| breaker.node != *node);
    }

    pub fn on_failure(&mut self, node: &Node, key: &str, now: Instant) {
        self.add_failures(node, key, 1, now);
    }

    pub fn on_late(&mut self, node: &Node, key: &str, now: Instant) {
        self.add_failures(node, key, FAILURES_TO_OPEN, now);
    }

    fn add_failures(&mut self, node: &Node, key: &str, count: u32, now: Instant) {
        if *node == Node::Unknown {
            return;
        }
        let first = || Breaker {
            node: node.clone(),
            failures: 0,
            key: key.to_owned(),
            is_open: false,
            is_answering: false,
            probe_at: None,
        };
        let breaker = match self.get_mut(node) {
            Some(breaker) => breaker,
            None => self.failing.push_mut(first()),
        };
        (breaker.failures, breaker.is_answering) = (breaker.failures.saturating_add(count), false);
        if breaker.failures >= FAILURES_TO_OPEN && !breaker.is_open {
            (breaker.is_open, breaker.probe_at) = (true, Some(now));
        }
    }

    /// A probe has failed, or is late.
    pub fn on_failed_probe(&mut self, node: &Node, now: Instant) {
        if let Some(breaker) = self.get_mut(node).filter(|it| it.is_open) {
            (breaker.probe_at, breaker.is_answering) = (Some(now + PROBE_INTERVAL), false);
        }
    }

    /// The node has woken, or is only slow. A probe tells which, so the next goes out at once.
    pub fn on_late_answer(&mut self, node: &Node, now: Instant) {
        if let Some(breaker) = self.get_mut(node) {
            (breaker.probe_at, breaker.is_answering) = (breaker.probe_at.and(Some(now)), true);
        }
    }

    pub fn next_probe_time(&self) -> Option<Instant> {
        self.failing.iter().filter_map(|breaker| breaker.probe_at).min()
    }

    /// A node that is due a probe, and a key that it has.
    pub fn take_probe(&mut self, now: Instant) -> Option<(Node, String)> {
        self.failing.iter_mut().find_map(|breaker| {
            breaker
                .probe_at
                .take_if(|time| *time <= now)
                .map(|_| (breaker.node.clone(), breaker.key.clone()))
        })
    }
}
