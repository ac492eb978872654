//! Plays a scenario out, one happening at a time.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use super::checker::Checker;
use super::network::Network;
use super::observed::{Checked, Entries, require};
use super::request::Request;
use super::scenario::{Fault, Mode, Scenario};
use super::script_input::Words;
use super::server::Server;
use super::worker::{Contended, Worker};
use crate::budget::Budget;
use crate::config::Config;
use crate::engine::{Effect, Engine};
use crate::id::{CallId, StreamId};
use crate::invariant;
use crate::testing::{START, SharedBuckets};
use crate::time::{Instant, Now, Timestamp};

/// By then every fault is long over, and every retry has been made.
const END: u64 = 200_000;
/// How long after the last request and the last fault everything must be settled.
const CALM: u64 = 6000;

/// Changes a run's effects on their way to the host, to show that the checker notices.
pub type Sabotage = fn(&mut Vec<Effect>);

pub enum Happening {
    Arrive(Request, Option<usize>),
    Fault(Fault),
    Run {
        call: usize,
        index: usize,
        node: usize,
    },
    /// These wait for the worker's next turn.
    At(usize, Task),
}

pub enum Task {
    Wake,
    Timer(u64),
    Reply { call: usize, turns: u8 },
    Upload(StreamId),
    Respond(StreamId),
    End(StreamId),
}

