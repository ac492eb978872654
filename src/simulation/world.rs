//! Plays a scenario out, one happening at a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use super::checker::Checker;
use super::network::Network;
use super::observed::{Checked, Entries, Exchange, require};
use super::scenario::{Fault, Mode, Request, Scenario};
use super::server::{Server, Words, key_of, node_of};
use super::worker::{Contended, Worker};
use crate::config::Config;
use crate::engine::{Effect, Engine, Event, Flow};
use crate::id::{CallId, StreamId};
use crate::invariant;
use crate::store::redis::{Call, Cause};
use crate::telemetry::Incident;
use crate::testing::{START, SharedBuckets, commands, request};
use crate::time::{Instant, Now, Timestamp};

/// By then every fault is long over, and every retry has been made.
const END: u64 = 200_000;
/// The most turns of a busy worker's event loop that a reply takes to reach the filter.
const REPLY_TURNS: u8 = 8;

/// Changes a run's effects on their way to the host, to show that the checker notices.
pub type Sabotage = fn(&mut Vec<Effect>);

enum Happening {
    Arrive(Request, Option<usize>),
    Fault(Fault),
    Run {
        call: usize,
        index: usize,
        node: usize,
        words: Words,
    },
    /// These wait for the worker's next turn.
    At(usize, Task),
}

enum Task {
    Wake,
    Timer(u64),
    Reply { call: usize, turns: u8 },
    Respond(StreamId),
    End(StreamId),
}

struct OpenCall {
    id: CallId,
    process: usize,
    sent: u64,
    replies: Vec<Option<Vec<u8>>>,
}

/// A clock that can be set: its offset, and how far it has been set forwards in all.
#[derive(Clone, Copy, Default)]
struct Clock(i64, u64);

impl Clock {
    fn step(&mut self, step: i64) {
        *self = Self(self.0 + step, self.1 + step.max(0) as u64);
    }

    fn read(self, now: u64) -> u64 {
        (START + now).strict_add_signed(self.0)
    }
}

#[derive(Default)]
struct Envoy {
    process: usize,
    buckets: SharedBuckets,
    clock: Clock,
    /// Those that take new requests.
    workers: Vec<usize>,
}

