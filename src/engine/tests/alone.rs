//! The counters of an Envoy that sends no heartbeats, so that a test sees only its own calls.

use crate::algorithm::{Reading, Receipt};
use crate::policy::Check;
use crate::store::Priority;
use crate::store::memory::{Counters, SharedCounters, Update};
use crate::testing::SharedBuckets;
use crate::time::Timestamp;

pub struct Alone(SharedCounters<SharedBuckets>);

impl Alone {
    pub fn boxed(buckets: &SharedBuckets) -> Box<dyn Counters> {
        Box::new(Self(SharedBuckets::counters(buckets.clone())))
    }
}

impl Counters for Alone {
    fn update(
        &mut self,
        check: &Check,
        priority: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        self.0.update(check, priority, now, update)
    }
}
