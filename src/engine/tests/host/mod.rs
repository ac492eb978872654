//! A host that a test moves step by step. Its calls go to real Redis, when the test says so.

mod calls;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use super::alone::Alone;
use crate::budget::Budget;
use crate::config::Config;
use crate::engine::stream::Phase;
use crate::engine::{
    Arrival, BodyInterest, Caps, Effect, End, Engine, Flow, PausedRequests, RequestBody,
};
use crate::host::caps;
use crate::host::timer::Timer;
use crate::id::StreamId;
use crate::policy::Evaluator;
use crate::reply::{LocalReply, rate_limit_headers};
use crate::request::{Attributes, GivenRequest, Request};
use crate::store::memory::Counters;
use crate::store::redis::{Call, Script};
use crate::store::{Intent, Priority};
use crate::telemetry::{Incident, Metric, rule_outcomes};
use crate::testing::{Redis, START, SharedBuckets, arrival, config, request, response};
use crate::time::{Instant, Millis, Now, Timestamp};

pub const ONE_EACH: &str = "{ segment: [user], limit: 1, period: 1h }";
/// What `answer` gives for a request that was let through.
pub const PASSED: Option<u16> = Some(200);
pub const PAUSED: Option<u16> = None;

/// With a timeout of 100 ms. In `ring` mode each hash tag is a group, though one Redis has them all.
pub fn document(settings: &str, rules: &str) -> String {
    format!(
        "redis: {{ timeout: 100ms, {settings} }}
attributes: {{ user: {{ header: u }} }}
policies:\n  - {{ id: p, rules: [{rules}] }}\n"
    )
}

/// Only while they are paused, as in Envoy.
#[derive(Default)]
struct Paused(HashMap<StreamId, GivenRequest>);

impl PausedRequests for Paused {
    fn get(&self, stream: StreamId) -> Option<&dyn Request> {
        Some(self.0.get(&stream)?)
    }
}

pub struct Host {
    /// The streams whose responses wait.
    pub held: std::collections::HashSet<StreamId>,
    pub redis: Redis,
    config: Rc<Config>,
    engine: Engine,
    buckets: SharedBuckets,
    now: Now,
    /// When the timer fires, and what is known of it.
    pub timer: Option<Instant>,
    setting: Timer,
    streams: u32,
    paused: Paused,
    answers: HashMap<StreamId, u16>,
    pub last_reply: Option<Rc<LocalReply>>,
    /// Calls that were made, and that the test has yet to answer.
    pub calls: VecDeque<Call>,
    /// How often each outcome, cause of failure and incident was counted.
    counts: BTreeMap<String, usize>,
    pub log: String,
    pub is_degraded: bool,
    /// The gauges of slots in flight, together.
    pub slots: i64,
    /// The counters of settled cost, together.
    pub settled_cost: u64,
    pub is_retired: bool,
    /// The size of each request's body, for the end of its stream.
    pub uploaded: u64,
    pub most_answers_in_a_run: usize,
}

impl Host {
    pub fn new(document: &str) -> Self {
        Self::with_caps(document, caps())
    }

    pub fn with_caps(document: &str, caps: Caps) -> Self {
        Self::with_limits(document, caps, Budget::default())
    }

    pub fn with_limits(document: &str, caps: Caps, budget: Budget) -> Self {
        let (config, redis, buckets) = (config(document), Redis::start(), SharedBuckets::default());
        ::redis::cmd("SCRIPT")
            .arg("LOAD")
            .arg(Script::default().source)
            .exec(&mut redis.connect())
            .unwrap();
        Self {
            held: Default::default(),
            engine: Engine::new(config.clone(), Alone::boxed(&buckets), caps, budget, 0),
            config,
            redis,
            buckets,
            now: Now { steady: Instant(0), wall: Timestamp(START) + Millis::DAY * 200 },
            timer: None,
            setting: Timer::Stopped,
            streams: 0,
            paused: Paused::default(),
            answers: HashMap::new(),
            last_reply: None,
            calls: VecDeque::new(),
            counts: BTreeMap::new(),
            log: String::new(),
            is_degraded: false,
            slots: 0,
            settled_cost: 0,
            is_retired: false,
            uploaded: 0,
            most_answers_in_a_run: 0,
        }
    }

