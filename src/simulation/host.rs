//! Envoy's part: it gives each engine its events, and carries out the effects.

use std::collections::VecDeque;

use serde_json::json;

use super::network::UPSTREAM_FAILURE;
use super::observed::{Checked, Exchange, require};
use super::request::Request;
use super::scenario::QUOTA_PATH;
use super::script_input::amounts;
use super::server::{key_of, node_of};
use super::worker::Worker;
use super::world::{Envoy, Happening, OpenCall, Task, World};
use crate::engine::{Arrival, Effect, End, Flow, Pass, RequestBody};
use crate::host::timer::Timer;
use crate::id::StreamId;
use crate::money::{Measure, Quantity};
use crate::store::redis::{Call, Cause};
use crate::telemetry::{Annotation, Incident, Metric, Outcome, summary};
use crate::testing::{arrival, commands, request, response};

/// The most turns of a busy worker's event loop that a reply takes to reach the filter.
const REPLY_TURNS: u8 = 8;

fn dollars(micros: u64) -> Quantity {
    Measure::Money.of(micros)
}

impl World<'_> {
    pub fn arrive(&mut self, request: Request, retry_of: Option<usize>) -> Checked {
        let Envoy { process, ref workers, .. } = self.envoys[request.envoy];
        let worker = workers[request.worker];
        let turn = self.workers[worker].next_turn(self.now);
        if turn > self.now {
            self.plan(turn, Happening::Arrive(request, retry_of));
            return Ok(());
        }
        let (arrived, arrived_by_store) = (self.now, self.store_time(request.envoy));
        let (outcome, passed, status) = Default::default();
        let exchange = Exchange {
            request,
            process,
            edition: self.workers[worker].edition,
            arrived,
            arrived_by_store,
            retry_of,
            outcome,
            passed,
            status,
            overage: None,
            has_ended: false,
        };
        self.checker.exchanges.push(exchange);
        self.open_stream(worker, self.checker.exchanges.len() - 1, None)
    }

    fn open_stream(
        &mut self,
        worker: usize,
        exchange: usize,
        redirected_from: Option<StreamId>,
    ) -> Checked {
        let Request { user, is_large, cost, body_takes, hangs_up_after, is_inquiry, .. } =
            self.checker.exchanges[exchange].request;
        let mut request = request(&[("user", &[b'u', b'0' + user])]);
        request.add_header(":method", "GET");
        request.add_header("model", if is_large { "large" } else { "small" });
        request.add_header(":path", if is_inquiry { QUOTA_PATH } else { "/" });
        request.peer = Some(format!("192.0.2.{}", user / 2).into());
        let (stream, now) = (StreamId(self.number() as u32), self.time_of(worker));
        if let Some(patience) = hangs_up_after {
            self.plan(self.now + patience, Happening::At(worker, Task::End(stream)));
        }
        match body_takes {
            Some(time) => self.plan(self.now + time, Happening::At(worker, Task::Upload(stream))),
            None => {
                request.add_header("cost", cost.to_string());
                request.add_header("cost-usd", dollars(cost).number());
            }
        }
        let host = &mut self.workers[worker];
        host.streams.insert(stream.0, exchange);
        let body = body_takes.map_or(RequestBody::Absent, |_| RequestBody::Follows);
        let arrival = Arrival { body, redirected_from, ..arrival(stream, &request) };
        match host.engine.as_mut().unwrap().on_request(arrival, || now) {
            Flow::Pause => host.pause(stream, request, body_takes.is_some(), self.now),
            Flow::Pass(Pass { annotation: None, .. }) => self.let_through(worker, stream)?,
            Flow::Pass(Pass { annotation: Some(Annotation { outcome, .. }), overage, .. }) => {
                self.checker.exchanges[exchange].overage = overage;
                self.checker.exchanges[exchange].outcome.get_or_insert(outcome.label());
                if outcome == Outcome::Allowed {
                    self.checker.on_unpaused(exchange, [self.now, self.redis_time()])?;
                }
                self.let_through(worker, stream)?
            }
        }
        self.wake_if_needed(worker);
        Ok(())
    }

    fn let_through(&mut self, worker: usize, stream: StreamId) -> Checked {
        let index = self.workers[worker].streams[&stream.0];
        let Exchange { request, passed, .. } = self.checker.exchanges[index];
        self.plan(self.now + request.upstream_takes, Happening::At(worker, Task::Respond(stream)));
        if passed.is_some() {
            return Ok(());
        }
        self.checker.exchanges[index].passed = Some((self.now, self.store_time(request.envoy)));
        self.checker.on_answer(index)
    }

    fn wake_if_needed(&mut self, worker: usize) {
        let host = &mut self.workers[worker];
        if host.needs_run() && !std::mem::replace(&mut host.is_waking, true) {
            self.plan(self.now, Happening::At(worker, Task::Wake));
        }
    }

    pub fn perform(&mut self, worker: usize, task: Task) -> Checked {
        let (time, host) = (self.time_of(worker), &mut self.workers[worker]);
        let (turn, next_turn) = (host.next_turn(self.now), host.next_turn(self.now + 1));
        let is_busy = host.is_busy(self.now);
        let Some(engine) = &mut host.engine else { return Ok(()) };
        match task {
            task if turn > self.now => return self.put_off(worker, task, turn),
            Task::Reply { call, turns: turns @ 1.. } if is_busy => {
                let task = Task::Reply { call, turns: turns - 1 };
                return self.put_off(worker, task, next_turn);
            }
            Task::Reply { call, .. } => {
                let OpenCall { id, process, sent, ref commands, ref replies } = self.calls[call];
                let (failure, mut body) = (format!("-{UPSTREAM_FAILURE}\r\n").into_bytes(), vec![]);
                for (words, reply) in commands.iter().zip(replies) {
                    // Envoy's own timer does not know that the worker was busy.
                    let is_cut = self.now > sent + self.network.op_timeout;
                    let reply = reply.as_ref().filter(|_| !is_cut).unwrap_or(&failure);
                    for (key, amount) in amounts(words).iter().filter(|_| *reply == failure) {
                        self.checker.books.on_doubt(process, key, *amount);
                    }
                    body.extend(reply);
                }
                host.replies += 1;
                engine.on_reply(id, Ok(&body), time);
            }
            Task::Timer(due) if host.timer.take_if(|timer| *timer == due).is_none() => {
                return Ok(());
            }
            Task::Timer(_) => {
                host.setting = Timer::Fired;
                engine.on_timer()
            }
            Task::Wake => host.is_waking = false,
            Task::Upload(stream) => {
                let Some(&index) = host.streams.get(&stream.0) else { return Ok(()) };
                let cost = self.checker.exchanges[index].request.cost;
                let body = json!({ "cost": cost, "cost_usd": dollars(cost) });
                engine.on_request_body(stream, body.to_string().as_bytes(), true);
                if let Some(paused) = host.paused.0.remove(&stream.0) {
                    host.pause(stream, paused.request, false, self.now);
                }
                self.wake_if_needed(worker);
                return Ok(());
            }
            Task::Respond(stream) => return self.respond(worker, stream),
            Task::End(stream) => {
                self.end(worker, stream);
                return Ok(());
            }
        }
        let effects = engine.run(&host.paused, time);
        self.apply(worker, effects)?;
        let host @ Worker { engine, paused, .. } = &self.workers[worker];
        if let Some(engine) = engine.as_ref().filter(|_| !host.needs_run()) {
            self.checker
                .on_run(paused.0.values().filter(|it| !it.awaits_body).count(), engine.held())?;
        }
        let wait = self.workers[worker].longest_wait(self.now);
        wait.map_or(Ok(()), |(exchange, wait)| self.checker.on_wait(exchange, wait))
    }

    fn put_off(&mut self, worker: usize, task: Task, until: u64) -> Checked {
        self.plan(until, Happening::At(worker, task));
        Ok(())
    }

    fn respond(&mut self, worker: usize, stream: StreamId) -> Checked {
        let now = self.time_of(worker);
        let Worker { engine: Some(engine), streams, envoy, paused, .. } = &mut self.workers[worker]
        else {
            return Ok(());
        };
        let Some(&index) = streams.get(&stream.0) else { return Ok(()) };
        let exchange = &mut self.checker.exchanges[index];
        let is_current = self.envoys[*envoy].workers.contains(&worker);
        if std::mem::take(&mut exchange.request.is_redirected)
            && exchange.was("allowed")
            && is_current
        {
            streams.remove(&stream.0);
            assert!(engine.on_end(stream, End::default()));
            return self.open_stream(worker, index, Some(stream));
        }
        exchange.status = Some(exchange.request.status);
        if engine.on_response(stream, &response(exchange.status), paused, || now).wants_body {
            let spent = exchange.request.spent;
            let body = json!({ "spent": spent, "spent_usd": spent.map(dollars) });
            engine.on_response_body(stream, body.to_string().as_bytes());
        }
        self.end(worker, stream);
        Ok(())
    }

    fn end(&mut self, worker: usize, stream: StreamId) {
        let Worker { engine, streams, paused, .. } = &mut self.workers[worker];
        paused.0.remove(&stream.0);
        if let (Some(engine), Some(index)) = (engine, streams.remove(&stream.0)) {
            self.checker.exchanges[index].has_ended = true;
            engine.on_end(stream, End::default());
            self.busy_until = self.busy_until.max(self.now);
            self.wake_if_needed(worker);
        }
    }

    pub fn apply(&mut self, worker: usize, mut effects: Vec<Effect>) -> Checked {
        (self.sabotage)(&mut effects);
        let process = self.workers[worker].process;
        if effects.iter().any(|it| matches!(it, Effect::Record(Metric::Failure(Cause::Overload)))) {
            self.checker.overloaded.insert(process);
        }
        // Refusals are counted after the answers, and those of enforced policies in the same order.
        let is_refusal = |outcome| matches!(outcome, Outcome::Refused | Outcome::LocalRefused);
        let mut annotated = VecDeque::new();
        for effect in effects {
            let host = &mut self.workers[worker];
            if let Effect::Resume(stream, Pass { annotation, .. })
            | Effect::Reply(stream, _, annotation) = effect
            {
                let was_paused = host.paused.0.remove(&stream.0).is_some();
                require(was_paused, "one answer for each request", || format!("{stream:?}"))?;
                if let Some(Annotation { outcome, .. }) = annotation {
                    annotated.extend(is_refusal(outcome).then(|| host.streams[&stream.0]));
                    let exchange = &mut self.checker.exchanges[host.streams[&stream.0]];
                    exchange.outcome.get_or_insert(outcome.label());
                }
            }
            match effect {
                Effect::Resume(stream, Pass { overage, .. }) => {
                    self.checker.exchanges[host.streams[&stream.0]].overage = overage;
                    self.let_through(worker, stream)?
                }
                Effect::Log(log::Level::Warn, line) => self.checker.log.push((process, line)),
                Effect::Reply(stream, reply, _) => {
                    let index = host.streams[&stream.0];
                    let Exchange { request, passed, .. } = self.checker.exchanges[index];
                    let header = reply.headers.iter().find(|(name, _)| *name == "retry-after");
                    let seconds = header.map(|(_, seconds)| seconds.parse::<u64>().unwrap());
                    if let (Some(seconds @ ..=60), 429, true) =
                        (seconds, reply.status, request.retries)
                    {
                        let retry =
                            Happening::Arrive(Request { retries: false, ..request }, Some(index));
                        self.plan(self.now + 1000 * seconds, retry);
                    }
                    self.end(worker, stream);
                    self.checker.on_refusal(index, seconds.unwrap_or(0))?;
                    if request.is_inquiry {
                        self.checker.on_inquiry(index, reply.status)?;
                    }
                    passed.map_or_else(|| self.checker.on_answer(index), |_| Ok(()))?;
                }
                Effect::Call(call) => self.send(worker, &call),
                Effect::Record(Metric::Incident(
                    Incident::UnsettledCharge | Incident::LostExtraCharge,
                    count,
                )) => {
                    self.checker.books.doubts.entry(process).or_default()[1] += count;
                }
                Effect::Record(Metric::Verdict(verdict)) => {
                    if summary(&verdict).is_some_and(|(rule, it)| {
                        is_refusal(it) && !self.configs[0].is_shadow(rule)
                    }) && let Some(index) = annotated.pop_front()
                    {
                        self.checker.on_counted(index, &verdict, self.now)?;
                    }
                }
                Effect::Record(Metric::Slots(_, change)) => host.slots += change,
                Effect::Record(Metric::Degraded(is_degraded)) => host.is_degraded = is_degraded,
                Effect::Retired => host.engine = None,
                _ => {}
            }
        }
        let steady = self.time_of(worker).steady;
        if let Some(due) = self.workers[worker].set_timer(steady, self.now) {
            self.plan(due, Happening::At(worker, Task::Timer(due)));
        }
        self.wake_if_needed(worker);
        Ok(())
    }

    fn send(&mut self, worker: usize, sent: &Call) {
        let (call, mut replies, mut returns_at) = (self.calls.len(), Vec::new(), self.now);
        let commands = commands(&sent.body);
        for (index, words) in commands.iter().enumerate() {
            let node = node_of(key_of(words), self.scenario.nodes());
            let fate = self.network.send(worker, node, &mut self.rng, self.now);
            replies.push(fate.error.map(|error| format!("-{error}\r\n").into()));
            returns_at = returns_at.max(fate.returns_at);
            if let Some(time) = fate.runs_at {
                self.plan(time, Happening::Run { call, index, node });
            }
        }
        let process = self.workers[worker].process;
        self.calls.push(OpenCall { id: sent.id, process, sent: self.now, commands, replies });
        let turns = self.rng.u8(..=REPLY_TURNS);
        self.plan(returns_at, Happening::At(worker, Task::Reply { call, turns }));
    }
}
