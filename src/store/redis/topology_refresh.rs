//! When a Cluster's topology, the map of its hash slots, is read.

use super::command::Command;
use super::failure::{Cause, Failure};
use super::resp::Reply;
use super::topology::Topology;
use crate::time::{Instant, Millis};

/// The map is read again this long after it was last asked for.
const LIFE: Millis = Millis::seconds(30);
/// A node that fails may be about to be replaced.
const LIFE_AFTER_FAILURE: Millis = Millis(250);
/// A server that refuses the command will go on doing so until somebody changes it.
const LIFE_AFTER_REFUSAL: Millis = Millis::seconds(5);

#[derive(Default)]
pub struct TopologyRefresh {
    asked: Instant,
    life: Millis,
}

impl TopologyRefresh {
    pub fn take_command(&mut self, key_prefix: &str, now: Instant) -> Option<Command> {
        (now >= self.asked + self.life).then(|| {
            *self = Self { asked: now, life: LIFE };
            // The key picks the node that answers. Another each time reaches a live one before long.
            Command::Topology { key: format!("{key_prefix}{{{}}}", now.0) }
        })
    }

    pub fn on_failure(&mut self) {
        self.life = LIFE_AFTER_FAILURE;
    }

    pub fn on_reply(&mut self, reply: Result<Reply, Failure>) -> Result<Topology, Failure> {
        let topology =
            reply.and_then(|it| Topology::new(&it).ok_or_else(Failure::unexpected_reply));
        topology.map_err(|failure| match failure.cause {
            Cause::Permission | Cause::Unexpected => {
                self.life = LIFE_AFTER_REFUSAL;
                Failure { cause: Cause::Topology, ..failure }
            }
            _ => {
                self.on_failure();
                failure
            }
        })
    }
}