    /// A request arrives, and the turn of the event loop goes on.
    pub fn arrive(&mut self, user: &str) -> StreamId {
        self.arrive_with(request(&[("u", user.as_bytes())]))
    }

    /// A `GET` arrives in a turn of its own, and Redis answers all that it is asked.
    pub fn get(&mut self, path: &str, user: &str) -> StreamId {
        let headers = [(":method", "GET"), (":path", path), ("u", user)];
        let id = self.arrive_with(request(&headers.map(|(name, it)| (name, it.as_bytes()))));
        self.run();
        self.serve();
        id
    }

    /// The headers of a `POST` arrive in a turn of their own. Its body is still to come.
    pub fn post(&mut self, user: &str, body: RequestBody) -> StreamId {
        let id = self.open(request(&[("u", user.as_bytes())]), body, None);
        self.run();
        id
    }

    /// The same, from a client that says that it waits for `100 Continue`.
    pub fn post_expecting(&mut self, user: &str) -> StreamId {
        let request = request(&[("u", user.as_bytes()), ("expect", b"100-continue")]);
        let id = self.open(request, RequestBody::Follows, None);
        self.run();
        id
    }

    pub fn send_body(&mut self, id: StreamId, chunk: &[u8], is_last: bool) -> BodyInterest {
        let interest = self.engine.on_request_body(id, chunk, is_last);
        self.run();
        interest
    }

    /// All of a request's body comes, and Redis answers all that it is asked.
    pub fn upload(&mut self, id: StreamId, body: &str) {
        self.send_body(id, body.as_bytes(), true);
        self.serve();
    }

    pub fn wants_body(&mut self, id: StreamId) -> bool {
        self.send_body(id, &[], false) != BodyInterest::None
    }

    pub fn arrive_with(&mut self, request: GivenRequest) -> StreamId {
        self.open(request, RequestBody::Absent, None)
    }

    fn open(
        &mut self,
        request: GivenRequest,
        body: RequestBody,
        redirected_from: Option<StreamId>,
    ) -> StreamId {
        self.streams += 1;
        let id = StreamId(self.streams);
        let arrival = Arrival { body, redirected_from, ..arrival(id, &request) };
        match self.engine.on_request(arrival, || self.now) {
            Flow::Pass(_) => _ = self.answers.insert(id, 200),
            Flow::Pause => _ = self.paused.0.insert(id, request),
        }
        id
    }

    /// A request arrives in a turn of its own.
    pub fn request(&mut self, user: &str) -> StreamId {
        let id = self.arrive(user);
        self.run();
        id
    }

    /// A request arrives, and Redis answers all that it is asked.
    pub fn served(&mut self, user: &str) -> StreamId {
        let id = self.request(user);
        self.serve();
        id
    }

    pub fn answer(&self, id: StreamId) -> Option<u16> {
        self.answers.get(&id).copied()
    }

    /// The answer to a request that waits for no time to pass.
    pub fn status(&mut self, user: &str) -> u16 {
        let id = self.served(user);
        self.answer(id).unwrap()
    }

    pub fn phase(&self, id: StreamId) -> Option<Phase> {
        self.engine.streams.get(&id).map(|stream| stream.phase())
    }

    /// As a response without a status would get it now.
    pub fn header(&mut self, id: StreamId, wanted: &str) -> Option<u64> {
        let flow = self.engine.on_response(id, &response(None), &self.paused, || self.now);
        let mut found = None;
        rate_limit_headers(&self.config, &*flow.verdict?, None, &mut |name, value| {
            found = found.or(value.parse().ok().filter(|_| name == wanted));
        });
        found
    }

