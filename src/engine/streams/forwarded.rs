//! A stream once its request has gone on: its shadow policies, its response and its end.

use super::{IS_KNOWN, Streams};
use crate::engine::admit::admission::Purpose;
use crate::engine::gather::Arrival;
use crate::engine::gather::bodies::Body;
use crate::engine::settle::metering::Metering;
use crate::engine::stream::{Ending, Phase, Stream};
use crate::id::StreamId;
use crate::invariant::Required;
use crate::policy::Demand;
use crate::telemetry::Incident;
use crate::time::Now;

impl Streams {
    pub(super) fn let_through(&mut self, id: StreamId, now: Now) {
        let Some(stream) = self.streams.get_mut(&id).required(IS_KNOWN) else { return };
        stream.phase = Phase::Upstream { since: now.steady, status: None };
        stream.buffer = None;
        let (demands, has_postponed) =
            (std::mem::take(&mut stream.shadow_demands), stream.postponed.is_some());
        self.admit_shadows(id, demands, now);
        if has_postponed {
            self.admit_postponed(id, now);
        }
    }

    /// Does nothing until the request has been let through and its body has been read.
    pub(super) fn admit_postponed(&mut self, id: StreamId, now: Now) {
        let (has_room, counted) = (self.waiting() < self.caps.waiting, self.counted(id));
        let Some(stream @ Stream { phase: Phase::Upstream { .. }, body: Body::Read(_), .. }) =
            self.streams.get_mut(&id)
        else {
            return;
        };
        let Some(postponed) = stream.postponed.take() else { return };
        let arrival = Arrival {
            id,
            request: &postponed.request,
            counted: &counted,
            has_room,
            now: now.steady,
        };
        self.planner.plan_postponed(
            arrival,
            &postponed.policies,
            stream,
            self.admitter.stores.redis.as_mut(),
        );
        let demands = std::mem::take(&mut stream.shadow_demands);
        self.admit_shadows(id, demands, now);
    }

    fn admit_shadows(&mut self, id: StreamId, demands: Vec<Demand>, now: Now) {
        for demand in demands {
            self.admit(id, demand, Purpose::Shadow, None, now);
        }
    }

    /// Gives `act` the metering of a stream, and then those before each internal redirect.
    pub fn meter(&mut self, id: StreamId, act: &mut dyn FnMut(&mut Metering)) {
        let mut next = Some(id);
        while let Some(stream) = next.and_then(|id| self.streams.get_mut(&id)) {
            stream.metering.iter_mut().for_each(|metering| act(metering));
            next = stream.predecessor;
        }
    }

    pub fn on_status(&mut self, id: StreamId, status: u16) {
        if let Some(Stream { phase: Phase::Upstream { status: known, .. }, predecessor, .. }) =
            self.streams.get_mut(&id)
        {
            *known = Some(status);
            if let Some(predecessor) = *predecessor {
                self.on_status(predecessor, status);
            }
            self.settle(id, None);
        }
    }

    pub fn on_end(&mut self, id: StreamId) {
        // One that the filter answered is usually forgotten by now.
        let Some(stream) = self.streams.get_mut(&id) else { return };
        match stream.phase {
            Phase::Admitting if stream.verdict().is_none() => self.abandoned.push(id),
            Phase::Delayed(key) => self.turns.remove(key),
            _ => {}
        }
        stream.phase = Phase::Settled(match stream.phase {
            Phase::Gathering | Phase::Admitting | Phase::Delayed(_) => {
                self.reporter.count(Incident::Abandoned, 1);
                Ending::Abandoned
            }
            Phase::Upstream { status, .. } => Ending::Forwarded { status },
            Phase::Settled(ending) => ending,
        });
        self.settle(id, None);
    }

    /// Follows every change to a stream: to its phase, or to `only` one of its admissions.
    pub(super) fn settle(&mut self, id: StreamId, only: Option<usize>) {
        let Some(stream) = self.streams.get_mut(&id).required(IS_KNOWN) else { return };
        if stream.metering.is_some() {
            stream.meter(&self.config, &mut self.reporter);
        }
        stream.settle(only, &self.config, &mut self.admitter.stores);
        let has_ended = matches!(stream.phase, Phase::Settled(_));
        if has_ended {
            stream.buffer = None;
            if let Body::Arriving = stream.body {
                self.planner.bodies.forget(id);
            }
            stream.admissions(only).for_each(|admission| self.admitter.stop_renewing(admission));
        }
        self.reporter.slots(&mut self.admitter.slot_changes);
        let predecessor = stream.predecessor.take_if(|_| has_ended);
        if stream.is_over() {
            self.streams.remove(&id);
        }
        predecessor.into_iter().for_each(|predecessor| self.on_end(predecessor));
    }
}
