//! Orders of events that a real network gives only by chance. The calls still go to real Redis.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::rc::Rc;

use slidegate::config::Config;
use slidegate::limiter::{Answer, Call, Decision, Limiter, MAX_WAITING, Now, Waiter};
use slidegate::memory::Table;
use slidegate::redis::{Cause, Failure};

use crate::policies::{checks, request};
use crate::support::{Redis, yaml};

#[derive(Clone, Default)]
struct Client {
    has_left: Rc<Cell<bool>>,
}

impl Waiter for Client {
    fn has_left(&self) -> bool {
        self.has_left.get()
    }
}

struct Worker {
    client: Client,
    redis: Redis,
    config: Rc<Config>,
    limiter: Limiter<Client, Table>,
    now: Now,
}

impl Worker {
    /// In `ring` mode each tag is a group of its own, though one Redis serves them all.
    fn new(settings: &str, rules: &str) -> Self {
        let document = format!(
            "redis: {{ timeout: 100ms, {settings} }}\nattributes: {{ user: {{ header: u }} }}\npolicies: [{{ id: p, rules: [{rules}] }}]"
        );
        let config = Rc::new(Config::from_tree(&yaml(&document)).unwrap());
        let limiter = Limiter::new(config.clone(), Table::default());
        let worker = Self {
            client: Client::default(),
            redis: Redis::start(),
            config,
            limiter,
            now: Now { steady: 1, wall: 1 },
        };
        let script = slidegate::redis::Script::default().source;
        redis::cmd("SCRIPT").arg("LOAD").arg(script).exec(&mut worker.redis.connect()).unwrap();
        worker
    }

    fn request(&mut self, user: &str) {
        let checks = checks(&self.config, &request(&[("u", user.as_bytes())]));
        self.limiter.decide(checks, self.client.clone(), self.now.steady, self.now);
    }

    fn call(&mut self) -> Option<Call> {
        self.limiter.next_call(self.now)
    }

    fn complete(&mut self, call: &Call) {
        let (mut stream, mut replies) =
            (TcpStream::connect(("127.0.0.1", self.redis.port)).unwrap(), Vec::new());
        stream.write_all(&call.body).unwrap();
        stream.write_all(b"QUIT\r\n").unwrap();
        stream.read_to_end(&mut replies).unwrap();
        stream.shutdown(Shutdown::Both).ok();
        self.limiter.on_reply(call.id, Ok(&replies), self.now);
    }

    fn settle(&mut self) -> Vec<Decision> {
        while let Some(call) = self.call() {
            self.complete(&call);
        }
        self.answers()
    }

    fn pass(&mut self, millis: u64) {
        self.now = Now { steady: self.now.steady + millis, wall: self.now.wall + millis };
        self.limiter.on_timer(self.now);
    }

    fn answers(&mut self) -> Vec<Decision> {
        let decision = |(_, answer)| {
            if let Answer::Verdict(it) = answer { it.decision } else { panic!("no lookups") }
        };
        std::iter::from_fn(|| self.limiter.next_answer()).map(decision).collect()
    }

    fn used(&self, tag: &str) -> u64 {
        let keys: Vec<String> = self.redis.get(&format!("KEYS *{{{tag}}}*"));
        keys.first().map_or(0, |key| self.redis.get::<Vec<u64>>(&format!("ZRANGE {key} -1 -1"))[0])
    }
}

const ONE_EACH: &str = "{ segment: [user], limit: 1, period: 1h }";

#[test]
fn one_turns_requests_share_a_call_and_a_refusal_is_repeated_for_a_second() {
    let mut worker = Worker::new("", ONE_EACH);
    ["a", "b", "a"].into_iter().for_each(|user| worker.request(user));
    let call = worker.call().unwrap();
    assert_eq!((call.commands, call.requests, worker.call().is_none()), (1, 3, true));
    worker.complete(&call);
    assert_eq!(worker.answers(), [Decision::Admit, Decision::Admit, Decision::Refuse]);
    worker.pass(999);
    worker.request("a");
    assert_eq!((worker.answers(), worker.call().is_none()), (vec![Decision::Refuse], true));
    worker.pass(1);
    worker.request("a");
    assert_eq!((worker.answers(), worker.call().is_some()), (vec![], true));
}

