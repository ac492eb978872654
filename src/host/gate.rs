//! Takes a request through its steps: values, checks, the verdict, shadows and refunds.
//!
//! Methods that return an [`Action`] need the request's stream to be Envoy's effective context.

use std::rc::Rc;

use proxy_wasm::types::Action;

use super::abi;
use super::envoy_request::EnvoyRequest;
use super::exchange::{Exchange, Shadows};
use super::reporter::Reporter;
use super::shared_data::{EnvoySharedData, open_store};
use crate::config::Config;
use crate::limiter::{Decision, Limiter, Now, Verdict};
use crate::memory::SharedStore;
use crate::policy::{Check, Evaluator, Plan, Rejection};
use crate::reply::LocalReply;
use crate::request::Attributes;
use crate::telemetry::describe_client;

pub struct Gate {
    pub config: Rc<Config>,
    evaluator: Evaluator,
    pub limiter: Limiter<Rc<Exchange>, SharedStore<EnvoySharedData>>,
    pub reporter: Reporter,
}

impl Gate {
    pub fn new(config: Rc<Config>) -> Self {
        Self {
            evaluator: Evaluator::new(config.clone()),
            limiter: Limiter::new(config.clone(), open_store(&config)),
            reporter: Reporter::new(config.clone()),
            config,
        }
    }

    /// Runs when the request arrives, and once more if it had to wait for values from Redis.
    pub fn evaluate(&mut self, exchange: &Rc<Exchange>, may_wait: bool, now: Now) -> Action {
        let mut attributes = Attributes::new(&self.config, &EnvoyRequest);
        let wanted = self.evaluator.lookups(&attributes);
        if may_wait && self.limiter.await_values(&wanted, exchange, now) {
            return Action::Pause;
        }
        for (lookup, _) in &wanted {
            attributes.give(lookup.attribute, self.limiter.value(lookup));
        }

        let Plan { enforced, shadows, bad_values } = self.evaluator.checks(&attributes);
        bad_values.iter().for_each(|value| self.reporter.bad_value(value, now.steady));
        if !shadows.is_empty() {
            let rules = |plan: &Result<Vec<Check>, Rejection>| match plan {
                Ok(checks) => checks.iter().map(|check| check.rule).collect(),
                Err(rejection) => vec![rejection.rule()],
            };
            let client = describe_client(&attributes, shadows.iter().flat_map(rules));
            let _ = exchange.shadows.set(Shadows { plans: shadows, client });
        }
        match enforced {
            Ok(checks) if checks.is_empty() => self.admit(exchange, now),
            Ok(checks) => {
                self.limiter.decide(checks, exchange.clone(), exchange.arrived, now);
                Action::Pause
            }
            Err(rejection) => {
                let client = || describe_client(&attributes, [rejection.rule()].into_iter());
                self.reporter.rejection(rejection, now.steady, client);
                abi::send_local_reply(&LocalReply::for_rejection(&self.config, rejection));
                Action::Pause
            }
        }
    }

    pub fn conclude(&mut self, exchange: &Rc<Exchange>, verdict: Verdict, now: Now) -> Action {
        self.reporter.verdict(&verdict, now.steady, || {
            let rules = verdict.checks.iter().map(|check| check.rule);
            describe_client(&Attributes::new(&self.config, &EnvoyRequest), rules)
        });
        let random = || u64::from_le_bytes(abi::random());
        if let Some(reply) = LocalReply::for_verdict(&self.config, &verdict, random) {
            abi::send_local_reply(&reply);
            return Action::Pause;
        }
        let _ = exchange.verdict.set(verdict);
        self.admit(exchange, now)
    }

    fn admit(&mut self, exchange: &Rc<Exchange>, now: Now) -> Action {
        let Some(Shadows { plans, client }) = exchange.shadows.get() else {
            return Action::Continue;
        };
        for plan in plans {
            match plan {
                Ok(checks) if checks.is_empty() => {}
                Ok(checks) => {
                    self.limiter.decide(checks.clone(), exchange.clone(), now.steady, now)
                }
                Err(rejection) => {
                    self.reporter.rejection(*rejection, now.steady, || client.clone())
                }
            }
        }
        Action::Continue
    }

    pub fn conclude_shadow(&mut self, exchange: &Exchange, verdict: Verdict, now: Now) {
        let client = || exchange.shadows.get().map(|it| it.client.clone()).unwrap_or_default();
        self.reporter.verdict(&verdict, now.steady, client);
        match exchange.status.get() {
            _ if verdict.decision != Decision::Admit => {}
            Some(status) => self.limiter.on_status(&verdict, status, now),
            None => {
                let mut verdicts = exchange.shadow_verdicts.take();
                verdicts.push(verdict);
                exchange.shadow_verdicts.set(verdicts);
            }
        }
    }

    pub fn refund_by_status(&mut self, exchange: &Exchange, now: Now) {
        let Some(status) = exchange.status.get() else { return };
        for verdict in exchange.shadow_verdicts.take().iter().chain(exchange.verdict.get()) {
            self.limiter.on_status(verdict, status, now);
        }
    }
}