pub struct OpenCall {
    pub id: CallId,
    pub process: usize,
    pub sent: u64,
    pub commands: Vec<Words>,
    pub replies: Vec<Option<Vec<u8>>>,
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
pub struct Envoy {
    pub process: usize,
    buckets: SharedBuckets,
    clock: Clock,
    /// Those that take new requests.
    pub workers: Vec<usize>,
}

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub configs: [Rc<Config>; 2],
    pub rng: Rng,
    pub now: u64,
    /// Until when requests, their answers and faults are planned.
    pub busy_until: u64,
    /// By time. At one time, timers come last, as in Envoy.
    agenda: BTreeMap<(u64, bool, u64), Happening>,
    /// Numbers happenings, streams and processes.
    counter: u64,
    pub envoys: Vec<Envoy>,
    pub workers: Vec<Worker>,
    pub calls: Vec<OpenCall>,
    pub network: Network,
    redis_clock: Clock,
    pub server: Server,
    pub checker: Checker<'a>,
    pub sabotage: Sabotage,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, rng: Rng) -> Self {
        let configs = [0, 1].map(|it| Rc::new(Config::from_tree(&scenario.document(it)).unwrap()));
        let op_timeout = configs[0].redis.as_ref().map_or(0, |redis| redis.transport_timeout().0);
        let mut world = Self {
            scenario,
            configs,
            rng,
            now: 0,
            busy_until: 0,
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
        let now = self.redis_time();
        for rule in self.checker.scenario.editions[0].iter().filter(|it| it.granted > 0) {
            let keys = std::collections::BTreeSet::from_iter((0..5).map(|user| rule.key(user)));
            keys.iter().for_each(|key| self.server.grant(rule, key, now));
        }
        while let Some(((time, ..), happening)) = self.agenda.pop_first() {
            // Heartbeats never end.
            let is_open = |it: &Worker| it.engine.is_some() && !it.streams.is_empty();
            if time > self.busy_until + CALM && !self.workers.iter().any(is_open) {
                break;
            }
            self.now = time;
            require(time < END, "everything goes idle", || "the agenda never ends".to_owned())?;
            match happening {
                Happening::Arrive(request, retry_of) => self.arrive(request, retry_of)?,
                Happening::Fault(fault) => self.inflict(fault)?,
                Happening::Run { call, index, node } => {
                    let (mut entries, now) = (Entries::default(), self.redis_time());
                    let words = &self.calls[call].commands[index];
                    let reply = self.server.execute(node, words, now, &mut entries);
                    self.calls[call].replies[index].get_or_insert(reply);
                    self.checker.on_script(self.calls[call].process, node, entries, time)?;
                }
                Happening::At(worker, task) => self.perform(worker, task)?,
            }
        }
        self.now = self.now.max(self.busy_until + CALM);
        for index in 0..self.workers.len() {
            let (worker, now) = (&self.workers[index], self.time_of(index));
            let Some((exchange, wait)) = worker.longest_wait(self.now + END) else {
                let is_degraded = worker.is_degraded && worker.engine.is_some();
                let is_dead = self.checker.books.dead.contains(&worker.process);
                require(worker.slots == 0 || is_dead, "everything goes idle", || "a gauge".into())?;
                let effects = self.workers[index].engine.as_mut().map(|it| it.retire(now));
                let has_retired =
                    effects.is_none_or(|it| matches!(it.last(), Some(Effect::Retired)));
                require(has_retired && !is_degraded, "everything goes idle", String::new)?;
                continue;
            };
            self.checker.on_wait(exchange, wait)?;
        }
        self.checker.span = self.now + self.redis_clock.1;
        let now = self.redis_time();
        self.checker.close(&mut |rule, user| self.server.used(rule, user, now))
    }

    pub fn number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn plan(&mut self, time: u64, happening: Happening) {
        let (is_timer, number) =
            (matches!(happening, Happening::At(_, Task::Timer(_))), self.number());
        if let Happening::Arrive(..)
        | Happening::Fault(_)
        | Happening::At(_, Task::Upload(_) | Task::Respond(_) | Task::End(_)) = happening
        {
            self.busy_until = self.busy_until.max(time);
        }
        self.agenda.insert((time, is_timer, number), happening);
    }

    pub fn time_of(&self, worker: usize) -> Now {
        let wall = self.envoys[self.workers[worker].envoy].clock.read(self.now);
        Now { steady: Instant(self.now), wall: Timestamp(wall) }
    }

    pub fn redis_time(&self) -> u64 {
        self.redis_clock.read(self.now)
    }

    pub fn store_time(&self, envoy: usize) -> u64 {
        let is_local = self.scenario.mode == Mode::Memory;
        self.now + if is_local { self.envoys[envoy].clock } else { self.redis_clock }.1
    }

    fn start_envoy(&mut self, envoy: usize) {
        self.envoys[envoy] = Envoy { process: self.number() as usize, ..Envoy::default() };
        self.start_workers(envoy, 0);
    }

    fn start_workers(&mut self, envoy: usize, edition: usize) {
        self.envoys[envoy].workers.clear();
        for _ in 0..self.scenario.workers {
            let Envoy { process, buckets, workers, .. } = &mut self.envoys[envoy];
            let (buckets, conflicts) = (buckets.clone(), self.scenario.conflicts);
            let data = Contended { buckets, conflicts, rng: self.rng.fork().into() };
            let counters = Box::new(SharedBuckets::counters_of(data, envoy as u8));
            let engine = Engine::new(
                self.configs[edition].clone(),
                counters,
                self.scenario.caps,
                Budget::default(),
                0,
            );
            workers.push(self.workers.len());
            let worker = self.workers.push_mut(Worker::default());
            (worker.engine, worker.envoy, worker.process) = (Some(engine), envoy, *process);
            worker.edition = edition;
        }
    }

    fn inflict(&mut self, fault: Fault) -> Checked {
        self.checker.has_lost_time |= matches!(
            fault,
            Fault::Busy { turn: 8.., .. } | Fault::EnvoyClock { .. } | Fault::RedisClock { .. }
        );
        if let Fault::Busy { lasts, .. } | Fault::Trouble { lasts, .. } = fault {
            self.busy_until = self.busy_until.max(self.now + lasts);
        }
        match fault {
            Fault::Busy { envoy, worker, turn, lasts } => {
                self.workers[self.envoys[envoy].workers[worker]].make_busy(turn, lasts, self.now)
            }
            Fault::Save { envoy, edition } => {
                for worker in self.envoys[envoy].workers.clone() {
                    let now = self.time_of(worker);
                    let effects = self.workers[worker].engine.as_mut().unwrap().retire(now);
                    self.apply(worker, effects)?;
                }
                self.start_workers(envoy, edition);
            }
            Fault::Kill { envoy } => {
                self.checker.books.dead.insert(self.envoys[envoy].process);
                self.workers.iter_mut().filter(|it| it.envoy == envoy).for_each(kill);
                self.start_envoy(envoy);
            }
            Fault::EnvoyClock { envoy, step } => self.envoys[envoy].clock.step(step),
            Fault::RedisClock { step } => {
                self.redis_clock.step(step);
                self.checker.leases.clock_steps.push((self.now, step));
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
                self.server.damage(self.scenario.editions[0][rule].key(user));
                self.checker.damaged.insert(self.scenario.editions[0][rule].key(user));
            }
        }
        Ok(())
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
