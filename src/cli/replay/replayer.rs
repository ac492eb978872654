//! A host for the engine whose requests and clock come from a log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::line::Logged;
use super::report::{Report, RuleTally, Unreadable};
use super::timeline::Timeline;
use super::top_clients::TopClients;
use crate::config::{AttributeId, Config, Rule, RuleId};
use crate::engine::{Caps, Effect, Engine, Event, Flow, PausedRequests};
use crate::id::StreamId;
use crate::request::{Attributes, Request};
use crate::store::memory::Table;
use crate::time::{Instant, Now, Timestamp};
use crate::verdict::{Decision, Verdict};

pub struct Replayer {
    config: Rc<Config>,
    engine: Engine,
    now: Timestamp,
    /// When the engine's timer fires.
    timer: Option<Timestamp>,
    last_stream: StreamId,
    /// The requests that the engine holds, with the statuses that they got from the upstream.
    paused: HashMap<StreamId, Option<u16>>,
    /// The attributes that rules read, and that no line has had so far.
    unseen: BTreeSet<AttributeId>,
    rules: BTreeMap<RuleId, RuleTally>,
    top_clients: TopClients,
    timeline: Timeline,
    late_lines: u64,
}

fn needs(config: &Config, rule: &Rule) -> BTreeSet<AttributeId> {
    let policy = config.policy(rule.policy).into_iter();
    let matched =
        policy.flat_map(|policy| [&policy.matches, &policy.except]).flat_map(|it| it.attributes());
    matched.chain(config.except.attributes()).chain(rule.attributes()).collect()
}

/// A request that outlasts its own line has been admitted, and is not read again.
struct NoRequests;

impl PausedRequests for NoRequests {
    fn get(&self, _: StreamId) -> Option<&dyn Request> {
        None
    }
}

impl Replayer {
    /// `config` must have no Redis.
    pub fn new(config: Rc<Config>) -> Self {
        // A log can be a whole fleet's, so one worker's cap on delayed requests does not apply. A
        // remembered refusal would hide that a second rule has filled up since.
        let caps = Caps { delayed: usize::MAX, refusals: 0, ..Caps::default() };
        let tally = |(id, rule): (_, &Rule)| {
            let (rule, shadow) = (rule.name.clone(), config.is_shadow(id));
            (id, RuleTally { rule, shadow, ..RuleTally::default() })
        };
        Self {
            engine: Engine::new(config.clone(), Box::new(Table::default()), caps, 0),
            now: Timestamp::EPOCH,
            timer: None,
            last_stream: StreamId(0),
            paused: HashMap::new(),
            unseen: config.rules().flat_map(|(_, rule)| needs(&config, rule)).collect(),
            rules: config.rules().map(tally).collect(),
            top_clients: TopClients::default(),
            timeline: Timeline::default(),
            late_lines: 0,
            config,
        }
    }

    pub fn run(&mut self, logged: &Logged) {
        self.late_lines += u64::from(logged.time < self.now);
        self.fire_timers(logged.time);
        self.now = self.now.max(logged.time);
        if !self.unseen.is_empty() {
            let attributes = Attributes::new(&self.config, &logged.request);
            self.unseen.retain(|id| attributes.value(*id).is_none());
        }

        let (stream, now) = (StreamId(self.last_stream.0.wrapping_add(1)), self.now());
        self.last_stream = stream;
        self.paused.insert(stream, logged.status);
        if self.engine.on_request(stream, &logged.request, || now) == Flow::Continue {
            self.respond(stream);
        }
        let is_answered = self.run_engine(&(stream, &logged.request as &dyn Request));
        self.timeline.add(self.now, !is_answered);
    }

    fn now(&self) -> Now {
        Now { steady: Instant(self.now.0), wall: self.now }
    }

    fn fire_timers(&mut self, until: Timestamp) {
        while let Some(time) = self.timer.take_if(|time| *time <= until) {
            self.now = time;
            self.engine.handle(Event::Timer);
            self.run_engine(&NoRequests);
        }
    }

    /// Returns whether the engine answered a request in place of the upstream.
    fn run_engine(&mut self, requests: &dyn PausedRequests) -> bool {
        let mut has_answered = false;
        while self.engine.has_work() {
            for effect in self.engine.run(requests, self.now()) {
                match effect {
                    Effect::Resume(stream) => self.respond(stream),
                    Effect::Reply(stream, _) => {
                        has_answered = true;
                        self.paused.remove(&stream);
                        self.engine.handle(Event::End(stream));
                    }
                    Effect::SetTimer(delay) => self.timer = Some(self.now + delay),
                    Effect::CountVerdict(verdict) => self.count(&verdict),
                    Effect::Log(log::Level::Error, line) => eprintln!("error: {line}"),
                    _ => {}
                }
            }
        }
        has_answered
    }

    /// The upstream takes no time.
    fn respond(&mut self, stream: StreamId) {
        if let Some(Some(status)) = self.paused.remove(&stream) {
            self.engine.handle(Event::Status(stream, status));
        }
        self.engine.handle(Event::End(stream));
    }

    fn count(&mut self, verdict: &Verdict) {
        if let Decision::Reject(rejection) = verdict.decision {
            self.rules.entry(rejection.rule()).or_default().rejected += 1;
        }
        for (check, result) in verdict.each() {
            let tally = self.rules.entry(check.rule).or_default();
            tally.requests += 1;
            if result.refuses() {
                tally.refused += 1;
                self.top_clients.add(check.rule, check.key.tag());
            }
        }
    }

    pub fn into_report(mut self, unreadable: Unreadable) -> Report {
        self.fire_timers(Timestamp(u64::MAX));
        for ((_, rule), tally) in self.config.rules().zip(self.rules.values_mut()) {
            let lacking =
                needs(&self.config, rule).into_iter().filter(|id| self.unseen.contains(id));
            tally.lacks = lacking.map(|id| self.config.attributes.name(id).to_owned()).collect();
        }
        let timeline = self.timeline.into_rows();
        Report {
            requests: timeline.iter().map(|row| row.admitted + row.refused).sum(),
            refused: timeline.iter().map(|row| row.refused).sum(),
            rules: self.rules.into_values().collect(),
            clients: self.top_clients.into_rows(&self.config),
            timeline,
            late_lines: self.late_lines,
            unreadable,
        }
    }
}
