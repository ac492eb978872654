//! Makes the filter's own answers. In a flood, many requests share a verdict, and so a reply.

use std::rc::Rc;

use fastrand::Rng;

use crate::config::Config;
use crate::reply::LocalReply;
use crate::time::Millis;
use crate::verdict::{Decision, Verdict};

pub struct Replies {
    config: Rc<Config>,
    rng: Rng,
    /// With `retry_jitter`, each reply has a wait of its own.
    can_share: bool,
    /// Those of one run. A host that can be flooded keeps this search short by `Caps::answers`.
    made: Vec<(Rc<Verdict>, Rc<LocalReply>)>,
}

impl Replies {
    pub fn new(config: Rc<Config>, seed: u64) -> Self {
        let can_share = config.policies().all(|(_, it)| it.response.retry_jitter == Millis::ZERO);
        Self { config, rng: Rng::with_seed(seed), can_share, made: Vec::new() }
    }

    /// Nothing for an admitted request.
    pub fn reply_to(&mut self, verdict: &Rc<Verdict>) -> Option<Rc<LocalReply>> {
        if let Some((_, reply)) = self.made.iter().find(|(known, _)| Rc::ptr_eq(known, verdict)) {
            return Some(reply.clone());
        }
        let reply = Rc::new(LocalReply::for_verdict(&self.config, verdict, &mut self.rng)?);
        if self.can_share && verdict.decision == Decision::Refuse {
            self.made.push((verdict.clone(), reply.clone()));
        }
        Some(reply)
    }

    pub fn clear(&mut self) {
        self.made.clear();
    }
}
