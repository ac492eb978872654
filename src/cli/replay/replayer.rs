//! A host for the engine whose requests and clock come from a log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::line::Logged;
use super::report::{Report, RuleTally, Unreadable};
use super::timeline::Timeline;
use super::top_clients::TopClients;
use crate::config::{AttributeId, Config, Origin, Rule, RuleId};
use crate::engine::{Caps, Effect, Engine, Event, Flow, PausedRequests};
use crate::id::StreamId;
use crate::reply::GrpcStatus;
use crate::request::{Attributes, Request};
use crate::store::memory::Table;
use crate::time::{Instant, Millis, Now, Timestamp};
use crate::verdict::{Decision, Verdict};

pub struct Replayer {
    config: Rc<Config>,
    engine: Engine,
    now: Timestamp,
    /// When the engine's timer fires.
    timer: Option<Timestamp>,
    last_stream: StreamId,
    /// The requests that the engine holds, with the status that each got and how long it lasted.
    paused: HashMap<StreamId, (Option<u16>, Millis)>,
    /// The streams that are open, by when they end.
    open: BTreeSet<(Timestamp, u32)>,
    /// Only a limit in flight makes it matter how long a stream lasts.
    needs_durations: bool,
    has_seen_duration: bool,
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
    let read = matched.chain(config.except.attributes()).chain(rule.attributes());
    // The status is no field of the request.
    read.filter(|id| {
        config.attributes.get(*id).is_some_and(|it| !matches!(it.origin, Origin::Status))
    })
    .collect()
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
        let needs_durations = config.rules().any(|(_, rule)| rule.is_in_flight());
        Self {
            engine: Engine::new(config.clone(), Box::new(Table::default()), caps, 0),
            now: Timestamp::EPOCH,
            timer: None,
            last_stream: StreamId(0),
            paused: HashMap::new(),
            open: BTreeSet::new(),
            needs_durations,
            has_seen_duration: false,
            unseen: config.rules().flat_map(|(_, rule)| needs(&config, rule)).collect(),
            rules: config.rules().map(tally).collect(),
            top_clients: TopClients::default(),
            timeline: Timeline::default(),
            late_lines: 0,
            config,
        }
    }

    pub fn run(&mut self, mut logged: Logged) {
        self.late_lines += u64::from(logged.time < self.now);
        self.pass_time(logged.time);
        self.now = self.now.max(logged.time);
        if !self.unseen.is_empty() {
            let attributes = Attributes::new(&self.config, &logged.request);
            self.unseen.retain(|id| attributes.value(*id).is_none());
        }

        // A log has no response to estimate from, so a usage that it does not give is absent.
        for (id, attribute) in self.config.attributes.iter() {
            if matches!(attribute.origin, Origin::Response(_)) {
                logged.request.add_value(id, Vec::new());
            }
        }

        let (stream, now) = (StreamId(self.last_stream.0.wrapping_add(1)), self.now());
        self.last_stream = stream;
        self.has_seen_duration |= logged.duration.is_some();
        let duration = logged.duration.filter(|_| self.needs_durations).unwrap_or_default();
        self.paused.insert(stream, (logged.status, duration));
        if self.engine.on_request(stream, &logged.request, || now) != Flow::Pause {
            self.respond(stream);
        }
        let is_refused = self.run_engine(&(stream, &logged.request as &dyn Request));
        self.timeline.add(self.now, !is_refused);
    }

    fn now(&self) -> Now {
        Now { steady: Instant(self.now.0), wall: self.now }
    }

    /// Ends the streams, and fires the timers, that are due by then.
    fn pass_time(&mut self, until: Timestamp) {
        loop {
            let ending = self.open.first().copied();
            let next = ending.map(|(time, _)| time).into_iter().chain(self.timer).min();
            let Some(time) = next.filter(|time| *time <= until) else { return };
            self.now = time;
            match ending.filter(|(end, _)| *end == time) {
                Some(ending @ (_, stream)) => {
                    self.open.remove(&ending);
                    self.engine.handle(Event::End(StreamId(stream)));
                }
                None => {
                    self.timer = None;
                    self.engine.handle(Event::Timer);
                }
            }
            self.run_engine(&NoRequests);
        }
    }

    /// Returns whether the engine turned a request away.
    fn run_engine(&mut self, requests: &dyn PausedRequests) -> bool {
        let mut has_refused = false;
        while self.engine.has_work() {
            for effect in self.engine.run(requests, self.now()) {
                match effect {
                    Effect::Resume(stream) => self.respond(stream),
                    Effect::Reply(stream, reply) => {
                        has_refused |= reply.grpc_status != GrpcStatus::Ok;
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
        has_refused
    }

    /// The status comes at once, however long the stream then stays open.
    fn respond(&mut self, stream: StreamId) {
        let (status, duration) = self.paused.remove(&stream).unwrap_or_default();
        status.into_iter().for_each(|status| self.engine.handle(Event::Status(stream, status)));
        match duration {
            Millis::ZERO => self.engine.handle(Event::End(stream)),
            _ => _ = self.open.insert((self.now + duration, stream.0)),
        }
    }

    fn count(&mut self, verdict: &Verdict) {
        if let Decision::Reject(rejection) = verdict.decision {
            self.rules.entry(rejection.rule()).or_default().rejected += 1;
        }
        verdict.new_bans().for_each(|rule| self.rules.entry(rule).or_default().bans += 1);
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
        self.pass_time(Timestamp(u64::MAX));
        for ((_, rule), tally) in self.config.rules().zip(self.rules.values_mut()) {
            let lacking =
                needs(&self.config, rule).into_iter().filter(|id| self.unseen.contains(id));
            tally.lacks = lacking.map(|id| self.config.attributes.name(id).to_owned()).collect();
            tally.lacks.extend(
                (rule.is_in_flight() && !self.has_seen_duration).then(|| "duration".into()),
            );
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