#[test]
fn only_a_busy_worker_waits_for_a_reply_and_for_five_milliseconds_at_most() {
    for (first_batch, waits) in [(3, false), (4, true)] {
        let mut worker = Worker::new("", ONE_EACH);
        (0..first_batch).for_each(|_| worker.request("a"));
        assert!(worker.call().is_some());
        worker.request("b");
        assert_eq!(worker.call().is_none(), waits);
        assert_eq!(worker.limiter.next_timer(), Some(if waits { 6 } else { 101 }));
        worker.pass(5);
        assert_eq!(worker.call().is_some(), waits);
    }
}

#[test]
fn a_late_charge_is_refunded_unless_the_request_passed() {
    for (on_error, decision, used) in
        [("deny", Decision::Unavailable, 0), ("allow", Decision::Admit, 1)]
    {
        let mut worker = Worker::new(&format!("on_error: {on_error}"), ONE_EACH);
        worker.request("a");
        let call = worker.call().unwrap();
        worker.pass(99);
        assert_eq!(worker.answers(), []);
        worker.pass(1);
        assert_eq!(worker.answers(), [decision]);
        worker.complete(&call);
        assert_eq!((worker.settle(), worker.used("a")), (vec![], used));
        assert!(worker.limiter.is_idle());
    }
}

#[test]
fn a_lost_reply_is_neither_resent_nor_refunded_and_an_overdue_request_is_never_sent() {
    let mut worker = Worker::new("on_error: deny", ONE_EACH);
    worker.request("a");
    let call = worker.call().unwrap();
    worker.limiter.on_reply(call.id, Err(Failure::new(Cause::Timeout, "")), worker.now);
    worker.request("b");
    worker.pass(100);
    assert!(worker.call().is_none());
    assert_eq!(worker.answers(), [Decision::Unavailable; 2]);
    assert!(worker.limiter.is_idle());
}

#[test]
fn a_doomed_request_never_charges_everybodys_counter() {
    let mut worker =
        Worker::new("mode: ring", &format!("{ONE_EACH}, {{ segment: [], limit: 2, period: 1h }}"));
    for user in ["abuser", "abuser", "abuser", "b"] {
        worker.request(user);
    }
    let mut decisions = worker.settle();
    decisions.retain(|decision| *decision == Decision::Admit);
    assert_eq!((decisions.len(), worker.used("b"), worker.used("!")), (2, 1, 2));
    assert_eq!(worker.redis.calls("zremrangebyscore"), 0, "nothing needed a refund");
}

#[test]
fn a_slot_that_has_finished_moving_does_not_override_on_error() {
    let rules = format!("{ONE_EACH}, {{ segment: [], limit: 9, period: 1h }}");
    let mut worker = Worker::new("mode: cluster, on_error: allow", &rules);
    worker.request("a");
    let (_slots, call) = (worker.call(), worker.call().unwrap());
    worker.limiter.on_reply(call.id, Ok(b"-TRYAGAIN\r\n"), worker.now);
    worker.pass(5);
    let retry = worker.call().unwrap();
    worker.complete(&retry);
    let second_round = worker.call().unwrap();
    worker.limiter.on_reply(second_round.id, Ok(b"-upstream failure\r\n"), worker.now);
    assert_eq!(worker.answers(), [Decision::Admit]);
}

#[test]
fn past_the_cap_on_held_requests_on_error_decides_unless_their_clients_have_left() {
    let rule = "{ segment: [], algorithm: leaky_bucket, limit: 400, period: 1s, queue: 24000 }";
    for have_left in [false, true] {
        let mut worker = Worker::new("", rule);
        worker.client.has_left.set(have_left);
        let mut decisions = Vec::new();
        for _ in 0..MAX_WAITING / 100 + 1 {
            (0..100).for_each(|_| worker.request("a"));
            decisions.extend(worker.settle());
        }
        assert_eq!(decisions.contains(&Decision::Unavailable), !have_left);
        worker.pass(60_000);
        assert_eq!(worker.answers().len() == MAX_WAITING, !have_left);
    }
}
