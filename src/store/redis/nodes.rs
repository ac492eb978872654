//! Which node has a key, as far as the filter can know.

use std::rc::Rc;

use super::topology::Topology;
use crate::config::{Endpoint, Mode};
use crate::store::contract::Grouping;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// A standalone Redis, or whichever server is primary under failover.
    Only,
    Primary(Rc<Endpoint>),
    /// Any node of a ring, where only Envoy knows which has a key, or of a Cluster whose topology
    /// has not been read.
    Unknown,
}

pub struct Nodes {
    pub mode: Mode,
    topology: Topology,
}

impl Nodes {
    pub fn new(mode: Mode) -> Self {
        Self { mode, topology: Topology::default() }
    }

    pub fn set_topology(&mut self, topology: Topology) {
        self.topology = topology;
    }

    pub fn of(&self, key: &str) -> Node {
        match self.mode {
            Mode::Standalone | Mode::Failover => Node::Only,
            Mode::Cluster => {
                self.topology.primary_of(key).cloned().map_or(Node::Unknown, Node::Primary)
            }
            Mode::Ring => Node::Unknown,
        }
    }

    pub fn grouping(&self) -> Grouping {
        match self.mode {
            Mode::Standalone | Mode::Failover => Grouping::All,
            Mode::Cluster | Mode::Ring => Grouping::ByHashTag,
        }
    }
}