    /// Returns whether the engine wants the response's body.
    pub fn respond(&mut self, id: StreamId, status: u16) -> bool {
        let flow = self.engine.on_response(id, &response(Some(status)), &self.paused, || self.now);
        self.held.extend(flow.is_held.then_some(id));
        self.run();
        flow.wants_body
    }

    /// A whole response, with status 200 and this body.
    pub fn finish(&mut self, id: StreamId, body: &str) {
        assert!(self.respond(id, 200));
        self.engine.on_response_body(id, body.as_bytes());
        self.end(id);
    }

    /// The stream ends, and the turn of the event loop goes on. Returns whether its request may come back.
    pub fn end_in_turn(&mut self, id: StreamId) -> bool {
        self.paused.0.remove(&id);
        self.engine.on_end(id, End { uploaded: self.uploaded, ..End::default() })
    }

    pub fn end(&mut self, id: StreamId) {
        self.end_in_turn(id);
        self.run();
    }

    /// Envoy follows an internal redirect, after which the request is this user's.
    pub fn redirect(&mut self, id: StreamId, user: &str) -> StreamId {
        assert!(self.end_in_turn(id));
        self.come_back(id, user)
    }

    /// A request says that it continues that stream, and Redis answers all that it is asked.
    pub fn come_back(&mut self, earlier: StreamId, user: &str) -> StreamId {
        let id = self.open(request(&[("u", user.as_bytes())]), RequestBody::Absent, Some(earlier));
        self.run();
        self.serve();
        id
    }

    pub fn tick(&mut self) {
        self.setting = Timer::Fired;
        self.engine.on_timer();
        self.run();
    }

    /// Time passes, and the timer fires whenever it is due.
    pub fn pass(&mut self, millis: u64) {
        let until = self.now.steady + Millis(millis);
        while let Some(time) = self.timer.filter(|time| *time <= until) {
            self.stall(time.since(self.now.steady).0);
            self.tick();
            assert_ne!(self.timer, Some(time), "a timer that has fired is set again or stopped");
        }
        self.stall(until.since(self.now.steady).0);
    }

    /// Time passes while the worker does nothing.
    pub fn stall(&mut self, millis: u64) {
        self.now =
            Now { steady: self.now.steady + Millis(millis), wall: self.now.wall + Millis(millis) };
    }

    /// The wall clock reads this much more or less, and the steady one does not.
    pub fn shift_wall(&mut self, millis: i64) {
        self.now.wall = Timestamp(self.now.wall.0.strict_add_signed(millis));
    }

    /// The worker is so busy that each of these turns of its event loop takes this long.
    pub fn labour(&mut self, turns: usize, millis: u64) {
        for _ in 0..turns {
            self.stall(millis);
            self.tick();
        }
    }

    /// Another worker of the same Envoy takes this one's place.
    pub fn change_worker(&mut self) {
        (1..=self.streams).for_each(|id| _ = self.end_in_turn(StreamId(id)));
        self.run();
        self.serve();
        self.engine = Engine::new(
            self.config.clone(),
            Alone::boxed(&self.buckets),
            caps(),
            Budget::default(),
            0,
        );
        (self.timer, self.setting) = Default::default();
    }

    /// From now on it sends heartbeats, and so do this many other Envoys.
    pub fn join_fleet(&mut self, others: usize) {
        let counters = Box::new(SharedBuckets::counters(self.buckets.clone()));
        self.engine = Engine::new(self.config.clone(), counters, caps(), Budget::default(), 0);
        let now = self.redis.get::<Vec<u64>>("TIME")[0];
        // They stay alive for as long as can be.
        (0..others)
            .for_each(|id| self.redis.run(&format!("ZADD ratelimit:envoys {} {id}", now + 9)));
    }

    /// A request arrives, and Redis cannot be reached.
    pub fn request_in_outage(&mut self, user: &str) -> StreamId {
        let id = self.request(user);
        self.refuse_all("LOADING");
        id
    }

    pub fn status_in_outage(&mut self, user: &str) -> u16 {
        let id = self.request_in_outage(user);
        self.answer(id).unwrap()
    }

