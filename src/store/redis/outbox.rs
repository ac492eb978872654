//! Work that waits for a call, in a lane for each node and priority.
//!
//! Replies come in order, so a call is as slow as its slowest node. A call therefore has the work of
//! one lane only, and a frozen node or a shadow policy holds up nothing else.

use super::breakers::Breakers;
use super::command::Command;
use super::lane::{Contact, Lane, Limits, Work};
use super::nodes::{Node, Nodes};
use super::open_calls::{Batch, LaneId};
use super::results::Results;
use super::topology::Topology;
use crate::config::Mode;
use crate::invariant::Required;
use crate::store::contract::{Query, StoreError};
use crate::store::grant::Priority;
use crate::time::{Instant, Millis};

pub struct Outbox {
    pub nodes: Nodes,
    timeout: Millis,
    /// In order, so those of normal priority come first.
    lanes: Vec<(LaneId, Lane)>,
}

impl Outbox {
    pub fn new(mode: Mode, timeout: Millis) -> Self {
        Self { nodes: Nodes::new(mode), timeout, lanes: Vec::new() }
    }

    pub fn push(&mut self, work: Work, priority: Priority, results: &mut Results) {
        let id = LaneId { priority, node: self.nodes.of(work.key()) };
        let place = self.place_of(&id).unwrap_or_else(|place| {
            self.lanes.insert(place, (id, Lane::new(Limits::new(self.timeout, priority))));
            place
        });
        if let Some(excess) = self.lanes.get_mut(place).and_then(|(_, lane)| lane.push(work)) {
            results.fail(excess, priority, StoreError::Overloaded);
        }
    }

    /// Fails with the place where it would be.
    fn place_of(&self, id: &LaneId) -> Result<usize, usize> {
        self.lanes.binary_search_by(|(known, _)| known.cmp(id))
    }

    /// Moves what waits to the node that has its key now.
    pub fn set_topology(&mut self, topology: Topology, results: &mut Results) {
        self.nodes.set_topology(topology);
        let mut waiting = Vec::new();
        for (id, lane) in &mut self.lanes {
            waiting.extend(lane.take_amendments().map(|work| (work, id.priority)));
            waiting.extend(lane.take_awaited().map(|work| (work, id.priority)));
        }
        self.lanes.retain(|(_, lane)| lane.has_calls());
        waiting.into_iter().for_each(|(work, priority)| self.push(work, priority, results));
    }

    fn lane_of(&mut self, batch: &Batch) -> Option<&mut Lane> {
        let place =
            self.place_of(batch.lane.as_ref()?).ok().required("a lane outlasts its calls")?;
        self.lanes.get_mut(place).map(|(_, lane)| lane)
    }

    pub fn on_call(&mut self, batch: &Batch) {
        self.lane_of(batch).into_iter().for_each(|lane| lane.on_call(batch.work()));
    }

    /// What found no room behind the late call has waited for it, and must not wait as long again.
    pub fn on_late(&mut self, batch: &Batch, results: &mut Results) {
        let Some(lane) = self.lane_of(batch) else { return };
        if !lane.has_room() {
            let fail = |work| results.fail(work, batch.priority(), StoreError::TimedOut);
            lane.take_awaited().for_each(fail);
        }
        lane.on_late(batch.work());
    }

    pub fn on_reply(&mut self, batch: &Batch, is_late: bool) {
        self.lane_of(batch).into_iter().for_each(|lane| lane.on_reply(batch.work(), is_late));
    }

    /// If the node has failed, the amendments that waited go to the backlog.
    pub fn on_contact(&mut self, batch: &Batch, contact: Contact, results: &mut Results) {
        let is_told = |id: &LaneId| match (&batch.lane, batch.commands.first()) {
            (Some(lane), _) => lane == id,
            (None, Some(Command::Probe { node, .. })) => *node == id.node,
            (None, _) => false,
        };
        for (id, lane) in self.lanes.iter_mut().filter(|(id, _)| is_told(id)) {
            lane.on_contact(contact);
            if contact == Contact::Failed {
                let fail = |work| results.fail(work, id.priority, StoreError::Unavailable);
                lane.take_amendments().for_each(fail);
            }
        }
    }

    pub fn amendments(&self) -> usize {
        self.lanes.iter().map(|(_, lane)| lane.amendments()).sum()
    }

    pub fn is_congested(&mut self, batch: &Batch) -> bool {
        self.lane_of(batch).is_some_and(|lane| lane.is_congested())
    }

    pub fn withdraw(&mut self, is_withdrawn: impl Fn(&Query) -> bool) -> Vec<Query> {
        self.lanes.iter_mut().flat_map(|(_, lane)| lane.withdraw(&is_withdrawn)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.iter().all(|(_, lane)| lane.is_empty())
    }

    pub fn normal_queries(&self) -> usize {
        let normal = self.lanes.iter().take_while(|(id, _)| id.priority == Priority::Normal);
        normal.map(|(_, lane)| lane.queries()).sum()
    }

    pub fn has_batch(&self, breakers: &Breakers) -> bool {
        self.lanes.iter().any(|(id, lane)| can_send(id, lane, breakers))
    }

    pub fn take_batch(&mut self, breakers: &Breakers, now: Instant) -> Option<Batch> {
        let (id, lane) = self.lanes.iter_mut().find(|(id, lane)| can_send(id, lane, breakers))?;
        // Where the node is not known, each group gets a call of its own: on a Cluster, because
        // that lasts only until the topology is in, and on a ring once a node seems frozen.
        let is_apart =
            id.node == Node::Unknown && (self.nodes.mode == Mode::Cluster || lane.has_late_calls());
        Some(Batch::new(
            Some(id.clone()),
            lane.take_batch(&id.node, self.nodes.grouping(), is_apart, now),
        ))
    }

    /// Whether work for this key would only fail.
    pub fn is_blocked(&self, key: &str, priority: Priority, breakers: &Breakers) -> bool {
        let saturated =
            || self.lanes.iter().filter(|(_, lane)| lane.is_saturated()).map(|(id, _)| id);
        let is_in_trouble = breakers.is_any_open() || saturated().next().is_some();
        is_in_trouble && {
            let id = LaneId { priority, node: self.nodes.of(key) };
            breakers.is_open(&id.node) || saturated().any(|it| *it == id)
        }
    }

    /// Whether [`Outbox::fail_blocked`] has amendments to move to the backlog.
    pub fn has_stranded(&self, breakers: &Breakers) -> bool {
        self.lanes.iter().any(|(id, lane)| lane.amendments() > 0 && is_cut_off(id, lane, breakers))
    }

    /// Fails what waits in a lane that has since become blocked.
    pub fn fail_blocked(&mut self, breakers: &Breakers, results: &mut Results) {
        for (id, lane) in &mut self.lanes {
            let mut fail = |work| results.fail(work, id.priority, StoreError::Unavailable);
            if breakers.is_open(&id.node) || lane.is_saturated() {
                lane.take_awaited().for_each(&mut fail);
            }
            if is_cut_off(id, lane, breakers) {
                lane.take_amendments().for_each(fail);
            }
        }
    }
}

/// Behind an open breaker only amendments wait, and those can go to a node that is merely slow.
fn is_cut_off(id: &LaneId, lane: &Lane, breakers: &Breakers) -> bool {
    lane.is_saturated() || breakers.is_silent(&id.node)
}

fn can_send(id: &LaneId, lane: &Lane, breakers: &Breakers) -> bool {
    lane.has_work() && lane.has_room() && !is_cut_off(id, lane, breakers)
}
