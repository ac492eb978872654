//! What a stream borrows from the engine, for as long as it takes a step.

use std::collections::VecDeque;

use super::admit::Admitter;
use super::context::Context;
use super::gather::{Attempt, Gatherer};
use super::settle::Slots;
use crate::id::StreamId;
use crate::time::Now;

pub struct Phases<'a> {
    pub gatherer: &'a mut Gatherer,
    pub admitter: &'a mut Admitter,
    pub slots: &'a mut Slots,
    /// Paused streams whose wait is over. Even a refusal that is known at once is queued, because
    /// Envoy refuses a flood 1.5 times as fast when it reads all of a turn's requests first and then
    /// sends all of the replies.
    pub ready: &'a mut VecDeque<StreamId>,
    /// Streams that have ended while Redis was deciding them.
    pub abandoned: &'a mut Vec<StreamId>,
    pub cx: &'a mut Context,
}

impl Phases<'_> {
    /// The requests that count towards `Caps::waiting`.
    pub fn waiting(&self) -> usize {
        self.gatherer.waiting() + self.admitter.waiting() + self.ready.len()
    }

    pub fn attempt(&self, stream: StreamId, now: Now) -> Attempt {
        Attempt {
            stream,
            has_room: self.waiting() < self.cx.caps.waiting,
            now: now.steady,
            wall: now.wall,
        }
    }
}