pub struct World<'a> {
    scenario: &'a Scenario,
    config: Rc<Config>,
    rng: Rng,
    now: u64,
    /// By time. At one time, timers come last, as in Envoy.
    agenda: BTreeMap<(u64, bool, u64), Happening>,
    /// Numbers happenings, streams and processes.
    counter: u64,
    envoys: Vec<Envoy>,
    workers: Vec<Worker>,
    calls: Vec<OpenCall>,
    network: Network,
    redis_clock: Clock,
    pub server: Server,
    pub checker: Checker<'a>,
    pub sabotage: Sabotage,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, rng: Rng) -> Self {
        let config = Rc::new(Config::from_tree(&scenario.document()).unwrap());
        let op_timeout = config.redis.as_ref().map_or(0, |redis| redis.transport_timeout().0);
        let mut world = Self {
            scenario,
            config,
            rng,
            now: 0,
            agenda: BTreeMap::new(),
            counter: 0,
            envoys: (0..scenario.envoys).map(|_| Envoy::default()).collect(),
            workers: Vec::new(),
            calls: Vec::new(),
            network: Network::new(scenario, op_timeout),
            redis_clock: Clock::default(),
            server: Server::new(scenario.nodes()),
            checker: Checker::new(scenario),
            sabotage: |_| {},
        };
        (0..scenario.envoys).for_each(|envoy| world.start_envoy(envoy));
        scenario.faults.iter().for_each(|(time, it)| world.plan(*time, Happening::Fault(*it)));
        for (time, request) in &scenario.requests {
            world.plan(*time, Happening::Arrive(*request, None));
        }
        world
    }

    pub fn play(&mut self) -> Checked {
        while let Some(((time, ..), happening)) = self.agenda.pop_first() {
            self.now = time;
            require(time < END, "everything goes idle", || "the agenda never ends".to_owned())?;
            match happening {
                Happening::Arrive(request, retry_of) => self.arrive(request, retry_of)?,
                Happening::Fault(fault) => self.inflict(fault)?,
                Happening::Run { call, index, node, words } => {
                    let (mut entries, now) = (Entries::default(), self.redis_clock.read(time));
                    let reply = self.server.execute(node, &words, now, &mut entries);
                    self.calls[call].replies[index].get_or_insert(reply);
                    self.checker.books.on_script(self.calls[call].process, node, entries, time)?;
                }
                Happening::At(worker, task) => self.perform(worker, task)?,
            }
        }
        self.now = END;
        for index in 0..self.workers.len() {
            let (worker, now) = (&self.workers[index], self.time_of(index));
            let Some((exchange, wait)) = worker.longest_wait(END) else {
                let is_degraded = worker.is_degraded && worker.engine.is_some();
                let effects = self.workers[index].engine.as_mut().map(|it| it.retire(now));
                let has_retired =
                    effects.is_none_or(|it| matches!(it.last(), Some(Effect::Retired)));
                require(has_retired && !is_degraded, "everything goes idle", String::new)?;
                continue;
            };
            self.checker.on_wait(exchange, wait)?;
        }
        self.checker.close()
    }

    fn number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn plan(&mut self, time: u64, happening: Happening) {
        let (is_timer, number) =
            (matches!(happening, Happening::At(_, Task::Timer(_))), self.number());
        self.agenda.insert((time, is_timer, number), happening);
    }

    fn time_of(&self, worker: usize) -> Now {
        let wall = self.envoys[self.workers[worker].envoy].clock.read(self.now);
        Now { steady: Instant(self.now), wall: Timestamp(wall) }
    }

    fn store_time(&self, envoy: usize) -> u64 {
        let is_local = self.scenario.mode == Mode::Memory;
        self.now + if is_local { self.envoys[envoy].clock } else { self.redis_clock }.1
    }

    fn start_envoy(&mut self, envoy: usize) {
        self.envoys[envoy] = Envoy { process: self.number() as usize, ..Envoy::default() };
        self.start_workers(envoy);
    }

    fn start_workers(&mut self, envoy: usize) {
        self.envoys[envoy].workers.clear();
        for _ in 0..self.scenario.workers {
            let Envoy { process, buckets, workers, .. } = &mut self.envoys[envoy];
            let (buckets, conflicts) = (buckets.clone(), self.scenario.conflicts);
            let data = Contended { buckets, conflicts, rng: self.rng.fork().into() };
            let counters = Box::new(SharedBuckets::counters(data));
            let engine = Engine::new(self.config.clone(), counters, self.scenario.caps, 0);
            workers.push(self.workers.len());
            let worker = self.workers.push_mut(Worker::default());
            (worker.engine, worker.envoy, worker.process) = (Some(engine), envoy, *process);
        }
    }

    fn inflict(&mut self, fault: Fault) -> Checked {
        match fault {
            Fault::Busy { envoy, worker, turn, lasts } => {
                self.workers[self.envoys[envoy].workers[worker]].make_busy(turn, lasts, self.now)
            }
            Fault::Reload { envoy } => {
                for worker in self.envoys[envoy].workers.clone() {
                    let now = self.time_of(worker);
                    let effects = self.workers[worker].engine.as_mut().unwrap().retire(now);
                    self.apply(worker, effects)?;
                }
                self.start_workers(envoy);
            }
            Fault::Kill { envoy } => {
                self.checker.books.dead.insert(self.envoys[envoy].process);
                self.workers.iter_mut().filter(|it| it.envoy == envoy).for_each(kill);
                self.start_envoy(envoy);
            }
            Fault::EnvoyClock { envoy, step } => self.envoys[envoy].clock.step(step),
            Fault::RedisClock { step } => {
                self.redis_clock.step(step);
                self.checker.has_redis_clock_gone_back |= step < 0;
            }
            Fault::ScriptFlush { node } => self.server.nodes[node].has_script = false,
            Fault::Trouble { node, kind, lasts } => {
                self.network.troubles[node] = Some((kind, self.now + lasts));
                self.checker.troubled.insert(node);
            }
            Fault::Failover { node, is_in_step } => {
                self.server.fail_over(node, is_in_step);
                self.network.troubles[node] = None;
                self.checker.books.on_failover(node, is_in_step);
                self.checker.troubled.insert(node);
            }
            Fault::Damage { rule, user } => {
                self.server.damage(self.scenario.rules[rule].key(user));
                self.checker.damaged.insert(self.scenario.rules[rule].key(user));
            }
        }
        Ok(())
    }

    fn arrive(&mut self, request: Request, retry_of: Option<usize>) -> Checked {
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
            arrived,
            arrived_by_store,
            retry_of,
            outcome,
            passed,
            status,
        };
        self.checker.exchanges.push(exchange);
        self.open_stream(worker, self.checker.exchanges.len() - 1)
    }

    fn open_stream(&mut self, worker: usize, exchange: usize) -> Checked {
        let Request { user, cost, hangs_up_after, .. } = self.checker.exchanges[exchange].request;
        let mut request =
            request(&[("user", &[b'u', b'0' + user]), ("cost", cost.to_string().as_bytes())]);
        request.peer = Some(format!("192.0.2.{}", user / 2).into());
        let (stream, now) = (StreamId(self.number() as u32), self.time_of(worker));
        if let Some(patience) = hangs_up_after {
            self.plan(self.now + patience, Happening::At(worker, Task::End(stream)));
        }
        let host = &mut self.workers[worker];
        host.streams.insert(stream.0, exchange);
        match host.engine.as_mut().unwrap().on_request(stream, &request, || now) {
            Flow::Pause => host.pause(stream, request, self.now),
            Flow::Continue => self.let_through(worker, stream)?,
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
        let Worker { engine, is_waking, .. } = &mut self.workers[worker];
        if engine.as_ref().is_some_and(Engine::has_work) && !std::mem::replace(is_waking, true) {
            self.plan(self.now, Happening::At(worker, Task::Wake));
        }
    }

    fn perform(&mut self, worker: usize, task: Task) -> Checked {
        let (time, host) = (self.time_of(worker), &mut self.workers[worker]);
        let (turn, next_turn) = (host.next_turn(self.now), host.next_turn(self.now + 1));
        let is_busy = host.is_busy(self.now);
        let Some(engine) = &mut host.engine else { return Ok(()) };
        match task {
            task if turn > self.now => return Ok(self.plan(turn, Happening::At(worker, task))),
            Task::Reply { call, turns: turns @ 1.. } if is_busy => {
                let task = Task::Reply { call, turns: turns - 1 };
                return Ok(self.plan(next_turn, Happening::At(worker, task)));
            }
            Task::Reply { call, .. } => {
                let OpenCall { id, sent, ref replies, .. } = self.calls[call];
                // Envoy's own timer does not know that the worker was busy.
                let body = match self.now > sent + self.network.op_timeout {
                    true => "-upstream failure\r\n".repeat(replies.len()).into(),
                    false => replies.iter().flatten().flatten().copied().collect(),
                };
                host.replies += 1;
                engine.handle(Event::Reply(id, Ok(body)));
            }
            Task::Timer(due) if host.timer.take_if(|timer| *timer == due).is_none() => {
                return Ok(());
            }
            Task::Timer(_) => engine.handle(Event::Timer),
            Task::Wake => host.is_waking = false,
            Task::Respond(stream) => return self.respond(worker, stream),
            Task::End(stream) => return Ok(self.end(worker, stream)),
        }
        let effects = engine.run(&host.paused, time);
        self.apply(worker, effects)?;
        let Worker { engine, paused, .. } = &self.workers[worker];
        if let Some(engine) = engine.as_ref().filter(|engine| !engine.has_work()) {
            self.checker.on_run(paused.0.len(), engine.held())?;
        }
        let wait = self.workers[worker].longest_wait(self.now);
        wait.map_or(Ok(()), |(exchange, wait)| self.checker.on_wait(exchange, wait))
    }

    fn respond(&mut self, worker: usize, stream: StreamId) -> Checked {
        let Worker { engine: Some(engine), streams, envoy, .. } = &mut self.workers[worker] else {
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
            engine.handle(Event::Interrupted(stream));
            engine.handle(Event::Redirect(stream));
            return self.open_stream(worker, index);
        }
        exchange.status = Some(exchange.request.status);
        if engine.wants_status(stream) {
            engine.handle(Event::Status(stream, exchange.request.status));
        }
        Ok(self.end(worker, stream))
    }

    fn end(&mut self, worker: usize, stream: StreamId) {
        let Worker { engine, streams, paused, .. } = &mut self.workers[worker];
        paused.0.remove(&stream.0);
        if let (Some(engine), Some(_)) = (engine, streams.remove(&stream.0)) {
            engine.handle(Event::End(stream));
            self.wake_if_needed(worker);
        }
    }

    fn apply(&mut self, worker: usize, mut effects: Vec<Effect>) -> Checked {
        (self.sabotage)(&mut effects);
        let process = self.workers[worker].process;
        if effects.iter().any(|it| matches!(it, Effect::CountFailure(Cause::Overload))) {
            self.checker.overloaded.insert(process);
        }
        for effect in effects {
            let host = &mut self.workers[worker];
            if let Effect::Resume(stream) | Effect::Reply(stream, _) = effect {
                let was_paused = host.paused.0.remove(&stream.0).is_some();
                require(was_paused, "one answer for each request", || format!("{stream:?}"))?;
            }
            match effect {
                Effect::Annotate(stream, _, outcome) => {
                    let exchange = &mut self.checker.exchanges[host.streams[&stream.0]];
                    exchange.outcome.get_or_insert(outcome.label());
                }
                Effect::Resume(stream) => self.let_through(worker, stream)?,
                Effect::Reply(stream, reply) => {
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
                    passed.map_or_else(|| self.checker.on_answer(index), |_| Ok(()))?;
                }
                Effect::Call(call) => self.send(worker, &call),
                Effect::SetTimer(delay) => {
                    let due = *host.timer.insert(self.now + delay.0);
                    self.plan(due, Happening::At(worker, Task::Timer(due)));
                }
                Effect::StopTimer => host.timer = None,
                Effect::Count(Incident::UnsettledCharge, count) => {
                    *self.checker.books.reported.entry(process).or_default() += count;
                }
                Effect::SetDegraded(is_degraded) => host.is_degraded = is_degraded,
                Effect::Retired => host.engine = None,
                _ => {}
            }
        }
        self.wake_if_needed(worker);
        Ok(())
    }

    fn send(&mut self, worker: usize, sent: &Call) {
        let (call, mut replies, mut returns_at) = (self.calls.len(), Vec::new(), self.now);
        for (index, words) in commands(&sent.body).into_iter().enumerate() {
            let node = node_of(key_of(&words), self.scenario.nodes());
            let fate = self.network.send(worker, node, &mut self.rng, self.now);
            replies.push(fate.error.map(|error| format!("-{error}\r\n").into()));
            returns_at = returns_at.max(fate.returns_at);
            if let Some(time) = fate.runs_at {
                self.plan(time, Happening::Run { call, index, node, words });
            }
        }
        let process = self.workers[worker].process;
        self.calls.push(OpenCall { id: sent.id, process, sent: self.now, replies });
        let turns = self.rng.u8(..=REPLY_TURNS);
        self.plan(returns_at, Happening::At(worker, Task::Reply { call, turns }));
    }
}

fn kill(worker: &mut Worker) {
    invariant::excused(|| worker.engine = None);
    worker.paused.0.clear();
}

/// After a violation, the engines still have grants.
impl Drop for World<'_> {
    fn drop(&mut self) {
        self.workers.iter_mut().for_each(kill);
    }
}
