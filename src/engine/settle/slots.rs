//! Keeps an open stream's `in_flight` slots from lapsing.
//!
//! A renewal needs no old grant, so the same step gives a slot to a stream that has none: in Redis
//! after an outage or a reset, and in the fallback, which thereby knows this Envoy's open streams if
//! Redis fails.

use std::rc::Rc;

use super::renewals::Renewals;
use crate::config::Config;
use crate::engine::delay_queue::Key;
use crate::policy::Check;
use crate::store::{Grant, Issuer, Stores};
use crate::time::{Millis, Now};

/// A slot lasts at least 7/8 of `expire_after`, so two renewals in a row may fail.
const RENEWALS_PER_EXPIRY: u64 = 4;

pub struct Slots {
    checks: Rc<[Check]>,
    /// For the next renewal. Unset once the stream has ended.
    pub timer: Option<Key>,
}

impl Slots {
    /// Nothing if no check is in flight.
    pub fn new(checks: &Rc<[Check]>) -> Option<Box<Self>> {
        let has_slots = checks.iter().any(|check| check.quota.is_in_flight());
        has_slots.then(|| Box::new(Self { checks: checks.clone(), timer: None }))
    }

    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.quota.is_in_flight())
    }

    pub fn interval(&self) -> Millis {
        self.checks().map(|check| check.quota.period).min().unwrap_or_default()
            / RENEWALS_PER_EXPIRY
    }

    pub fn renew(
        &self,
        issuer: Issuer,
        renewals: &mut Renewals,
        grants: &mut Vec<Grant>,
        config: &Config,
        stores: &mut Stores,
        now: Now,
    ) {
        for (index, check) in self.checks.iter().enumerate().filter(|it| it.1.quota.is_in_flight())
        {
            let is_due = match issuer {
                Issuer::Redis => !renewals.has(index),
                Issuer::Memory => {
                    grants.iter().any(|grant| grant.is_for(check) && grant.issuer() == issuer)
                        || config.redis.is_none()
                        || config.has_fallback(check.rule)
                }
            };
            if is_due {
                renewals.start(&self.checks, index, issuer, grants, stores, now);
            }
        }
    }
}