    pub fn retire(&mut self) {
        let effects = self.engine.retire(self.now);
        self.apply(effects);
    }

    pub fn run(&mut self) {
        while self.engine.has_work() || self.setting.is_too_late_for(self.engine.next_timer()) {
            let effects = self.engine.run(&self.paused, self.now);
            self.apply(effects);
        }
    }

    fn apply(&mut self, effects: Vec<Effect>) {
        let answered = self.answers.len();
        for effect in effects {
            let mut answer = |id, status| {
                assert!(self.paused.0.remove(&id).is_some(), "{id:?} is not paused");
                self.answers.insert(id, status);
            };
            match effect {
                Effect::Resume(id, _) => answer(id, 200),
                Effect::Reply(id, reply, _) => {
                    answer(id, reply.status);
                    self.last_reply = Some(reply);
                }
                Effect::Release(id) => assert!(self.held.remove(&id)),
                Effect::Call(call) => self.calls.push_back(call),
                Effect::Record(metric) => self.record(metric),
                Effect::Log(_, line) => self.log += &(line + "\n"),
                Effect::Retired => (self.is_retired, self.setting) = (true, Timer::Fired),
            }
        }
        if let Some(period) = self.setting.aim_at(self.engine.next_timer(), self.now.steady) {
            self.timer = (period > Millis::ZERO).then(|| self.now.steady + period);
        }
        self.most_answers_in_a_run = self.most_answers_in_a_run.max(self.answers.len() - answered);
    }

    fn record(&mut self, metric: Metric) {
        let mut count = |label: String| *self.counts.entry(label).or_default() += 1;
        match metric {
            Metric::Verdict(verdict) => {
                rule_outcomes(&verdict)
                    .for_each(|(rule, it)| count(it.label_for(rule, &self.config)));
                verdict.new_bans().for_each(|_| count("ban".to_owned()));
            }
            Metric::Failure(cause) => count(cause.label().to_owned()),
            Metric::Incident(Incident::BrokenInvariant, _) => panic!("an invariant is broken"),
            Metric::Incident(incident, times) => {
                (0..times).for_each(|_| count(format!("{incident:?}")))
            }
            Metric::Crossing(_, share) => count(format!("crossed {share}")),
            Metric::Cost(_, cost) => self.settled_cost += cost,
            Metric::Slots(_, change) => self.slots += change,
            Metric::Degraded(is_degraded) => self.is_degraded = is_degraded,
        }
    }

    pub fn count(&self, outcome_or_cause: &str) -> usize {
        self.counts.get(outcome_or_cause).copied().unwrap_or(0)
    }

    /// What Redis has counted in the sliding window whose key holds `part`.
    pub fn used(&self, part: &str) -> u64 {
        let keys: Vec<String> = self.redis.get(&format!("KEYS *{part}*"));
        assert!(keys.len() <= 1, "{keys:?}");
        keys.first().map_or(0, |key| self.redis.get::<Vec<u64>>(&format!("ZRANGE {key} -1 -1"))[0])
    }

    /// What the memory store has counted for a user, in the first rule.
    pub fn used_locally(&self, user: &str) -> u64 {
        let request = request(&[("u", user.as_bytes())]);
        let attributes = Attributes::new(&self.config, &request);
        let plan = Evaluator::new(self.config.clone()).plan(&attributes, &mut ());
        let mut counters = SharedBuckets::counters(self.buckets.clone());
        counters.decide(&[&plan.enforced.checks[0]], Intent::Read, Priority::Normal, self.now.wall)
            [0]
        .0
        .used
    }
}

/// Whatever a test leaves open must come to an end, with every grant settled and nothing kept.
impl Drop for Host {
    fn drop(&mut self) {
        if !std::thread::panicking() && !self.is_retired {
            (1..=self.streams).for_each(|id| _ = self.end_in_turn(StreamId(id)));
            self.retire();
            self.run();
            self.recover();
            assert!(self.is_retired && self.timer.is_none(), "the engine did not become idle");
        }
    }
}
